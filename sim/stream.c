#include "sim/stream.h"

#include <inttypes.h>
#include <stdlib.h>

#include "sim/capture.h"
#include "sim/pacer.h"

struct wait_op {
    struct sim_op op;
    struct sim_mark awaited;
};

static struct sim_stream *take_handle(weir_sim *sim)
{
    struct sim_stream *stream = sim->dead_streams;
    if (stream) {
        sim->dead_streams = stream->next_dead;
        return stream;
    }
    uint64_t handle = sim_new_handle(sim);
    stream = weir_sim_table_add(sim, &sim->streams, handle, sizeof *stream);
    if (stream)
        stream->handle = handle;
    return stream;
}

static struct sim_stream *stream_create(weir_sim *sim, struct sim_device *device, bool blocking,
                                        bool implicit)
{
    struct sim_stream *stream = take_handle(sim);
    if (!stream)
        return NULL;
    *stream = (struct sim_stream){.handle = stream->handle,
                                  .id = ++sim->serial,
                                  .device = device,
                                  .blocking = blocking,
                                  .implicit = implicit};
    list_init(&stream->unjoined_link);
    list_init(&stream->capture_ring);
    list_init(&stream->nodes);
    return stream;
}

static weir_status find_thread_stream(weir_sim *sim, struct sim_device *device, struct sim_stream **stream)
{
    *stream = weir_table_get(&device->thread_streams, weir_sim_thread());
    if (*stream)
        return WEIR_OK;
    WEIR_TRY(weir_table_make_room(&device->thread_streams));
    *stream = stream_create(sim, device, true, true);
    if (!*stream)
        return WEIR_FAIL_HOST_MEMORY();
    weir_table_put(&device->thread_streams, weir_sim_thread(), *stream);
    return WEIR_OK;
}

/* The special handles mean streams of device; others may be any device's. */
static weir_status resolve(weir_sim *sim, int device, weir_stream handle, struct sim_stream **stream)
{
    if ((uintptr_t)handle == WEIR_STREAM_PER_THREAD)
        return find_thread_stream(sim, &sim->devices[device], stream);
    bool legacy = !handle || (uintptr_t)handle == WEIR_STREAM_LEGACY;
    *stream = legacy ? sim->devices[device].legacy : weir_table_get(&sim->streams, (uintptr_t)handle);
    if (!*stream)
        return SIM_MISUSE(sim, "%p is not a stream", (void *)handle);
    if (!(*stream)->id)
        return SIM_MISUSE(sim, "stream %p is used after it was destroyed", (void *)handle);
    return WEIR_OK;
}

weir_status weir_sim_find_stream(weir_sim *sim, weir_stream handle, struct sim_stream **stream)
{
    if (!handle)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT,
                         "a NULL stream names no device: use the handle from weir_sim_legacy_stream");
    return resolve(sim, 0, handle, stream);
}

weir_status weir_sim_find_stream_on(weir_sim *sim, int device, weir_stream handle, struct sim_stream **stream)
{
    WEIR_TRY(resolve(sim, device, handle, stream));
    if ((*stream)->device->index != device)
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_INVALID_DEVICE,
                          "stream %" PRIu64 " of device %d is used on device %d", (*stream)->id,
                          (*stream)->device->index, device);
    return WEIR_OK;
}

static void *allocate_op(weir_sim *sim, struct sim_stream *stream, size_t size)
{
    if (!stream->lane)
        stream->lane = weir_sim_lane_take(sim, stream->device, stream, stream->clock);
    return stream->lane ? weir_sim_calloc(sim, size) : NULL;
}

static void begin_wait(weir_sim *sim, struct sim_op *op)
{
    struct sim_mark awaited = CONTAINER_OF(op, struct wait_op, op)->awaited;
    if (mark_executed(awaited))
        weir_sim_op_end(sim, op);
    else
        list_append(&awaited.op->waiters, &op->link);
}

/* A context event names only its own device's lanes, so a wait for another device leaves a lesson on one. */
static void leave_lesson(weir_sim *sim, struct sim_stream *stream)
{
    struct sim_lesson *lesson = weir_sim_calloc(sim, sizeof *lesson);
    if (!lesson)
        return;
    lesson->tick = stream->lane->enqueued;
    lesson->of_a_wait = true;
    lesson->clock = clock_share(stream->clock);
    list_append(&stream->lane->lessons, &lesson->link);
}

