#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "sim/machine.h"
#include "tests/sim/rig.h"

SIM_SUITE(time);

Test(time, queries_do_not_move_it)
{
    weir_stream stream = new_stream(0);
    cr_assert(is_done(new_event(0)));
    cr_assert(is_done(recorded_on(stream)));
    OK(weir_sim_delay(sim, stream, 100));
    weir_event event = recorded_on(stream);
    bool idle;
    OK(DRIVE(stream_idle, 0, stream, &idle));
    cr_assert(!idle && !is_done(event));
    cr_assert_eq(driver->now(driver), 0);
    weir_sim_advance(sim, 99);
    cr_assert_not(is_done(event));
    weir_sim_advance(sim, 1);
    cr_assert(is_done(event));
    cr_assert_eq(driver->now(driver), 100);
}

Test(time, streams_overlap_unless_one_waits_for_the_other)
{
    weir_stream a = new_stream(0);
    weir_stream b = new_stream(0);
    OK(weir_sim_delay(sim, a, 300));
    OK(weir_sim_delay(sim, b, 200));
    OK(weir_sim_stream_synchronize(sim, b));
    cr_assert_eq(weir_sim_now(sim), 200);
    order(a, b);
    OK(weir_sim_delay(sim, b, 50));
    OK(weir_sim_stream_destroy(sim, b));
    OK(weir_sim_synchronize(sim));
    cr_assert_eq(weir_sim_now(sim), 350);
}

Test(time, delays_on_many_streams_end_in_order)
{
    enum {
        STREAMS = 50
    };
    weir_event ends[STREAMS];
    for (uint64_t i = 0; i < STREAMS; i++) {
        uint64_t place = i * 17 % STREAMS;
        weir_stream stream = new_stream(0);
        OK(weir_sim_delay(sim, stream, place + 1));
        ends[place] = recorded_on(stream);
    }
    for (int i = 0; i < STREAMS; i++) {
        cr_assert_not(is_done(ends[i]));
        weir_sim_advance(sim, 1);
        cr_assert(is_done(ends[i]));
    }
}

Test(time, a_bounded_pause_is_short_at_first_and_never_over_a_millisecond)
{
    OK(DRIVE(pause, 0, true));
    uint64_t first = weir_sim_now(sim);
    cr_assert(first > 0 && first <= 10 * MICROSECOND);
    OK(DRIVE(pause, SECOND, true));
    cr_assert_eq(weir_sim_now(sim), first + MILLISECOND);
    OK(weir_sim_delay(sim, new_stream(0), SECOND));
    OK(DRIVE(pause, 0, true));
    cr_assert_eq(weir_sim_now(sim), first + 2 * MILLISECOND);
    OK(DRIVE(pause, 0, false));
    cr_assert_eq(weir_sim_now(sim), first + MILLISECOND + SECOND);
    SILENT();
}

Test(time, waiting_behind_a_closed_gate_is_a_deadlock)
{
    weir_stream stream = new_stream(0);
    weir_sim_gate *gate = close_gate(stream);
    weir_event event = recorded_on(stream);
    OK(DRIVE(pause, 0, true));
    REFUSED(DRIVE(pause, 0, false), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
    REFUSED(weir_sim_stream_synchronize(sim, stream), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
    REFUSED(weir_sim_synchronize(sim), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
    cr_assert_not(is_done(event));
    OK(weir_sim_gate_open(sim, gate));
    cr_assert(is_done(event));
    OK(weir_sim_synchronize(sim));
    MISUSE(weir_sim_gate_open(sim, gate));
}

Test(time, a_gate_opened_early_does_not_stall)
{
    weir_stream stream = new_stream(0);
    OK(weir_sim_delay(sim, stream, 10));
    OK(weir_sim_gate_open(sim, close_gate(stream)));
    cr_assert_not(is_done(recorded_on(stream)));
    OK(weir_sim_synchronize(sim));
    cr_assert_eq(weir_sim_now(sim), 10);
}

static void *synchronize_all(void *status)
{
    *(weir_status *)status = weir_sim_synchronize(sim);
    return NULL;
}

static weir_event awaited;

static void *poll_without_bound(void *result)
{
    weir_status *status = result;
    bool done = false;
    uint64_t start = driver->now(driver);
    while ((*status = DRIVE(event_done, 0, awaited, &done)) == WEIR_OK && !done &&
           (*status = DRIVE(pause, driver->now(driver) - start, false)) == WEIR_OK)
        continue;
    return NULL;
}

static bool a_thread_naps(void)
{
    SIM_LOCK(sim);
    return sim->sleepers > 0;
}

static weir_status wait_in_a_thread(void *(*wait)(void *), bool open)
{
    weir_stream stream = new_stream(0);
    weir_sim_gate *gate = close_gate(stream);
    awaited = recorded_on(stream);
    weir_status status;
    pthread_t thread;
    weir_sim_set_patient(sim, open);
    cr_assert_eq(pthread_create(&thread, NULL, wait, &status), 0);
    while (open && !a_thread_naps())
        usleep(100);
    if (open)
        OK(weir_sim_gate_open(sim, gate));
    pthread_join(thread, NULL);
    return status;
}

Test(time, another_thread_may_open_the_gate, .timeout = 300)
{
    OK(wait_in_a_thread(synchronize_all, true));
    OK(wait_in_a_thread(poll_without_bound, true));
    SILENT();
}

Test(time, a_deadlock_is_still_found_when_other_threads_do_nothing)
{
    REFUSED(wait_in_a_thread(synchronize_all, false), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
    REFUSED(wait_in_a_thread(poll_without_bound, false), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
}

struct outcome {
    uint64_t address, end, first_won;
};

static struct outcome run_a_race(uint64_t seed)
{
    rig_start((weir_sim_config){.seed = seed});
    char *memory = new_memory(0, PAGE);
    OK(weir_sim_fill(sim, new_stream(0), memory, 4, 1));
    OK(weir_sim_fill(sim, new_stream(0), memory, 4, 2));
    FOUND(1, WEIR_SIM_RACE);
    OK(weir_sim_synchronize(sim));
    OK(weir_sim_expect(sim, new_stream(0), memory, 4, 2));
    OK(weir_sim_synchronize(sim));
    size_t wrong = weir_sim_findings(sim, WEIR_SIM_WRONG_VALUE);
    FOUND(wrong, WEIR_SIM_WRONG_VALUE);
    return (struct outcome){address_of(memory), weir_sim_now(sim), wrong};
}

Test(time, a_seed_fixes_the_run_and_other_seeds_give_other_winners)
{
    enum {
        SEEDS = 32
    };
    uint64_t first_won = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct outcome once = run_a_race(seed);
        struct outcome again = run_a_race(seed);
        cr_assert(memcmp(&once, &again, sizeof once) == 0);
        first_won += once.first_won;
    }
    cr_assert(first_won > 0 && first_won < SEEDS);
}
