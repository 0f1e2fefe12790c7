#include "tools/replay/work.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tools/replay/blocks.h"
#include "tools/replay/pools.h"

struct replayed_work {
    weir_work handle;
    const struct line *line;
    uint64_t position; /* of its fence, or 0 */
    bool unwaited;     /* a send or a receive, whose wait matters even after its end */
    bool ended;
};

weir_status weir_replay_work_buffer(struct replayer *replayer, struct trace_block *block)
{
    void *pointer = replayer->deferred.kind == EVENT_WORK ? weir_replay_block_in_use(block) : NULL;
    return pointer ? ARRAY_PUSH(&replayer->buffers, pointer) : WEIR_OK;
}

/* It has no communicator, since whether one is allowed depends on the recorded job's environment. */
static weir_status begin_captured(struct replayer *replayer, weir_work_info *info, weir_work *work)
{
    info->stream = replayer_stream(replayer, 0);
    info->comm = NULL;
    WEIR_TRY(weir_sim_capture_begin(replayer->sim, info->stream));
    weir_status status = weir_work_begin(replayer->allocator, info, work);
    weir_keep_failure(&status, weir_sim_capture_end(replayer->sim, info->stream));
    return status;
}

static weir_status begin(struct replayer *replayer, const struct event *event, weir_work *work)
{
    weir_work_info info = {.struct_size = sizeof info,
                           .device = replayer->device,
                           .kind = event->flags & WORK_POINT_TO_POINT ? WEIR_WORK_POINT_TO_POINT
                                                                      : WEIR_WORK_COLLECTIVE,
                           .stream = replayer_stream(replayer, event->stream),
                           .comm = weir_replay_comm(replayer, event->value),
                           .buffers = replayer->buffers.items,
                           .buffer_count = replayer->buffers.count,
                           .flags = event->flags & WORK_ON_CURRENT_STREAM ? WEIR_WORK_ON_CURRENT_STREAM : 0,
                           .bytes = event->size};
    replayer->buffers.count = 0;
    weir_pace_enter(&replayer->pace, event->time);
    return event->flags & WORK_CAPTURED ? begin_captured(replayer, &info, work)
                                        : weir_work_begin(replayer->allocator, &info, work);
}

weir_status weir_replay_work(struct replayer *replayer, const struct event *event)
{
    weir_work handle;
    if (weir_table_get(&replayer->works, event->id))
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "work %" PRIu64 " begins again before it has ended",
                         event->id);
    WEIR_TRY(begin(replayer, event, &handle));
    WEIR_TRY(weir_table_make_room(&replayer->works));
    struct replayed_work *work = malloc(sizeof *work);
    if (!work)
        return WEIR_FAIL_HOST_MEMORY();
    uint32_t how = event->flags & (WORK_POINT_TO_POINT | WORK_ON_CURRENT_STREAM | WORK_CAPTURED);
    *work = (struct replayed_work){.handle = handle,
                                   .line = replayer->streams.items[event->stream].line,
                                   .unwaited = how == WORK_POINT_TO_POINT};
    weir_table_put(&replayer->works, event->id, work);
    return WEIR_OK;
}

static weir_status end(struct replayer *replayer, struct replayed_work *work, uint64_t failure)
{
    work->ended = true;
    if (failure)
        return weir_work_failed(replayer->allocator, work->handle,
                                (weir_work_failure)min_u64(failure, WEIR_FAILURE_ABORTED));
    uint64_t seen = max_u64(work->line->seen, replayer->pace.everything.seen);
    return work->position && work->position <= seen ? WEIR_OK
                                                    : weir_work_completed(replayer->allocator, work->handle);
}

static weir_status call_hook(struct replayer *replayer, struct replayed_work *work, const struct event *event)
{
    weir_stream stream = replayer_stream(replayer, event->stream);
    switch (event->kind) {
    case EVENT_WORK_ENQUEUED:
        work->position = replayer->pace.position;
        work->ended |= (event->flags & WORK_UNTRACKED) != 0;
        return weir_work_enqueued(replayer->allocator, work->handle);
    case EVENT_WORK_WAITED:
        work->unwaited = false;
        return weir_work_waited(replayer->allocator, work->handle, stream);
    case EVENT_WORK_RETIRED:
        work->position = replayer->pace.position;
        work->line = replayer->streams.items[event->stream].line;
        return weir_work_retired(replayer->allocator, work->handle, stream);
    default:
        return end(replayer, work, event->value);
    }
}

weir_status weir_replay_hook(struct replayer *replayer, const struct event *event)
{
    struct replayed_work *work = weir_table_get(&replayer->works, event->id);
    if (!work)
        return WEIR_OK;
    WEIR_TRY(call_hook(replayer, work, event));
    if (work->ended && work->position && !work->unwaited)
        free(weir_table_remove(&replayer->works, event->id));
    return WEIR_OK;
}

void weir_replay_forget_work(struct replayer *replayer)
{
    for (size_t i = 0; i < replayer->works.capacity; i++)
        free(replayer->works.slots[i].value);
    weir_table_destroy(&replayer->works);
    free((void *)replayer->buffers.items);
}