static void enqueue_wait(weir_sim *sim, struct sim_stream *stream, struct sim_mark awaited)
{
    static const struct sim_op_kind kind = {.begin = begin_wait};
    bool abroad =
        awaited.lane && awaited.lane->device != stream->device && awaited.tick > awaited.lane->known;
    if (!abroad && (mark_executed(awaited) || awaited.lane == stream->lane))
        return;
    struct wait_op *wait = allocate_op(sim, stream, sizeof *wait);
    if (!wait)
        return;
    wait->awaited = awaited;
    weir_sim_op_submit(sim, stream->lane, &wait->op, &kind);
    if (abroad)
        leave_lesson(sim, stream);
}

void weir_sim_stream_follow(weir_sim *sim, struct sim_stream *stream, struct sim_point point)
{
    weir_sim_clock_join(sim, &stream->clock, point);
    enqueue_wait(sim, stream, point.last);
}

static void follow_lessons(weir_sim *sim, struct sim_stream *stream, struct sim_mark mark)
{
    LIST_EACH (link, &mark.lane->lessons) {
        const struct sim_lesson *lesson = CONTAINER_OF(link, struct sim_lesson, link);
        if (lesson->of_a_wait && lesson->tick <= mark.tick)
            weir_sim_clock_join(sim, &stream->clock, (struct sim_point){.clock = lesson->clock});
    }
}

void weir_sim_stream_follow_all(weir_sim *sim, struct sim_stream *stream, struct sim_clock *clock)
{
    weir_sim_clock_join(sim, &stream->clock, (struct sim_point){.clock = clock});
    for (size_t i = 0; i < clock_size(clock); i++) {
        follow_lessons(sim, stream, clock->marks[i]);
        enqueue_wait(sim, stream, clock->marks[i]);
    }
}

static void act_on_legacy(weir_sim *sim, struct sim_device *device)
{
    LIST_EACH_SAFE (link, &device->unjoined) {
        struct sim_stream *blocking = CONTAINER_OF(link, struct sim_stream, unjoined_link);
        weir_sim_stream_follow(sim, device->legacy, stream_point(blocking));
        list_remove(link);
    }
    weir_sim_stream_follow_all(sim, device->legacy, device->departed);
    weir_sim_clock_drop(&device->departed);
    device->legacy_actions++;
}

static void act_on_blocking(weir_sim *sim, struct sim_stream *stream)
{
    struct sim_device *device = stream->device;
    if (stream->legacy_actions != device->legacy_actions)
        weir_sim_stream_follow(sim, stream, stream_point(device->legacy));
    stream->legacy_actions = device->legacy_actions;
    if (list_empty(&stream->unjoined_link))
        list_append(&device->unjoined, &stream->unjoined_link);
}

void weir_sim_stream_act(weir_sim *sim, struct sim_stream *stream)
{
    if (stream_is_legacy(stream))
        act_on_legacy(sim, stream->device);
    else if (stream->blocking)
        act_on_blocking(sim, stream);
}

void *weir_sim_stream_new_op(weir_sim *sim, struct sim_stream *stream, size_t size)
{
    weir_sim_stream_act(sim, stream);
    return allocate_op(sim, stream, size);
}

weir_status weir_sim_stream_create(weir_sim *sim, int device, bool blocking, weir_stream *stream)
{
    SIM_ENTER(sim);
    SIM_REQUIRE(stream);
    WEIR_TRY(weir_sim_check_device(sim, device));
    struct sim_stream *created = stream_create(sim, &sim->devices[device], blocking, false);
    if (!created)
        return WEIR_FAIL_HOST_MEMORY();
    *stream = (weir_stream)(uintptr_t)created->handle;
    return WEIR_OK;
}

static void stream_destroy(weir_sim *sim, struct sim_stream *stream)
{
    if (!list_empty(&stream->unjoined_link))
        weir_sim_clock_join(sim, &stream->device->departed, stream_point(stream));
    list_remove(&stream->unjoined_link);
    if (stream->lane)
        weir_sim_lane_leave(stream->lane);
    weir_sim_clock_drop(&stream->clock);
    *stream = (struct sim_stream){.handle = stream->handle, .next_dead = sim->dead_streams};
    sim->dead_streams = stream;
}

