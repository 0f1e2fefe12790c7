#include "tests/sim/rig.h"

SIM_SUITE(pacer);

static struct {
    uint64_t position, ended, step;
    weir_stream asked;
    int device;
} work;

static uint64_t give_position(void *context, int device)
{
    (void)context;
    work.device = device;
    return work.position;
}

static bool has_ended(void *context, int device, weir_stream stream, uint64_t position)
{
    (void)context;
    work.device = device;
    work.asked = stream;
    return position <= work.ended;
}

static uint64_t take_step(void *context, uint64_t waited, bool bounded)
{
    (void)context;
    (void)waited;
    (void)bounded;
    return work.step;
}

static const weir_sim_pacer pacer = {sizeof pacer, give_position, has_ended, take_step, NULL};

static void start_pacing(void)
{
    work.position = 1;
    OK(weir_sim_set_pacer(sim, &pacer));
}

Test(pacer, an_event_is_done_once_the_work_before_its_record_has_ended)
{
    weir_stream stream = new_stream(0);
    weir_event unpaced = recorded_on(stream);
    start_pacing();
    weir_event first = recorded_on(stream);
    work.position = 2;
    weir_event second = recorded_on(stream);
    cr_assert(is_done(unpaced) && !is_done(first));
    cr_assert_eq(work.asked, stream);
    work.ended = 1;
    cr_assert(is_done(first) && !is_done(second));
    OK(weir_sim_set_pacer(sim, NULL));
    cr_assert(is_done(second));
}

Test(pacer, kernels_must_end_too)
{
    weir_stream stream = new_stream(0);
    start_pacing();
    OK(weir_sim_delay(sim, stream, 100));
    weir_event event = recorded_on(stream);
    work.ended = 1;
    cr_assert_not(is_done(event));
    weir_sim_advance(sim, 100);
    cr_assert(is_done(event));
}

Test(pacer, is_asked_about_all_streams_and_about_the_legacy_one_by_its_handle)
{
    weir_event event = new_event(1);
    bool done, idle;
    start_pacing();
    OK(DRIVE(stream_idle, 0, NULL, &idle));
    cr_assert(!idle && work.asked == weir_sim_legacy_stream(sim, 0));
    OK(DRIVE(event_record_all, 1, event));
    OK(DRIVE(event_done, 1, event, &done));
    cr_assert(!done && !work.asked && work.device == 1);
    work.ended = 1;
    OK(DRIVE(stream_idle, 0, NULL, &idle));
    OK(DRIVE(event_done, 1, event, &done));
    cr_assert(idle && done);
}

Test(pacer, moves_time_in_a_wait_or_leaves_it_to_deadlock)
{
    start_pacing();
    work.step = SECOND;
    OK(DRIVE(pause, 0, false));
    cr_assert_eq(weir_sim_now(sim), SECOND);
    work.step = 0;
    REFUSED(DRIVE(pause, 0, false), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
}

Test(pacer, must_be_whole)
{
    weir_sim_pacer broken = pacer;
    broken.ended = NULL;
    FAILS(weir_sim_set_pacer(sim, &broken), WEIR_ERROR_INVALID_ARGUMENT);
    broken = pacer;
    broken.struct_size--;
    FAILS(weir_sim_set_pacer(sim, &broken), WEIR_ERROR_INVALID_ARGUMENT);
}
