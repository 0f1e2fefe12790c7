#include "sim/event.h"

#include <stdlib.h>

#include "sim/capture.h"
#include "sim/pacer.h"

struct sim_event {
    int device;
    bool from_driver, timer;
    uint64_t stamp_due, time; /* of a timer: which stamp is its latest record, and when that ran */
    struct sim_point point;
    struct sim_pace pace;
    bool over_all_streams;               /* then point has only a clock */
    size_t marks_executed;               /* of that clock */
    uint64_t capture_id, capture_origin; /* if it was recorded in a capture */
};

struct stamp {
    struct sim_op op;
    uint64_t event, serial;
};

static weir_status event_create(weir_sim *sim, int device, bool from_driver, uintptr_t *handle)
{
    *handle = sim_new_handle(sim);
    struct sim_event *event = weir_sim_table_add(sim, &sim->events, *handle, sizeof *event);
    if (!event)
        return WEIR_FAIL_HOST_MEMORY();
    event->device = device;
    event->from_driver = from_driver;
    return WEIR_OK;
}

static void free_event(void *event)
{
    weir_sim_clock_drop(&((struct sim_event *)event)->point.clock);
    free(event);
}

static weir_status find_event(weir_sim *sim, int device, const void *handle, bool from_driver,
                              struct sim_event **event)
{
    *event = weir_table_get(&sim->events, (uintptr_t)handle);
    if (!*event || (*event)->from_driver != from_driver)
        return SIM_MISUSE(sim, "%p is not an event, or was destroyed", handle);
    if ((*event)->device != device)
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_INVALID_DEVICE,
                          "event %p of device %d is used on device %d", handle, (*event)->device, device);
    return WEIR_OK;
}

/* As in CUDA, a wait or a query needs no particular device. */
static weir_status find_event_anywhere(weir_sim *sim, const void *handle, bool from_driver,
                                       struct sim_event **event)
{
    const struct sim_event *found = weir_table_get(&sim->events, (uintptr_t)handle);
    return find_event(sim, found ? found->device : 0, handle, from_driver, event);
}

static void event_set(struct sim_event *event, struct sim_point point)
{
    struct sim_clock *old = event->point.clock;
    *event = (struct sim_event){.device = event->device,
                                .from_driver = event->from_driver,
                                .timer = event->timer,
                                .point = {point.last, clock_share(point.clock)}};
    weir_sim_clock_drop(&old);
}

static void record(weir_sim *sim, struct sim_event *event, struct sim_stream *stream)
{
    weir_sim_stream_act(sim, stream);
    event_set(event, stream_point(stream));
}

static void begin_stamp(weir_sim *sim, struct sim_op *op)
{
    const struct stamp *stamp = CONTAINER_OF(op, struct stamp, op);
    struct sim_event *event = weir_table_get(&sim->events, stamp->event);
    if (event && event->stamp_due == stamp->serial)
        event->time = sim->now;
    weir_sim_op_end(sim, op);
}

static weir_status record_timer(weir_sim *sim, weir_event handle, struct sim_event *event,
                                struct sim_stream *stream)
{
    static const struct sim_op_kind kind = {.begin = begin_stamp};
    struct stamp *stamp = weir_sim_stream_new_op(sim, stream, sizeof *stamp);
    if (!stamp)
        return WEIR_FAIL_HOST_MEMORY();
    stamp->event = (uintptr_t)handle;
    stamp->serial = ++sim->serial;
    event_set(event,
              (struct sim_point){{stream->lane, stream->lane->enqueued + 1, &stamp->op}, stream->clock});
    event->stamp_due = stamp->serial;
    weir_sim_op_submit(sim, stream->lane, &stamp->op, &kind);
    return WEIR_OK;
}

static void wait_for(weir_sim *sim, struct sim_stream *stream, const struct sim_event *event)
{
    weir_sim_stream_act(sim, stream);
    if (event->over_all_streams)
        weir_sim_stream_follow_all(sim, stream, event->point.clock);
    else
        weir_sim_stream_follow(sim, stream, event->point);
}

static bool executed(struct sim_event *event)
{
    if (!event->over_all_streams)
        return mark_executed(event->point.last);
    for (; event->marks_executed < clock_size(event->point.clock); event->marks_executed++)
        if (!mark_executed(event->point.clock->marks[event->marks_executed]))
            return false;
    return true;
}

static bool query(struct sim_event *event)
{
    bool done = executed(event);
    if (done)
        weir_sim_learn(event->point);
    return done;
}

weir_status weir_sim_event_create(weir_sim *sim, int device, weir_sim_event **event)
{
    SIM_ENTER(sim);
    SIM_REQUIRE(event);
    WEIR_TRY(weir_sim_check_device(sim, device));
    uintptr_t handle;
    WEIR_TRY(event_create(sim, device, false, &handle));
    *event = (weir_sim_event *)handle;
    return WEIR_OK;
}

weir_status weir_sim_event_record(weir_sim *sim, weir_sim_event *event, weir_stream stream)
{
    SIM_ENTER(sim);
    struct sim_stream *on;
    struct sim_event *found;
    WEIR_TRY(weir_sim_find_stream(sim, stream, &on));
    WEIR_TRY(find_event(sim, on->device->index, event, false, &found));
    WEIR_TRY(weir_sim_allow_capture(sim, on, "an event record"));
    if (on->origin) {
        event_set(found, (struct sim_point){0});
        found->capture_id = on->origin->capture_id;
        found->capture_origin = on->origin->handle;
    } else {
        record(sim, found, on);
    }
    return WEIR_OK;
}

