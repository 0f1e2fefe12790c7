#include "streams/work.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"

static struct work *work_of(struct list *link)
{
    return CONTAINER_OF(link, struct work, link);
}

static struct use *use_in_work(struct list *link)
{
    return CONTAINER_OF(link, struct use, in_source);
}

static uint32_t first_slot_of(unsigned row)
{
    return WORK_FIRST_ROW * ((1U << row) - 1);
}

static uint64_t pending_state(weir_work handle)
{
    return 2 * (uint64_t)(uint32_t)handle.id;
}

static bool completed(const struct work *work)
{
    return atomic_load(&work->state) & 1;
}

void weir_works_init(struct works *works, struct uses *uses)
{
    *works = (struct works){.uses = uses};
    list_init(&works->spare);
    list_init(&works->unfinished);
}

void weir_works_destroy(struct works *works)
{
    for (unsigned row = 0; row < works->row_count; row++)
        free(works->rows[row]);
}

static weir_status add_row(struct works *works)
{
    unsigned index = works->row_count;
    if (index == WORK_ROWS)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                         "%" PRIu32
                         " work items are unfinished: each needs weir_work_enqueued, and a send or "
                         "receive on the communication pool needs weir_work_waited",
                         first_slot_of(WORK_ROWS));
    uint32_t count = WORK_FIRST_ROW * (1U << index);
    struct work *row = calloc(count, sizeof *row);
    if (!row)
        return WEIR_FAIL_HOST_MEMORY();
    for (uint32_t i = 0; i < count; i++) {
        atomic_init(&row[i].state, 2);
        row[i].slot = first_slot_of(index) + i;
        list_init(&row[i].uses);
        list_append(&works->spare, &row[i].link);
    }
    works->rows[works->row_count++] = row;
    return WEIR_OK;
}

weir_status weir_works_prepare(struct works *works, size_t buffers)
{
    if (list_empty(&works->spare)) {
        WEIR_TRY(weir_fences_poll(works->uses->streams));
        weir_works_retire(works);
    }
    if (list_empty(&works->spare))
        WEIR_TRY(add_row(works));
    return stock_ensure(&works->uses->stock, buffers);
}

struct work *weir_work_open(struct works *works, struct stream *stream, weir_work_kind kind)
{
    struct work *work = work_of(works->spare.next);
    list_splice(&works->unfinished, &work->link, &work->link);
    work->stream = stream_ref(stream);
    work->fence = (struct fence){0};
    work->needs_wait = kind == WEIR_WORK_POINT_TO_POINT;
    work->waiter_count = 0;
    works->uses->streams->clock.stats->counters[WEIR_COUNTER_WORK_ITEMS]++;
    return work;
}

void weir_work_add_buffer(struct works *works, struct work *work, struct buffer *buffer)
{
    list_append(&work->uses, &weir_use_add(works->uses, buffer, work->stream, work)->in_source);
}

weir_work weir_work_handle(const struct works *works, const struct work *work)
{
    uint64_t device = (uint64_t)works->uses->streams->clock.device;
    return (weir_work){(device << WORK_SLOT_BITS | work->slot) << WORK_GENERATION_BITS |
                       atomic_load(&work->state) / 2};
}

bool weir_work_find(struct works *works, weir_work handle, struct work **work)
{
    uint32_t slot = (uint32_t)(handle.id >> WORK_GENERATION_BITS) & ((1U << WORK_SLOT_BITS) - 1);
    unsigned index = log2_floor(slot / WORK_FIRST_ROW + 1);
    struct work *row = index < WORK_ROWS ? works->rows[index] : NULL;
    if (!row || !pending_state(handle))
        return false;
    *work = &row[slot - first_slot_of(index)];
    if (atomic_load(&(*work)->state) / 2 != pending_state(handle) / 2)
        *work = NULL;
    return true;
}

bool weir_work_precedes(const struct work *work, const struct stream *stream)
{
    if (!work->fence.tick)
        return false;
    for (unsigned i = 0; i < work->waiter_count; i++)
        if (work->waiters[i] == stream->id)
            return true;
    return work->stream == stream || completed(work);
}

bool weir_work_blocks(const struct work *work, const struct buffer *buffer)
{
    return buffer->ordered && (!work->fence.tick || work->needs_wait);
}

