#include "streams/streams.h"

#include <stdlib.h>

#include "base/error.h"

void weir_streams_init(struct streams *streams, weir_driver *driver, int device, weir_stats *stats,
                       bool context_fence)
{
    *streams = (struct streams){.context_fence = context_fence};
    weir_clock_init(&streams->clock, driver, device, stats);
    weir_timeline_init(&streams->clock, &streams->everything);
    list_init(&streams->all);
}

void weir_streams_destroy(struct streams *streams)
{
    LIST_EACH_SAFE (link, &streams->all)
        weir_stream_forget(streams, stream_of(link));
    weir_timeline_destroy(&streams->clock, &streams->everything);
    weir_clock_destroy(&streams->clock);
    weir_table_destroy(&streams->by_id);
    weir_table_destroy(&streams->retained);
}

void weir_stream_define(struct streams *streams, struct stream *stream)
{
    struct trace_buffer *trace = &streams->clock.trace;
    stream->line.number = ++trace->streams;
    emit_stream(trace, stream_number(stream), stream->handle, stream->legacy);
}

static weir_status add_record(struct streams *streams, weir_stream handle, uint64_t id, bool legacy,
                              struct stream **added)
{
    struct clock *clock = &streams->clock;
    WEIR_TRY(weir_table_make_room(&streams->by_id));
    struct stream *stream = malloc(sizeof *stream);
    if (!stream)
        return WEIR_FAIL_HOST_MEMORY();
    *stream = (struct stream){.id = id, .handle = handle, .legacy = legacy};
    weir_timeline_init(clock, &stream->line);
    list_init(&stream->recorded);
    list_init(&stream->works);
    list_init(&stream->sent);
    list_init(&stream->grace.uses);
    list_append(&streams->all, &stream->link);
    weir_table_put(&streams->by_id, id, stream);
    weir_stream_define(streams, stream);
    *added = stream;
    return WEIR_OK;
}

static weir_status add_stream(struct streams *streams, weir_stream handle, uint64_t id, struct stream **added)
{
    struct clock *clock = &streams->clock;
    struct weir_stream_info info;
    WEIR_TRY(clock->driver->stream_describe(clock->driver, clock->device, handle, &info));
    WEIR_TRY(stream_must_be_on(clock->device, handle, info));
    return add_record(streams, handle, id, info.legacy, added);
}

weir_status weir_stream_add_nameless(struct streams *streams, weir_stream handle, struct stream **stream)
{
    WEIR_TRY(
        add_record(streams, handle, ~streams->nameless++, (uintptr_t)handle <= WEIR_STREAM_LEGACY, stream));
    (*stream)->nameless = true;
    return WEIR_OK;
}

/* Learns what could not be asked during the stream's capture. It takes its true id, unless another record has
 * that. */
static weir_status identify(struct streams *streams, struct stream *stream)
{
    struct clock *clock = &streams->clock;
    struct weir_stream_info info;
    uint64_t id;
    WEIR_TRY(clock->driver->stream_describe(clock->driver, clock->device, stream->handle, &info));
    WEIR_TRY(clock->driver->stream_id(clock->driver, clock->device, stream->handle, &id));
    stream->nameless = false;
    stream->foreign = info.device != clock->device || info.other_context;
    if (stream->foreign) {
        weir_timeline_advance(clock, &stream->line, weir_timeline_cover(clock, &stream->line));
    } else if (!weir_table_get(&streams->by_id, id)) {
        weir_table_remove(&streams->by_id, stream->id);
        weir_table_put(&streams->by_id, stream->id = id, stream);
    }
    return WEIR_OK;
}

static void drop_retention(struct streams *streams, struct stream *stream)
{
    weir_table_remove(&streams->retained, (uintptr_t)stream->handle);
    streams->latest = NULL;
    stream->retains = 0;
    emit_retains(&streams->clock.trace, stream_number(stream), stream->retains);
}

