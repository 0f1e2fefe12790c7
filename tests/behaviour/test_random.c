/* Seeded random programs; actor.h has their rules. WEIR_TEST_SEEDS=FIRST or FIRST-LAST chooses the seeds, and
 * WEIR_TEST_STEPS how many steps each thread takes. On the simulator, a one-thread program repeats exactly.
 */
#include "actor.h"
#include "behaviour.h"
#include "survey.h"

#include <inttypes.h>
#include <stdio.h>

SUITE(random_programs);

#ifdef BEHAVIOUR_ON_GPU
static const bool on_gpu = true;
#else
static const bool on_gpu = false;
#endif

#define PICK(dice, choices) (choices)[roll(dice, LENGTH(choices))]

struct coverage {
    uint64_t page_moves, host_waits, timeouts, full_card, stream_waits, cross_stream_reuses,
        stopped_allocations, private_blocks, graphs, view_reuses;
};

static void describe_options(struct program *program, struct dice *dice, bool ask_for_context_fence,
                             char *conf, size_t capacity)
{
    static const char *const slacks[] = {"slack:0%,max_slack:0%", "slack:0.5%", "slack:10%"};
    static const char *const timeouts[] = {"0", "200us", "3ms", "10ms"};
    static const size_t pages[] = {2 * MIB, 4 * MIB, 8 * MIB, 32 * MIB};
    program->max_page = PICK(dice, pages);
    const char *slack = PICK(dice, slacks);
    const char *timeout = PICK(dice, timeouts);
    size_t in_flight = roll(dice, 3);
    snprintf(conf, capacity,
             "limit:%zu,max_page:%zu,%s,wait_timeout:%s,in_flight:%zu,comm_pool:%s,context_fence:%s",
             program->limit, program->max_page, slack, timeout, in_flight, one_in(dice, 6) ? "off" : "on",
             ask_for_context_fence ? "on" : "off");
}

static void start_program(struct program *program)
{
    struct dice dice = dice_from(program->seed * 16);
    program->devices = one_in(&dice, 3) && !on_gpu && program->style == STYLE_MIXED ? MAX_DEVICES : 1;
    program->largest = 27 + roll(&dice, 3);
    program->limit = one_in(&dice, 3) ? (size_t)(program->actors + 1) << program->largest : 0;
    program->context_fence = !one_in(&dice, 3);
    bool old_driver = !program->context_fence && one_in(&dice, 2) && !on_gpu;
    char conf[256];
    describe_options(program, &dice, program->context_fence || old_driver, conf, sizeof conf);
    start_simulated(
        (weir_sim_config){.seed = program->seed, .devices = program->devices, .no_context_fence = old_driver},
        conf);

    mirror_start();
    program_open(program);
}

static void add_coverage(struct coverage *coverage, int device)
{
    coverage->page_moves += read_counter(weir, device, WEIR_POOL_COMPUTE, WEIR_COUNTER_PAGE_MOVES);
    coverage->host_waits += read_counter(weir, device, WEIR_POOL_COMPUTE, WEIR_COUNTER_HOST_WAITS);
    coverage->timeouts += read_counter(weir, device, WEIR_POOL_COMPUTE, WEIR_COUNTER_WAIT_TIMEOUTS);
    coverage->full_card += read_counter(weir, device, WEIR_POOL_COMPUTE, WEIR_COUNTER_FULL_CARD);
    coverage->stream_waits += read_counter(weir, device, WEIR_POOL_COMM, WEIR_COUNTER_STREAM_WAITS);
}

static void run_program(uint64_t seed, int steps, bool threaded, bool routine, struct coverage *coverage)
{
    struct program program = {.seed = seed,
                              .steps = steps,
                              .style = routine ? STYLE_ROUTINE : STYLE_MIXED,
                              .steps_between_checks = 1,
                              .mirrored = true,
                              .actors = threaded ? 2 + (int)(seed % 2) : 1};
    start_program(&program);
    program_play(&program, NULL);
    for (int device = 0; device < program.devices; device++)
        add_coverage(coverage, device);
    coverage->cross_stream_reuses += program.cross_stream_reuses;
    coverage->stopped_allocations += program.stopped_allocations;
    coverage->private_blocks += program.private_blocks;
    coverage->graphs += program.graphs;
    coverage->view_reuses += program.view_reuses;
    program_close(&program);
    finish();
}

/* Reads "N" or "N-M" from the environment, if the variable is set. */
static bool read_range(const char *variable, uint64_t *first, uint64_t *last)
{
    const char *text = getenv(variable);
    if (!text)
        return false;
    char *end = NULL;
    *first = *last = strtoull(text, &end, 10);
    if (*end == '-')
        *last = strtoull(end + 1, &end, 10);
    if (*end || *first == 0 || *last < *first || *last > INT32_MAX)
        fail_at(PLACE(variable), "\"%s\" is not a positive number or a range of them", text);
    return true;
}

static void run_programs(bool threaded, bool routine, uint64_t last)
{
    uint64_t first = 1;
    uint64_t steps = on_gpu ? 500 : 1000;
    bool chosen = read_range("WEIR_TEST_SEEDS", &first, &last);
    chosen |= read_range("WEIR_TEST_STEPS", &steps, &steps);
    struct coverage coverage = {0};
    for (uint64_t seed = first; seed <= last; seed++)
        run_program(seed, (int)steps, threaded, routine, &coverage);
    cr_log_info("%" PRIu64 " page moves, %" PRIu64 " host waits, %" PRIu64 " reuses across streams, %" PRIu64
                " of views",
                coverage.page_moves, coverage.host_waits, coverage.cross_stream_reuses, coverage.view_reuses);
    if (chosen)
        return;
    CHECK_GE(coverage.page_moves, 100);
    CHECK_GE(coverage.host_waits, 10);
    CHECK_GE(coverage.cross_stream_reuses, 20);
    CHECK(threaded || !routine || coverage.view_reuses >= 100);
    if (routine)
        return;
    CHECK_GE(coverage.timeouts, 1);
    CHECK_GE(coverage.full_card, 1);
    CHECK_GE(coverage.stream_waits, 1);
    CHECK_GE(coverage.stopped_allocations, 1);
    CHECK_GE(coverage.private_blocks, 20);
    CHECK(threaded || coverage.graphs >= 1);
}

LONG_BEHAVIOUR(random_programs, on_one_thread_they_neither_race_nor_leak)
{
    run_programs(false, false, on_gpu ? 10 : 100);
}

LONG_BEHAVIOUR(random_programs, on_several_threads_they_neither_race_nor_leak)
{
    run_programs(true, false, on_gpu ? 6 : 40);
}

LONG_SIM_BEHAVIOUR(random_programs, with_moves_that_recur_they_neither_race_nor_leak)
{
    run_programs(false, true, 40);
}

LONG_SIM_BEHAVIOUR(random_programs, with_moves_that_recur_on_several_threads_they_neither_race_nor_leak)
{
    run_programs(true, true, 8);
}
