#include "streams/fence.h"

#include "base/error.h"
#include "base/log.h"

/* While streams trade memory, a mark follows this many freed bytes; and trading lasts this many frees. */
#define SHARED_MARK_BYTES (8 * MIB)
enum {
    SHARED_FREES = 65536
};

bool weir_fence_needs_mark(const struct streams *streams, const struct timeline *line, uint64_t size)
{
    return streams->shared_frees && line->unmarked_bytes + size >= SHARED_MARK_BYTES;
}

uint64_t weir_fence_unmarked(struct streams *streams, struct timeline *line, uint64_t size)
{
    if (streams->shared_frees) {
        streams->shared_frees--;
        line->unmarked_bytes += size;
    }
    return timeline_fence(&streams->clock, line);
}

static weir_status mark_stream(struct streams *streams, struct stream *stream, bool exact)
{
    return weir_timeline_mark(&streams->clock, &stream->line, stream->handle, exact);
}

static weir_status fence_and_mark(struct streams *streams, struct stream *stream, bool exact,
                                  struct fence *fence)
{
    *fence = (struct fence){.tick = streams->clock.tick};
    return mark_stream(streams, stream, exact);
}

static weir_status pass_if_idle(struct streams *streams, struct stream *stream)
{
    struct clock *clock = &streams->clock;
    bool idle;
    WEIR_TRY(clock->driver->stream_idle(clock->driver, clock->device, stream->handle, &idle));
    if (idle)
        weir_timeline_advance(clock, &stream->line, weir_timeline_cover(clock, &stream->line));
    return WEIR_OK;
}

static weir_status mark_late(struct streams *streams, struct stream *stream, const struct stream *caller)
{
    if (!stream->retains || !timeline_needs_mark(&stream->line))
        return WEIR_OK;
    bool capturing;
    WEIR_TRY(weir_stream_capturing(streams, stream, &capturing));
    if (capturing)
        return WEIR_OK;
    return stream->legacy && stream != caller ? pass_if_idle(streams, stream)
                                              : mark_stream(streams, stream, false);
}

static weir_status mark_streams_late(struct streams *streams, const struct stream *caller)
{
    LIST_EACH (link, &streams->all)
        WEIR_TRY(mark_late(streams, stream_of(link), caller));
    return WEIR_OK;
}

static weir_status mark_context(struct streams *streams, bool exact)
{
    bool capturing;
    WEIR_TRY(weir_streams_capturing(streams, &capturing));
    if (capturing)
        return WEIR_OK;
    weir_status status = weir_timeline_mark_context(&streams->clock, &streams->everything, exact);
    if (status != WEIR_ERROR_CAPTURING)
        return status;
    if (!streams->warned_of_capture)
        weir_log(WEIR_LOG_WARNING, "a fence over all streams has invalidated a graph capture that Weir could "
                                   "not see; retain the capturing stream, or set context_fence:off");
    streams->warned_of_capture = true;
    return WEIR_OK;
}

static weir_status mark_everything(struct streams *streams, const struct stream *caller)
{
    if (streams->context_fence)
        return mark_context(streams, false);
    LIST_EACH (link, &streams->all)
        if (stream_of(link)->retains && !stream_of(link)->foreign)
            timeline_fence(&streams->clock, &stream_of(link)->line);
    weir_timeline_cover(&streams->clock, &streams->everything);
    return mark_streams_late(streams, caller);
}

weir_status weir_fence_free(struct streams *streams, struct stream *stream, uint64_t size,
                            struct fence *fence)
{
    ASSERT_SOME_DEVICE_LOCKED();
    if (!stream->retains)
        return fence_and_mark(streams, stream, false, fence);
    bool due = weir_fence_needs_mark(streams, &stream->line, size);
    *fence = (struct fence){.tick = weir_fence_unmarked(streams, &stream->line, size)};
    return due ? mark_stream(streams, stream, false) : WEIR_OK;
}

weir_status weir_fence_free_everywhere(struct streams *streams, struct stream *stream, uint64_t size,
                                       struct fence *fence)
{
    if (!streams->context_fence && !stream->retains)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                         "without a context fence (context_fence:off, or a driver before CUDA 12.5) a fence "
                         "over all streams needs the block's stream %p to be retained",
                         (void *)stream->handle);
    bool due = weir_fence_needs_mark(streams, &streams->everything, size);
    *fence = (struct fence){.everywhere = weir_fence_unmarked(streams, &streams->everything, size)};
    return due ? mark_everything(streams, stream) : WEIR_OK;
}

weir_status weir_fence_exactly(struct streams *streams, struct stream *stream, struct fence *fence)
{
    return fence_and_mark(streams, stream, true, fence);
}

weir_status weir_fence_now(struct streams *streams, struct stream *stream, bool exact, struct fence *fence)
{
    ASSERT_SOME_DEVICE_LOCKED();
    *fence = (struct fence){.tick = streams->clock.tick};
    weir_status status = weir_stream_check(streams, stream);
    if (status == WEIR_ERROR_CAPTURING && stream->retains && !exact) {
        timeline_fence(&streams->clock, &stream->line);
        return WEIR_OK;
    }
    return status == WEIR_OK ? mark_stream(streams, stream, exact) : status;
}

weir_status weir_fence_exactly_everywhere(struct streams *streams, struct stream *stream, struct fence *fence)
{
    WEIR_TRY(weir_fence_free_everywhere(streams, stream, 0, fence));
    return streams->context_fence ? mark_context(streams, true) : WEIR_OK;
}

weir_status weir_fence_cover(struct streams *streams, struct stream *stream)
{
    bool covered = streams->context_fence || stream->retains;
    return covered ? WEIR_OK : weir_fence_now(streams, stream, false, &(struct fence){0});
}