weir_status weir_sim_stream_destroy(weir_sim *sim, weir_stream stream)
{
    SIM_ENTER(sim);
    struct sim_stream *found;
    WEIR_TRY(weir_sim_find_stream(sim, stream, &found));
    if (found->implicit)
        return SIM_MISUSE(sim, "a legacy or per-thread stream cannot be destroyed");
    WEIR_TRY(weir_sim_forbid_capture(sim, found, "cuStreamDestroy"));
    stream_destroy(sim, found);
    return WEIR_OK;
}

weir_stream weir_sim_legacy_stream(weir_sim *sim, int device)
{
    if (!sim)
        return NULL;
    SIM_LOCK(sim);
    if (weir_sim_check_device(sim, device) != WEIR_OK)
        return NULL;
    return (weir_stream)(uintptr_t)sim->devices[device].legacy->handle;
}

/* Unlike an illegal call, this leaves the capture valid. */
static weir_status resolve_uncaptured(weir_sim *sim, const char *call, int device, weir_stream handle,
                                      struct sim_stream **stream)
{
    WEIR_TRY(resolve(sim, device, handle, stream));
    if ((*stream)->origin)
        return WEIR_FAIL(WEIR_ERROR_CAPTURING, "%s failed: the stream is capturing", call);
    return WEIR_OK;
}

static weir_status get_id(weir_driver *driver, int device, weir_stream handle, uint64_t *id)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_STREAM_ID, device);
    struct sim_stream *stream;
    WEIR_TRY(resolve_uncaptured(sim, "cuStreamGetId", device, handle, &stream));
    *id = stream->id;
    return WEIR_OK;
}

static weir_status describe(weir_driver *driver, int device, weir_stream handle,
                            struct weir_stream_info *info)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_STREAM_DESCRIBE, device);
    struct sim_stream *stream;
    WEIR_TRY(resolve_uncaptured(sim, "cuStreamGetCtx", device, handle, &stream));
    *info = (struct weir_stream_info){.device = stream->device->index, .legacy = stream_is_legacy(stream)};
    return WEIR_OK;
}

/* No thread has a current context here. */
static weir_status find_device(weir_driver *driver, weir_stream handle, int *device)
{
    weir_sim *sim = sim_of(driver);
    struct sim_stream *stream;
    SIM_ENTER(sim);
    WEIR_TRY(resolve_uncaptured(sim, "cuStreamGetCtx", 0, handle, &stream));
    *device = stream->device->index;
    return WEIR_OK;
}

static weir_status is_capturing(weir_driver *driver, int device, weir_stream handle, bool *capturing)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_STREAM_CAPTURING, device);
    struct sim_stream *stream;
    WEIR_TRY(weir_sim_find_stream_on(sim, device, handle, &stream));
    *capturing = stream_capturing(stream);
    return WEIR_OK;
}

static weir_status is_idle(weir_driver *driver, int device, weir_stream handle, bool *idle)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_STREAM_IDLE, device);
    struct sim_stream *stream;
    WEIR_TRY(weir_sim_find_stream_on(sim, device, handle, &stream));
    WEIR_TRY(weir_sim_forbid_capture(sim, stream, "cuStreamQuery"));
    *idle = sim_pace_ended(sim, device, sim_pace_now(sim, device, stream->handle)) &&
            mark_executed(lane_tail(stream->lane));
    if (*idle)
        weir_sim_learn(stream_point(stream));
    return WEIR_OK;
}

weir_status weir_sim_streams_create(weir_sim *sim)
{
    for (int i = 0; i < sim->device_count; i++)
        sim->devices[i].legacy = stream_create(sim, &sim->devices[i], false, true);
    return weir_sim_health(sim);
}

void weir_sim_streams_install(weir_driver *driver)
{
    driver->stream_id = get_id;
    driver->stream_device = find_device;
    driver->stream_describe = describe;
    driver->stream_capturing = is_capturing;
    driver->stream_idle = is_idle;
}

static void free_stream(void *stream)
{
    weir_sim_clock_drop(&((struct sim_stream *)stream)->clock);
    free(stream);
}

void weir_sim_streams_destroy(weir_sim *sim)
{
    weir_sim_table_drain(&sim->streams, free_stream);
    for (int i = 0; i < sim->device_count; i++) {
        weir_table_destroy(&sim->devices[i].thread_streams);
        weir_sim_clock_drop(&sim->devices[i].departed);
    }
}
