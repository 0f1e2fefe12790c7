#include "streams/work.h"

#include "base/error.h"
#include "streams/work_events.h"

static struct use *use_in_work(struct list *link)
{
    return CONTAINER_OF(link, struct use, in_source);
}

void weir_works_init(struct works *works, struct uses *uses)
{
    *works = (struct works){.uses = uses};
    weir_slots_init(&works->slots);
    weir_timers_init(&works->timers, &uses->streams->clock);
    list_init(&works->active);
}

void weir_works_destroy(struct works *works)
{
    weir_timers_destroy(&works->timers);
    weir_slots_destroy(&works->slots);
}

__attribute__((noinline)) static weir_status recover_slots(struct works *works)
{
    WEIR_TRY(weir_fences_poll(works->uses->streams));
    weir_works_retire(works);
    return slots_scarce(&works->slots) ? weir_slots_grow(&works->slots) : WEIR_OK;
}

static weir_status prepare(struct works *works, size_t buffers, bool timed)
{
    if (slots_scarce(&works->slots) || (timed && list_empty(&works->timers.spare)))
        WEIR_TRY(recover_slots(works));
    return slab_ensure(&works->uses->slab, buffers);
}

weir_status weir_work_open(struct works *works, const weir_work_info *info, struct stream *stream,
                           uint64_t bytes, uint64_t pools, struct work **opened)
{
    ASSERT_SOME_DEVICE_LOCKED();
    struct clock *clock = &works->uses->streams->clock;
    struct timer *timer = NULL;
    bool timed = stream && (info->flags & WEIR_WORK_TIMED);
    WEIR_TRY(prepare(works, info->buffer_count, timed));
    if (timed)
        WEIR_TRY(weir_timer_start(&works->timers, stream, &timer));

    struct work *work = *opened = weir_slots_take(&works->slots, &works->active);
    weir_entry_open(&work->entry,
                    &(struct entry_facts){++works->sequence, bytes, clock->driver->now(clock->driver), pools,
                                          info->name});
    if (!stream)
        entry_flag(&work->entry, ENTRY_CAPTURED);
    work->active = true;
    work->on_current_stream = info->flags & WEIR_WORK_ON_CURRENT_STREAM;
    work->point_to_point = info->kind == WEIR_WORK_POINT_TO_POINT;
    work->stream = stream_ref(stream);
    work->comm = info->comm;
    work->fence = (struct fence){0};
    work->timer = timer;
    work->unwaited = stream && !work->on_current_stream && work->point_to_point ? pools : 0;
    work->excused = 0;
    work->waiter_count = 0;
    clock->stats->counters[WEIR_COUNTER_WORK_ITEMS]++;
    return WEIR_OK;
}

void weir_work_add_buffer(struct works *works, struct work *work, struct buffer *buffer)
{
    list_append(&work->uses, &weir_use_add(works->uses, buffer, work->stream, work)->in_source);
}

/* A graph may be launched again after one launch has completed. */
static inline bool said_completed(const struct work *work)
{
    return entry_completed(&work->entry) && !work_captured(work);
}

/* The work has been fenced. */
static inline bool has_ended(const struct works *works, const struct work *work)
{
    return said_completed(work) || entry_has(&work->entry, ENTRY_ENDED) ||
           tick_passed(works->uses->streams, work->stream, work->fence.tick);
}

bool weir_work_ended(const struct works *works, const struct work *work)
{
    return work_fenced(work) && has_ended(works, work);
}

bool weir_work_suspect(const struct work *work)
{
    return work->comm && entry_failed(&work->entry) && (atomic_load(&work->entry.pools) & ~work->excused);
}

static bool was_waited_for_by(const struct work *work, const struct stream *stream)
{
    for (unsigned i = 0; i < work->waiter_count; i++)
        if (work->waiters[i] == stream->id)
            return true;
    return work->stream == stream;
}

bool weir_work_precedes(const struct work *work, const struct stream *stream)
{
    return work_fenced(work) && !weir_work_suspect(work) &&
           (was_waited_for_by(work, stream) || said_completed(work));
}

bool weir_work_blocks(const struct work *work, const struct buffer *buffer)
{
    return buffer->pool && (!work_fenced(work) || (work->unwaited & buffer->pool));
}

static bool freed_on(const struct buffer *buffer, const struct stream *stream)
{
    return buffer->freed && buffer->stream == stream;
}

/* stream NULL means any. */
static bool holds_freed_buffer(const struct work *work, const struct stream *stream)
{
    LIST_EACH (link, &work->uses) {
        const struct buffer *buffer = use_in_work(link)->buffer;
        if (stream ? freed_on(buffer, stream) : buffer->freed)
            return true;
    }
    return false;
}

static void let_go(struct works *works, struct work *work)
{
    stream_unref(work->stream);
    work->active = false;
    weir_slots_give(&works->slots, work);
}

bool weir_work_needs_no_fence(const struct works *works, const struct work *work)
{
    return work->on_current_stream && !work->timer && !entry_failed(&work->entry) &&
           (work->stream->retains || works->uses->streams->context_fence) && !holds_freed_buffer(work, NULL);
}

void weir_work_untrack(struct works *works, struct work *work)
{
    LIST_EACH_SAFE (link, &work->uses)
        weir_use_end(works->uses, use_in_work(link));
    entry_flag(&work->entry, ENTRY_UNTRACKED);
    if (trace_running(works_trace(works)))
        weir_emit_work_untracked(works, work);
    let_go(works, work);
}

/* Ends the uses by buffers already freed on stream. fence, taken there after the work, now stands for them.
 */
