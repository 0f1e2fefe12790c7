#include "tests/device/fixture.h"

static uint64_t id_of(int device, weir_stream stream)
{
    uint64_t id = 0;
    OK(driver->stream_id(driver, device, stream, &id));
    return id;
}

static bool is_capturing(weir_stream stream)
{
    bool capturing = false;
    OK(driver->stream_capturing(driver, 0, stream, &capturing));
    return capturing;
}

Test(streams, null_is_the_legacy_stream_of_the_device_in_question)
{
    start();
    fake_set_current(&fake.contexts[0]);
    for (int round = 0; round < 2; round++) {
        cr_assert(id_of(1, NULL) == 101 && id_of(1, CU_STREAM_LEGACY) == 101);
        cr_assert(id_of(0, NULL) == 100 && id_of(1, CU_STREAM_PER_THREAD) == 201);
    }
    struct weir_stream_info info;
    OK(driver->stream_describe(driver, 1, NULL, &info));
    cr_assert(info.device == 1 && info.legacy);
    OK(driver->stream_describe(driver, 1, CU_STREAM_PER_THREAD, &info));
    cr_assert(info.device == 1 && !info.legacy);
    finish();
}

Test(streams, a_reused_handle_has_a_new_id)
{
    start();
    struct CUstream_st stream = {.context = &fake.contexts[0], .id = 7};
    cr_assert_eq(id_of(0, &stream), 7);
    stream.id = 8;
    cr_assert_eq(id_of(0, &stream), 8);
    finish();
}

Test(streams, another_devices_stream_is_described_as_such)
{
    start();
    struct CUstream_st stream = {.context = &fake.contexts[1]};
    struct weir_stream_info info;
    OK(driver->stream_describe(driver, 0, &stream, &info));
    cr_assert(info.device == 1 && !info.legacy);
    fail_with("cuCtxGetDevice", CUDA_ERROR_UNKNOWN);
    FAILS(driver->stream_describe(driver, 0, &stream, &info), WEIR_ERROR_CUDA, "cuCtxGetDevice");
    cr_assert_eq(fake_stack_depth(), 0);
    finish();
}

Test(streams, a_capture_counts_until_it_ends_and_a_blocking_one_takes_the_legacy_stream_too)
{
    start();
    struct CUstream_st stream = {.context = &fake.contexts[0]};
    cr_assert_not(is_capturing(&stream));
    fake.capturing = &stream;
    stream.capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    cr_assert(is_capturing(&stream) && !is_capturing(NULL));
    stream.capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    stream.blocking = true;
    cr_assert(is_capturing(&stream) && is_capturing(NULL));
    finish();
}

Test(streams, a_capturing_stream_is_asked_nothing_that_could_invalidate_its_capture)
{
    start();
    struct CUstream_st stream = {.context = &fake.contexts[0], .capture = CU_STREAM_CAPTURE_STATUS_ACTIVE};
    fake.capturing = &stream;
    FAILS(driver->stream_id(driver, 0, &stream, &(uint64_t){0}), WEIR_ERROR_CAPTURING, "capturing");
    FAILS(driver->stream_describe(driver, 0, &stream, &(struct weir_stream_info){0}), WEIR_ERROR_CAPTURING,
          "capturing");
    finish();
}

Test(events, carry_no_timing_and_belong_to_their_device)
{
    start();
    fake_set_current(&fake.contexts[0]);
    weir_event event;
    OK(driver->event_create(driver, 1, &event));
    cr_assert(event->context == &fake.contexts[1] && event->flags == CU_EVENT_DISABLE_TIMING);
    OK(driver->event_record(driver, 1, event, NULL));
    cr_assert_eq(event->stream, CU_STREAM_LEGACY);
    OK(driver->event_record_all(driver, 1, event));
    cr_assert_null(event->stream);
    OK(driver->event_destroy(driver, 1, event));
    finish();
}

Test(events, pending_work_is_an_answer_and_not_an_error)
{
    start();
    struct CUevent_st event = {.context = &fake.contexts[0]};
    bool done = false, idle = false;
    OK(driver->event_done(driver, 0, &event, &done));
    OK(driver->stream_idle(driver, 0, NULL, &idle));
    cr_assert(done && idle);
    fail_with("cuEventQuery", CUDA_ERROR_NOT_READY);
    OK(driver->event_done(driver, 0, &event, &done));
    fail_with("cuStreamQuery", CUDA_ERROR_NOT_READY);
    OK(driver->stream_idle(driver, 0, NULL, &idle));
    cr_assert(!done && !idle);
    finish();
}

Test(events, the_context_fence_reports_a_capture)
{
    start();
    fake.capturing =
        &(struct CUstream_st){.context = &fake.contexts[0], .capture = CU_STREAM_CAPTURE_STATUS_ACTIVE};
    struct CUevent_st event = {.context = &fake.contexts[0]};
    FAILS(driver->event_record_all(driver, 0, &event), WEIR_ERROR_CAPTURING, "cuCtxRecordEvent");
    finish();
}

static void make_a_hooks_calls(weir_stream stream, weir_event event)
{
    bool done = false;
    cr_assert(id_of(0, stream) == 7 && !is_capturing(stream));
    OK(driver->event_record(driver, 0, event, stream));
    OK(driver->event_done(driver, 0, event, &done));
    cr_assert(done && event->stream == stream);
}

Test(streams, a_hooks_calls_leave_contexts_alone_unless_the_thread_has_none)
{
    start();
    struct CUstream_st stream = {.context = &fake.contexts[0], .id = 7};
    struct CUevent_st event = {.context = &fake.contexts[0]};
    fake.pushes = fake.context_queries = 0;
    for (int device = 0; device < FAKE_DEVICES; device++) {
        fake_set_current(&fake.contexts[device]);
        make_a_hooks_calls(&stream, &event);
    }
    cr_assert(fake.pushes == 0 && fake.context_queries == 0);
    fake_set_current(NULL);
    make_a_hooks_calls(&stream, &event);
    cr_assert(fake.pushes == 4 && fake_stack_depth() == 0);
    finish();
}

static uint64_t elapsed(weir_event from, weir_event to)
{
    uint64_t nanoseconds = 1;
    OK(driver->timer_elapsed(driver, 1, from, to, &nanoseconds));
    return nanoseconds;
}

Test(timers, give_nanoseconds_and_zero_until_both_have_passed_in_order)
{
    start();
    weir_event first, second;
    OK(driver->timer_create(driver, 1, &first));
    OK(driver->timer_create(driver, 1, &second));
    cr_assert_eq(first->context, &fake.contexts[1]);
    second->milliseconds = 6000.5F;
    cr_assert_eq(elapsed(first, second), 6000500000);
    cr_assert_eq(elapsed(second, first), 0);
    fail_with("cuEventElapsedTime", CUDA_ERROR_NOT_READY);
    cr_assert_eq(elapsed(first, second), 0);
    OK(driver->event_destroy(driver, 1, first));
    OK(driver->event_destroy(driver, 1, second));
    finish();
}
