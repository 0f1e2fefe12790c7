/* The behaviours' seeded random programs, recorded. An actor asks the machine for faults after each step,
 * which is where these tests look. */
#include "recording.h"
#include "tests/behaviour/actor.h"
#include "tests/behaviour/survey.h"

enum {
    STEPS = 500,
    RING = 97,
    MOST_ACTORS = 3
};

static struct program program;
static const char *(*machines_fault)(machine *);
static void (*after_step)(void);
static _Atomic uint64_t steps, placements;

static const char *look_after_step(machine *asked)
{
    steps++;
    after_step();
    return machines_fault(asked);
}

/* option names the folder, unless it is NULL. */
static void start_program(uint64_t seed, int actors, bool tight, const char *option)
{
    char conf[256];
    program = (struct program){.seed = seed,
                               .steps = STEPS,
                               .steps_between_checks = 1,
                               .mirrored = true,
                               .actors = actors,
                               .devices = seed % 3 ? 1 : 2,
                               .largest = 27,
                               .limit = tight ? (size_t)2 << 27 : 0,
                               .max_page = (2 * MIB) << seed % 4,
                               .context_fence = seed % 4 != 0};
    snprintf(conf, sizeof conf, "limit:%zu,max_page:%zu,context_fence:%d,%s,wait_timeout:3ms,record_ring:%d",
             program.limit, program.max_page, program.context_fence, seed % 5 ? FRUGAL : "", RING);
    start_simulated((weir_sim_config){.seed = seed, .devices = program.devices},
                    option ? with_folder(option, conf) : conf);
    program_open(&program);
}

static void run_program(void (*look)(void))
{
    steps = 0;
    after_step = look;
    machines_fault = m->fault;
    m->fault = look_after_step;
    program_play(&program, NULL);
    m->fault = machines_fault;
    CHECK_GE(steps, STEPS);
}

static void finish_program(void)
{
    if (program.comm)
        abort_comm(program.comm);
    finish();
}

static void compare_with_peaks(void)
{
    for (int device = 0; device < program.devices; device++)
        check_against_gauges(device, true);
}

static void compare(void)
{
    for (int device = 0; device < program.devices; device++)
        check_against_gauges(device, false);
}

LONG_SIM_BEHAVIOUR(random_programs, a_recording_adds_up_to_the_gauges_and_their_peaks_at_every_step)
{
    size_t moves = 0, held = 0, waits = 0;
    for (uint64_t seed = 1; seed <= 12; seed++) {
        start_program(seed, 1, seed % 2, "record");
        run_program(compare_with_peaks);
        moves += COUNT(EVENT_MAP, .flags = MAP_MOVE);
        held += COUNT(EVENT_RETURN);
        waits += COUNT(EVENT_WAITED);
        finish_program();
    }
    CHECK(moves >= 100 && held >= 100 && waits >= 10);
}

static void restart_now_and_then(void)
{
    if (steps % 41 == 0 || steps == 1) {
        OK(weir_record_stop(weir));
        start_recording_now();
    }
    compare();
}

LONG_SIM_BEHAVIOUR(random_programs, a_recording_may_start_at_any_step)
{
    for (uint64_t seed = 21; seed <= 28; seed++) {
        start_program(seed, 1, seed % 2, seed % 3 ? NULL : "record_oom");
        run_program(restart_now_and_then);
        finish_program();
    }
}

static pthread_mutex_t restarting = PTHREAD_MUTEX_INITIALIZER;

/* Reading a recording checks it. */
static void restart_under_others(void)
{
    if (steps % 101 || pthread_mutex_trylock(&restarting))
        return;
    OK(weir_record_stop(weir));
    CHECK(recorded()->devices[0].ended);
    start_recording_now();
    pthread_mutex_unlock(&restarting);
}

LONG_SIM_BEHAVIOUR(random_programs, recordings_start_and_stop_while_other_threads_allocate)
{
    for (uint64_t seed = 31; seed <= 36; seed++) {
        start_program(seed, MOST_ACTORS, false, "record");
        run_program(restart_under_others);
        compare();
        finish_program();
    }
}

static void run_out_and_compare_ring(void)
{
    void *pointer;
    if (steps % 23)
        return;
    REFUSED(weir_alloc(weir, 0, 1000 * GIB, NULL, &pointer), WEIR_ERROR_OUT_OF_MEMORY, ".oom-");
    struct reader *ring = reader_open(strchr(weir_last_error(), '/'));
    const struct picture *whole = &recorded()->devices[0];
    CHECK(ring->devices[0].ended);
    CHECK_EQ(ring->devices[0].digest, whole->digest_at_oom);
    CHECK_EQ(ring->devices[0].reserved[WEIR_POOL_ALL].current, TOTAL(RESERVED_BYTES, CURRENT));
    reader_close(ring);
}

LONG_SIM_BEHAVIOUR(random_programs, a_ring_ends_in_the_state_that_the_whole_recording_has)
{
    for (uint64_t seed = 41; seed <= 48; seed++) {
        start_program(seed, 1, seed % 2, "record");
        run_program(run_out_and_compare_ring);
        finish_program();
    }
}

static void note_extent(void *context, weir_extent_kind kind, const weir_extent *extent)
{
    (void)context;
    placements = (placements * 31 + (uintptr_t)extent->pointer) * 31 + extent->size + kind;
}

static void note_placements(void)
{
    for (int device = 0; device < program.devices; device++)
        OK(weir_walk(weir, device, NULL, note_extent, NULL));
    placements = (placements * 31 + weir_sim_calls(m->sim, NULL)) * 31 + weir_sim_now(m->sim);
}

static uint64_t history_of(uint64_t seed, const char *option)
{
    placements = 0;
    start_program(seed, 1, seed % 2, option);
    run_program(note_placements);
    finish_program();
    return placements;
}

LONG_SIM_BEHAVIOUR(random_programs, recording_changes_no_placement_driver_call_or_time)
{
    for (uint64_t seed = 51; seed <= 56; seed++)
        CHECK_EQ(history_of(seed, "record"), history_of(seed, NULL));
}
