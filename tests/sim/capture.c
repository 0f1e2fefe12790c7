#include "tests/sim/rig.h"

static weir_stream stream, other;

static void setup(void)
{
    rig_setup();
    stream = new_stream(0);
    other = new_stream(0);
}

TestSuite(capture, .init = setup, .fini = rig_teardown);

static bool capturing(weir_stream asked)
{
    bool result;
    OK(DRIVE(stream_capturing, 0, asked, &result));
    return result;
}

#define INVALIDATES(captured, call)                                                                          \
    do {                                                                                                     \
        OK(weir_sim_capture_begin(sim, captured));                                                           \
        REFUSED(call, WEIR_ERROR_CAPTURING, WEIR_SIM_CAPTURE);                                               \
        FAILS(weir_sim_capture_end(sim, captured), WEIR_ERROR_CAPTURING);                                    \
        OK(call);                                                                                            \
    } while (0)

Test(capture, captured_kernels_neither_run_nor_race)
{
    char *memory = new_memory(0, PAGE);
    OK(weir_sim_fill(sim, other, memory, PAGE, 1));
    OK(weir_sim_capture_begin(sim, stream));
    OK(weir_sim_fill(sim, stream, memory, PAGE, 2));
    OK(weir_sim_delay(sim, stream, SECOND));
    OK(weir_sim_capture_end(sim, stream));
    OK(weir_sim_synchronize(sim));
    OK(weir_sim_expect(sim, stream, memory, PAGE, 1));
    OK(weir_sim_synchronize(sim));
    cr_assert_lt(weir_sim_now(sim), SECOND);
    SILENT();
}

Test(capture, each_illegal_call_invalidates_it)
{
    weir_event event = new_event(0);
    bool idle;
    INVALIDATES(stream, DRIVE(event_record, 0, event, stream));
    INVALIDATES(stream, DRIVE(stream_wait, 0, stream, event));
    INVALIDATES(stream, DRIVE(stream_idle, 0, stream, &idle));
    INVALIDATES(stream, DRIVE(event_record_all, 0, event));
    INVALIDATES(stream, weir_sim_stream_synchronize(sim, stream));
    INVALIDATES(stream, weir_sim_synchronize(sim));
    INVALIDATES(stream, weir_sim_stream_destroy(sim, stream));
    SILENT();
}

Test(capture, calls_elsewhere_leave_it_valid)
{
    uint64_t id;
    OK(weir_sim_capture_begin(sim, stream));
    cr_assert(capturing(stream) && !capturing(other) && !capturing(NULL));
    FAILS(DRIVE(stream_id, 0, stream, &id), WEIR_ERROR_CAPTURING);
    FAILS(DRIVE(stream_describe, 0, stream, &(struct weir_stream_info){0}), WEIR_ERROR_CAPTURING);
    cr_assert(is_done(recorded_on(other)) && is_done(recorded_on(NULL)));
    OK(DRIVE(event_record_all, 1, new_event(1)));
    new_memory(0, PAGE);
    OK(weir_sim_capture_end(sim, stream));
    cr_assert_not(capturing(stream));
    SILENT();
}

Test(capture, on_a_blocking_stream_bars_the_legacy_stream)
{
    weir_stream blocking = new_blocking_stream(0);
    weir_event event = new_event(0);
    OK(weir_sim_capture_begin(sim, stream));
    INVALIDATES(blocking, DRIVE(event_record, 0, event, NULL));
    INVALIDATES(blocking, weir_sim_delay(sim, weir_sim_legacy_stream(sim, 0), 1));
    OK(weir_sim_capture_end(sim, stream));
    OK(weir_sim_capture_begin(sim, blocking));
    cr_assert(capturing(NULL));
    OK(weir_sim_capture_end(sim, blocking));
    SILENT();
}

Test(capture, spreads_to_a_stream_that_waits_for_its_event)
{
    weir_sim_event *fork;
    OK(weir_sim_event_create(sim, 0, &fork));
    INVALIDATES(stream, weir_sim_event_wait(sim, stream, fork));
    OK(weir_sim_capture_begin(sim, stream));
    OK(weir_sim_event_record(sim, fork, stream));
    OK(weir_sim_event_wait(sim, other, fork));
    cr_assert(capturing(other));
    REFUSED(DRIVE(event_record, 0, new_event(0), other), WEIR_ERROR_CAPTURING, WEIR_SIM_CAPTURE);
    FAILS(weir_sim_delay(sim, stream, 1), WEIR_ERROR_CAPTURING);
    FAILS(weir_sim_capture_end(sim, stream), WEIR_ERROR_CAPTURING);
    cr_assert_not(capturing(other));
    MISUSE(weir_sim_event_wait(sim, other, fork));
}

Test(capture, begins_and_ends_must_pair)
{
    MISUSE(weir_sim_capture_begin(sim, weir_sim_legacy_stream(sim, 0)));
    REFUSED(weir_sim_capture_end(sim, stream), WEIR_ERROR_INVALID_STATE, WEIR_SIM_MISUSE);
    OK(weir_sim_capture_begin(sim, stream));
    REFUSED(weir_sim_capture_begin(sim, stream), WEIR_ERROR_INVALID_STATE, WEIR_SIM_MISUSE);
    OK(weir_sim_capture_end(sim, stream));
}