weir_status weir_stream_find(struct streams *streams, weir_stream handle, struct stream **stream)
{
    ASSERT_SOME_DEVICE_LOCKED();
    *stream = streams_retained(streams, handle);
    if (*stream && (*stream)->nameless)
        WEIR_TRY(weir_stream_capturing(streams, *stream, &(bool){false}));
    if (*stream && (*stream)->foreign) /* the retention was void; looking the stream up says why */
        drop_retention(streams, *stream);
    else if (*stream)
        return WEIR_OK;
    uint64_t id;
    WEIR_TRY(streams->clock.driver->stream_id(streams->clock.driver, streams->clock.device, handle, &id));
    *stream = weir_table_get(&streams->by_id, id);
    return *stream ? WEIR_OK : add_stream(streams, handle, id, stream);
}

weir_status weir_stream_capturing(struct streams *streams, struct stream *stream, bool *capturing)
{
    weir_driver *driver = streams->clock.driver;
    weir_status status = stream->nameless ? identify(streams, stream) : WEIR_OK;
    *capturing = true;
    if (status != WEIR_OK || stream->foreign)
        return status == WEIR_ERROR_CAPTURING ? WEIR_OK : status;
    return driver->stream_capturing(driver, streams->clock.device, stream->handle, capturing);
}

weir_status weir_stream_refuse_capture(struct streams *streams, struct stream *stream)
{
    bool capturing;
    WEIR_TRY(weir_stream_capturing(streams, stream, &capturing));
    if (capturing)
        return WEIR_FAIL(WEIR_ERROR_CAPTURING,
                         "stream %p is capturing a graph; make this call before or after the capture",
                         (void *)stream->handle);
    return WEIR_OK;
}

weir_status weir_stream_check(struct streams *streams, struct stream *stream)
{
    struct clock *clock = &streams->clock;
    uint64_t id;
    if ((uintptr_t)stream->handle != WEIR_STREAM_PER_THREAD)
        return weir_stream_refuse_capture(streams, stream);
    WEIR_TRY(clock->driver->stream_id(clock->driver, clock->device, stream->handle, &id));
    if (id != stream->id)
        return WEIR_FAIL(
            WEIR_ERROR_INVALID_STATE,
            "this call needs a fence on another thread's per-thread stream; make it on that thread");
    return WEIR_OK;
}

weir_status weir_stream_retain(struct streams *streams, struct stream *stream, weir_stream handle)
{
    ASSERT_SOME_DEVICE_LOCKED();
    if (!stream->retains) {
        WEIR_TRY(weir_table_make_room(&streams->retained));
        stream->handle = handle; /* the legacy stream has several */
        weir_table_put(&streams->retained, (uintptr_t)handle, stream);
    }
    stream->retains++;
    emit_retains(&streams->clock.trace, stream_number(stream), stream->retains);
    return WEIR_OK;
}

weir_status weir_stream_release(struct streams *streams, struct stream *stream)
{
    ASSERT_SOME_DEVICE_LOCKED();
    if (!stream->retains)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "stream %p is not retained", (void *)stream->handle);
    if (stream->retains == 1) {
        if (timeline_needs_mark(&stream->line)) {
            WEIR_TRY(weir_stream_refuse_capture(streams, stream));
            WEIR_TRY(weir_timeline_mark(&streams->clock, &stream->line, stream->handle, false));
        }
        drop_retention(streams, stream);
        return WEIR_OK;
    }
    stream->retains--;
    emit_retains(&streams->clock.trace, stream_number(stream), stream->retains);
    return WEIR_OK;
}

bool weir_stream_unused(const struct stream *stream)
{
    return !stream->retains && !stream->references && list_empty(&stream->line.marks) &&
           list_empty(&stream->sent);
}

void weir_stream_forget(struct streams *streams, struct stream *stream)
{
    weir_timeline_destroy(&streams->clock, &stream->line);
    weir_table_remove(&streams->by_id, stream->id);
    list_remove(&stream->link);
    free(stream);
}