static bool freed_on(const struct buffer *buffer, const struct stream *stream)
{
    return buffer->freed && buffer->stream == stream;
}

/* Ends the uses by buffers already freed on stream. fence, taken there after the work, now stands for them.
 */
static void end_uses_on(struct works *works, struct work *work, const struct stream *stream,
                        struct fence fence)
{
    LIST_EACH_SAFE (link, &work->uses) {
        struct buffer *buffer = use_in_work(link)->buffer;
        if (!freed_on(buffer, stream) || weir_work_blocks(work, buffer))
            continue;
        buffer->fence.tick = fence.tick;
        weir_use_end(works->uses, use_in_work(link));
    }
}

weir_status weir_work_fence(struct works *works, struct work *work)
{
    struct fence fence;
    if (work->fence.tick || !work->stream)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the work is not awaiting weir_work_enqueued");
    WEIR_TRY(weir_fence_now(works->uses->streams, work->stream, true, &fence));
    work->fence = fence;
    LIST_EACH (link, &work->uses)
        use_in_work(link)->fence = fence;
    list_splice(&work->stream->works, &work->link, &work->link);
    end_uses_on(works, work, work->stream, fence);
    return WEIR_OK;
}

static void forget(struct works *works, struct work *work)
{
    uint32_t generation = (uint32_t)(atomic_load(&work->state) / 2) + 1;
    atomic_store(&work->state, 2 * (uint64_t)(generation ? generation : 1));
    stream_unref(work->stream);
    work->stream = NULL;
    work->fence = (struct fence){0};
    list_splice(&works->spare, &work->link, &work->link);
}

static bool ended(const struct works *works, const struct work *work)
{
    return work->fence.tick &&
           (completed(work) || fence_passed(works->uses->streams, work->stream, work->fence));
}

static void retire(struct works *works, struct work *work)
{
    LIST_EACH_SAFE (link, &work->uses)
        if (!weir_work_blocks(work, use_in_work(link)->buffer))
            weir_use_end(works->uses, use_in_work(link));
    if (list_empty(&work->uses))
        forget(works, work);
    else
        list_splice(&works->unfinished, &work->link, &work->link);
}

static bool holds_buffer_freed_on(const struct work *work, const struct stream *stream)
{
    LIST_EACH (link, &work->uses)
        if (freed_on(use_in_work(link)->buffer, stream))
            return true;
    return false;
}

weir_status weir_work_discharge(struct works *works, struct work *work, struct stream *waiter)
{
    struct streams *streams = works->uses->streams;
    struct fence fence = {0};
    if (!work->fence.tick)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "weir_work_waited comes after weir_work_enqueued");
    WEIR_TRY(weir_stream_refuse_capture(streams, waiter)); /* a captured wait orders nothing now */
    if (!ended(works, work) && holds_buffer_freed_on(work, waiter))
        WEIR_TRY(weir_fence_now(streams, waiter, true, &fence));

    work->needs_wait = false;
    if (fence.tick)
        end_uses_on(works, work, waiter, fence);
    if (ended(works, work))
        retire(works, work);
    else if (work->waiter_count < WORK_WAITERS && !weir_work_precedes(work, waiter))
        work->waiters[work->waiter_count++] = waiter->id;
    return WEIR_OK;
}

void weir_work_complete(struct work *work, weir_work handle)
{
    uint64_t pending = pending_state(handle);
    atomic_compare_exchange_strong(&work->state, &pending, pending + 1);
}

void weir_works_retire(struct works *works)
{
    LIST_EACH (stream_link, &works->uses->streams->all) {
        LIST_EACH_SAFE (link, &stream_of(stream_link)->works) {
            if (!ended(works, work_of(link)))
                break;
            retire(works, work_of(link));
        }
    }
}

void weir_works_excuse(struct works *works)
{
    LIST_EACH (stream_link, &works->uses->streams->all)
        LIST_EACH (link, &stream_of(stream_link)->works)
            work_of(link)->needs_wait = false;
    LIST_EACH_SAFE (link, &works->unfinished) {
        work_of(link)->needs_wait = false;
        if (ended(works, work_of(link)))
            retire(works, work_of(link));
    }
}
