/* Seeded random programs; actor.h has their rules. WEIR_TEST_SEEDS=FIRST or FIRST-LAST chooses the seeds, and
 * WEIR_TEST_STEPS how many steps each thread takes. On the simulator, a one-thread program repeats exactly.
 */
#include "actor.h"
#include "behaviour.h"
#include "survey.h"

#include <inttypes.h>
#include <stdio.h>

SUITE(random_programs);

#define MAX_ACTORS 3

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

static void make_pools(struct program *program)
{
    for (int device = 0; device < program->devices; device++) {
        program->pools[device][0] = pool_of(weir, device);
        for (size_t i = 1; i < POOLS; i++)
            OK(weir_comm_pool_create(weir, device, WEIR_COMM_REGISTERED, &program->pools[device][i]));
    }
    if (program->actors == 1 && !on_gpu)
        program->comm = lone_comm();
    for (size_t i = 0; i < POOLS - 1 && program->comm; i++)
        OK(weir_comm_attach(program->pools[0][i], program->comm));
}

static void start_program(struct program *program)
{
    struct dice dice = dice_from(program->seed * 16);
    program->devices = one_in(&dice, 3) && !on_gpu && !program->routine ? MAX_DEVICES : 1;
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
    make_pools(program);
    pthread_rwlock_init(&program->gate_lock, NULL);
    for (int device = 0; device < program->devices; device++) {
        pthread_mutex_init(&program->mailboxes[device].lock, NULL);
        program->mailboxes[device].posted = m->event_create(m, device);
    }
}

static void add_coverage(struct coverage *coverage, int device)
{
    coverage->page_moves += read_counter(weir, device, WEIR_POOL_COMPUTE, WEIR_COUNTER_PAGE_MOVES);
    coverage->host_waits += read_counter(weir, device, WEIR_POOL_COMPUTE, WEIR_COUNTER_HOST_WAITS);
    coverage->timeouts += read_counter(weir, device, WEIR_POOL_COMPUTE, WEIR_COUNTER_WAIT_TIMEOUTS);
    coverage->full_card += read_counter(weir, device, WEIR_POOL_COMPUTE, WEIR_COUNTER_FULL_CARD);
    coverage->stream_waits += read_counter(weir, device, WEIR_POOL_COMM, WEIR_COUNTER_STREAM_WAITS);
}

static uint64_t gauge_of(int device, weir_pool pool, weir_gauge gauge, weir_reading reading)
{
    return read_gauge(weir, device, pool, gauge, WEIR_SIZES_ALL, reading);
}

/* With every block freed, every pool must be able to give everything back. */
static void check_device_empties(struct program *program, int device)
{
    struct mailbox *mailbox = &program->mailboxes[device];
    check_walk_against_gauges(device);
    check_walk_against_mirror(device);
    give_back(mailbox->block, stream_on(device, false));
    for (size_t i = 0; i < POOLS; i++)
        OK(weir_comm_reset(program->pools[device][i]));
    for (size_t i = 0; i < POOLS; i++)
        OK(weir_comm_trim(program->pools[device][i]));
    OK(weir_trim(weir, device, WEIR_TRIM_WAIT));
    CHECK_EQ(gauge_of(device, WEIR_POOL_COMM, WEIR_GAUGE_RESERVED_BYTES, WEIR_CURRENT), 0);
    CHECK_EQ(gauge_of(device, WEIR_POOL_COMM, WEIR_GAUGE_LIVE_BLOCKS, WEIR_CURRENT), 0);
    CHECK_EQ(gauge_of(device, WEIR_POOL_COMPUTE, WEIR_GAUGE_ACTIVE_BLOCKS, WEIR_CURRENT), 0);
    CHECK_EQ(gauge_of(device, WEIR_POOL_COMPUTE, WEIR_GAUGE_RESERVED_BYTES, WEIR_CURRENT), 0);
    CHECK_EQ(read_counter(weir, device, WEIR_POOL_COMPUTE, WEIR_COUNTER_STREAM_WAITS), 0);
    CHECK_EQ(gauge_of(device, WEIR_POOL_PRIVATE, WEIR_GAUGE_RESERVED_BYTES, WEIR_CURRENT), 0);
    check_walk_against_mirror(device);
    if (program->limit)
        CHECK_LE(m->sim ? weir_sim_peak_bytes(m->sim, device) : PEAK(RESERVED_BYTES), program->limit);
}

static void run_program(uint64_t seed, int steps, bool threaded, bool routine, struct coverage *coverage)
{
    struct program program = {
        .seed = seed, .steps = steps, .routine = routine, .actors = threaded ? 2 + (int)(seed % 2) : 1};
    struct actor actors[MAX_ACTORS];
    struct helper threads[MAX_ACTORS];
    start_program(&program);
    for (int i = 0; i < program.actors; i++)
        actor_prepare(&actors[i], &program, i);
    for (int i = 0; i < program.actors; i++)
        helper_start(&threads[i], actor_run, &actors[i]);
    for (int i = 0; i < program.actors; i++)
        helper_join(&threads[i]);
    settle();
    for (int device = 0; device < program.devices; device++) {
        add_coverage(coverage, device);
        check_device_empties(&program, device);
    }
    coverage->cross_stream_reuses += program.cross_stream_reuses;
    coverage->stopped_allocations += program.stopped_allocations;
    coverage->private_blocks += program.private_blocks;
    coverage->graphs += program.graphs;
    coverage->view_reuses += program.view_reuses;
    for (size_t i = 0; i < POOLS - 1 && program.comm; i++)
        OK(weir_comm_detach(program.pools[0][i], program.comm));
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