weir_status weir_sim_event_wait(weir_sim *sim, weir_stream stream, weir_sim_event *event)
{
    SIM_ENTER(sim);
    struct sim_stream *on;
    struct sim_event *found;
    WEIR_TRY(weir_sim_find_stream(sim, stream, &on));
    WEIR_TRY(find_event_anywhere(sim, event, false, &found));
    if (found->capture_id)
        return weir_sim_capture_join(sim, on, found->capture_origin, found->capture_id);
    WEIR_TRY(weir_sim_forbid_capture(sim, on, "a wait for an event from outside the capture"));
    wait_for(sim, on, found);
    return WEIR_OK;
}

weir_status weir_sim_event_query(weir_sim *sim, weir_sim_event *event, bool *done)
{
    SIM_ENTER(sim);
    SIM_REQUIRE(done);
    struct sim_event *found;
    WEIR_TRY(find_event_anywhere(sim, event, false, &found));
    if (found->capture_id) {
        struct sim_stream *origin = weir_table_get(&sim->streams, found->capture_origin);
        if (origin->capture_id == found->capture_id)
            origin->invalidated = true;
        return SIM_REFUSE(sim, WEIR_SIM_CAPTURE, WEIR_ERROR_CAPTURING,
                          "a query of an event that was last recorded in a capture");
    }
    *done = query(found);
    return WEIR_OK;
}

static weir_status create_for_driver(weir_sim *sim, int device, bool timer, weir_event *event)
{
    SIM_ENTER_CALL(sim, SIM_EVENT_CREATE, device);
    uintptr_t handle;
    WEIR_TRY(event_create(sim, device, true, &handle));
    ((struct sim_event *)weir_table_get(&sim->events, handle))->timer = timer;
    sim->resources++;
    *event = (weir_event)handle;
    return WEIR_OK;
}

static weir_status driver_create(weir_driver *driver, int device, weir_event *event)
{
    return create_for_driver(sim_of(driver), device, false, event);
}

static weir_status driver_create_timer(weir_driver *driver, int device, weir_event *event)
{
    return create_for_driver(sim_of(driver), device, true, event);
}

static weir_status driver_destroy(weir_driver *driver, int device, weir_event handle)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_EVENT_DESTROY, device);
    struct sim_event *event;
    WEIR_TRY(find_event(sim, device, handle, true, &event));
    free_event(weir_table_remove(&sim->events, (uintptr_t)handle));
    sim->resources--;
    return WEIR_OK;
}

static weir_status driver_record(weir_driver *driver, int device, weir_event handle, weir_stream on)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_EVENT_RECORD, device);
    struct sim_stream *stream;
    struct sim_event *event;
    WEIR_TRY(weir_sim_find_stream_on(sim, device, on, &stream));
    WEIR_TRY(find_event(sim, device, handle, true, &event));
    WEIR_TRY(weir_sim_forbid_capture(sim, stream, "cuEventRecord"));
    if (event->timer)
        return record_timer(sim, handle, event, stream);
    record(sim, event, stream);
    event->pace = sim_pace_now(sim, device, stream->handle);
    return WEIR_OK;
}

static weir_status driver_record_all(weir_driver *driver, int device, weir_event handle)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_EVENT_RECORD_ALL, device);
    if (!sim->has_context_fence)
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_CUDA, "this driver has no cuCtxRecordEvent");
    struct sim_event *event;
    WEIR_TRY(find_event(sim, device, handle, true, &event));
    WEIR_TRY(weir_sim_forbid_any_capture(sim, &sim->devices[device], "cuCtxRecordEvent"));
    event_set(event, (struct sim_point){.clock = weir_sim_device_tails(sim, &sim->devices[device])});
    event->over_all_streams = true;
    event->pace = sim_pace_now(sim, device, 0);
    return WEIR_OK;
}

static weir_status driver_wait(weir_driver *driver, int device, weir_stream on, weir_event handle)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_STREAM_WAIT, device);
    struct sim_stream *stream;
    struct sim_event *event;
    WEIR_TRY(weir_sim_find_stream_on(sim, device, on, &stream));
    WEIR_TRY(find_event_anywhere(sim, handle, true, &event));
    WEIR_TRY(weir_sim_forbid_capture(sim, stream, "cuStreamWaitEvent"));
    wait_for(sim, stream, event);
    return WEIR_OK;
}

static weir_status driver_done(weir_driver *driver, int device, weir_event handle, bool *done)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_EVENT_DONE, device);
    struct sim_event *event;
    WEIR_TRY(find_event(sim, device, handle, true, &event));
    *done = sim_pace_ended(sim, device, event->pace) && query(event);
    return WEIR_OK;
}

static weir_status driver_elapsed(weir_driver *driver, int device, weir_event start, weir_event end,
                                  uint64_t *nanoseconds)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_TIMER_ELAPSED, device);
    struct sim_event *first, *last;
    WEIR_TRY(find_event(sim, device, start, true, &first));
    WEIR_TRY(find_event(sim, device, end, true, &last));
    if (!first->stamp_due || !last->stamp_due)
        return SIM_MISUSE(sim, "cuEventElapsedTime of an event that has no timing, or was never recorded");
    *nanoseconds = executed(first) && executed(last) ? excess(last->time, first->time) : 0;
    return WEIR_OK;
}

void weir_sim_events_install(weir_driver *driver)
{
    driver->event_create = driver_create;
    driver->event_destroy = driver_destroy;
    driver->event_record = driver_record;
    driver->event_record_all = driver_record_all;
    driver->stream_wait = driver_wait;
    driver->event_done = driver_done;
    driver->timer_create = driver_create_timer;
    driver->timer_elapsed = driver_elapsed;
}

void weir_sim_events_destroy(weir_sim *sim)
{
    weir_sim_table_drain(&sim->events, free_event);
}