static void end_uses_on(struct works *works, struct work *work, const struct stream *stream,
                        struct fence fence)
{
    if (weir_work_suspect(work))
        return;
    LIST_EACH_SAFE (link, &work->uses) {
        struct buffer *buffer = use_in_work(link)->buffer;
        if (!freed_on(buffer, stream) || weir_work_blocks(work, buffer))
            continue;
        buffer->fence.tick = fence.tick;
        weir_use_end(works->uses, use_in_work(link));
    }
}

static inline void put_in_flight(struct works *works, struct work *work, struct fence fence)
{
    bool some_freed = false;
    work->fence = fence;
    LIST_EACH (link, &work->uses) {
        use_in_work(link)->fence = fence;
        some_freed |= use_in_work(link)->buffer->freed;
    }
    list_append(&work->stream->works, &work->in_stream);
    entry_flag(&work->entry, ENTRY_ENQUEUED);
    if (trace_running(works_trace(works)))
        weir_emit_work_fenced(works, work);
    if (some_freed)
        end_uses_on(works, work, work->stream, fence);
}

weir_status weir_work_fence(struct works *works, struct work *work)
{
    ASSERT_SOME_DEVICE_LOCKED();
    ASSERT(work->active && !work_fenced(work));
    struct streams *streams = works->uses->streams;
    struct fence fence;
    WEIR_TRY(weir_stream_check(streams, work->stream));
    if (work->timer)
        WEIR_TRY(weir_timer_stop(&works->timers, work->timer, work->stream));
    WEIR_TRY(weir_fence_exactly(streams, work->stream, &fence));
    put_in_flight(works, work, fence);
    return WEIR_OK;
}

weir_status weir_work_fence_captured(struct works *works, struct work *work, struct stream *stream)
{
    struct fence fence;
    WEIR_TRY(weir_fence_exactly(works->uses->streams, stream, &fence));
    work->stream = stream_ref(stream);
    LIST_EACH (link, &work->uses)
        use_in_work(link)->stream = stream_ref(stream);
    put_in_flight(works, work, fence);
    return WEIR_OK;
}

/* The work has ended. It stays active for as long as it must still hold a buffer. */
static inline void retire(struct works *works, struct work *work)
{
    if (work->timer)
        atomic_store(&work->entry.duration, weir_timer_finish(&works->timers, work->timer));
    work->timer = NULL;
    entry_flag(&work->entry, ENTRY_ENDED);
    if (trace_running(works_trace(works)))
        weir_emit_work_end(works, work);
    list_remove(&work->in_stream);
    if (weir_work_suspect(work))
        return;
    LIST_EACH_SAFE (link, &work->uses)
        if (!(work->unwaited & use_in_work(link)->buffer->pool))
            weir_use_end(works->uses, use_in_work(link));
    if (list_empty(&work->uses))
        let_go(works, work);
}

static void retire_if_ended(struct works *works, struct work *work)
{
    if (weir_work_ended(works, work))
        retire(works, work);
}

weir_status weir_work_discharge(struct works *works, struct work *work, struct stream *waiter)
{
    ASSERT_SOME_DEVICE_LOCKED();
    struct fence fence = {0};
    bool ended = has_ended(works, work);
    if (!ended && holds_freed_buffer(work, waiter))
        WEIR_TRY(weir_fence_exactly(works->uses->streams, waiter, &fence));

    emit_work_waited(works_trace(works), work_sequence(work), stream_number(waiter));
    work->unwaited = 0;
    if (!fence_empty(fence))
        end_uses_on(works, work, waiter, fence);
    if (work->waiter_count < WORK_WAITERS && !was_waited_for_by(work, waiter))
        work->waiters[work->waiter_count++] = waiter->id;
    if (ended)
        retire(works, work);
    return WEIR_OK;
}

void weir_works_stop_pools(struct works *works, uint64_t pools, uint64_t sequence, weir_work_failure failure)
{
    atomic_store(&works->latest_failure, sequence << 3 | failure);
    atomic_fetch_or(&works->failed_pools, pools);
}

void weir_work_fail(struct works *works, struct work *slot, uint32_t generation, weir_work_failure failure)
{
    uint64_t sequence, pools;
    if (weir_entry_fail(&slot->entry, generation, failure, &sequence, &pools))
        weir_works_stop_pools(works, pools, sequence, failure);
    else
        weir_works_stop_pools(works, UINT64_MAX, 0, failure);
    weir_try_emitting_work_end(works, slot);
}

void weir_works_retire(struct works *works)
{
    ASSERT_SOME_DEVICE_LOCKED();
    LIST_EACH (stream_link, &works->uses->streams->all) {
        LIST_EACH_SAFE (link, &stream_of(stream_link)->works) {
            struct work *work = CONTAINER_OF(link, struct work, in_stream);
            if (!has_ended(works, work))
                break;
            retire(works, work);
        }
    }
}

void weir_works_reset_pool(struct works *works, uint64_t pool)
{
    atomic_fetch_and(&works->failed_pools, ~pool);
    LIST_EACH_SAFE (link, &works->active) {
        struct work *work = work_of(link);
        work->unwaited &= ~pool;
        if (entry_failed(&work->entry))
            work->excused |= pool;
        retire_if_ended(works, work);
    }
}

void weir_works_forget_comm(struct works *works, weir_comm comm, bool aborted)
{
    LIST_EACH_SAFE (link, &works->active) {
        struct work *work = work_of(link);
        if (work->comm != comm)
            continue;
        if (aborted && !weir_work_ended(works, work) && !entry_failed(&work->entry))
            weir_work_fail(works, work, entry_generation(&work->entry), WEIR_FAILURE_ABORTED);
        work->comm = NULL;
        retire_if_ended(works, work);
    }
}