weir_status weir_fence_everywhere_now(struct streams *streams, bool exact, struct fence *fence)
{
    *fence = (struct fence){.everywhere = timeline_fence(&streams->clock, &streams->everything)};
    return streams->context_fence ? mark_context(streams, exact) : mark_everything(streams, NULL);
}

static weir_status await_mark(struct streams *streams, const struct stream *waiter,
                              const struct timeline *line, uint64_t tick)
{
    struct clock *clock = &streams->clock;
    const struct mark *mark = weir_timeline_mark_of(line, tick);
    WEIR_TRY(clock->driver->stream_wait(clock->driver, clock->device, waiter->handle, mark->event));
    emit_order(&clock->trace, stream_number(waiter), line->number, mark->tick);
    return WEIR_OK;
}

static weir_status refuse_change_of_stream(void)
{
    return WEIR_FAIL(WEIR_ERROR_CAPTURING,
                     "a block freed unjoined during a capture cannot change stream until that ends");
}

/* Stands in for a context-wide event. */
static weir_status await_each_stream(struct streams *streams, struct stream *waiter, uint64_t tick)
{
    LIST_EACH (link, &streams->all) {
        struct stream *stream = stream_of(link);
        if (stream == waiter || stream->foreign)
            continue;
        if (stream->retains && stream->line.recorded < tick) {
            bool capturing;
            WEIR_TRY(weir_stream_capturing(streams, stream, &capturing));
            WEIR_TRY(capturing ? refuse_change_of_stream() : mark_stream(streams, stream, true));
        }
        uint64_t last = min_u64(stream->line.recorded, tick);
        if (last > stream->line.passed)
            WEIR_TRY(await_mark(streams, waiter, &stream->line, last));
    }
    return WEIR_OK;
}

static weir_status await_everything(struct streams *streams, struct stream *waiter, uint64_t tick)
{
    if (!streams->context_fence)
        return await_each_stream(streams, waiter, tick);
    if (streams->everything.recorded < tick)
        WEIR_TRY(mark_context(streams, true));
    if (streams->everything.recorded < tick)
        return refuse_change_of_stream();
    return await_mark(streams, waiter, &streams->everything, tick);
}

weir_status weir_fence_await(struct streams *streams, struct stream *waiter, struct stream *stream,
                             struct fence fence, bool *waited)
{
    ASSERT_SOME_DEVICE_LOCKED();
    *waited = false;
    if (stream == waiter || fence_passed(streams, stream, fence))
        return WEIR_OK;
    WEIR_TRY(fence.everywhere ? weir_fences_poll(streams)
                              : weir_timeline_poll(&streams->clock, &stream->line));
    *waited = !fence_passed(streams, stream, fence);
    if (!tick_passed(streams, stream, fence.tick))
        WEIR_TRY(await_mark(streams, waiter, &stream->line, fence.tick));
    if (fence.everywhere > streams->everything.passed)
        WEIR_TRY(await_everything(streams, waiter, fence.everywhere));
    return WEIR_OK;
}

weir_status weir_fences_mark_streams(struct streams *streams)
{
    return mark_streams_late(streams, NULL);
}

weir_status weir_fences_mark(struct streams *streams, struct stream *caller)
{
    ASSERT_SOME_DEVICE_LOCKED();
    if (timeline_needs_mark(&streams->everything))
        WEIR_TRY(mark_everything(streams, caller));
    return mark_streams_late(streams, caller);
}

void weir_fences_share(struct streams *streams)
{
    streams->shared_frees = SHARED_FREES;
}

weir_status weir_fences_poll(struct streams *streams)
{
    ASSERT_SOME_DEVICE_LOCKED();
    uint64_t slowest = streams->everything.recorded;
    LIST_EACH (link, &streams->all) {
        struct timeline *line = &stream_of(link)->line;
        WEIR_TRY(weir_timeline_poll(&streams->clock, line));
        if (line->wanted > line->passed)
            slowest = min_u64(slowest, line->passed);
    }
    if (streams->context_fence)
        return weir_timeline_poll(&streams->clock, &streams->everything);
    weir_timeline_advance(&streams->clock, &streams->everything, slowest);
    return WEIR_OK;
}

weir_status weir_fences_poll_idle(struct streams *streams)
{
    LIST_EACH (link, &streams->all)
        if (stream_of(link)->legacy)
            return mark_late(streams, stream_of(link), NULL);
    return WEIR_OK;
}

static bool has_mark_before(const struct timeline *line, uint64_t tick)
{
    return !list_empty(&line->marks) && CONTAINER_OF(line->marks.next, struct mark, link)->tick < tick;
}

weir_status weir_fences_pending(struct streams *streams, uint64_t tick, bool *pending)
{
    *pending = has_mark_before(&streams->everything, tick);
    for (struct list *link = streams->all.next; link != &streams->all && !*pending; link = link->next) {
        struct stream *stream = stream_of(link);
        bool capturing = true;
        if (stream->legacy && stream->retains && timeline_needs_mark(&stream->line) &&
            stream->line.recorded < tick)
            WEIR_TRY(weir_stream_capturing(streams, stream, &capturing));
        *pending = !capturing || has_mark_before(&stream->line, tick);
    }
    return WEIR_OK;
}

static void stall(struct clock *clock, struct timeline *line, uint64_t since)
{
    if (line->stalled || line->wanted <= line->passed || line->advanced_at > since)
        return;
    line->stalled = true;
    emit_stalled(&clock->trace, line->number);
}

void weir_fences_stall(struct streams *streams, uint64_t since)
{
    stall(&streams->clock, &streams->everything, since);
    LIST_EACH (link, &streams->all)
        stall(&streams->clock, &stream_of(link)->line, since);
}
