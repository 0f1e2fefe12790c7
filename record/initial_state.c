/* The state of a device at the start of a recording, as events that could have led to it. */
#include <stdlib.h>

#include "alloc/pages.h"
#include "pools/events.h"
#include "streams/events.h"

typedef void block_visitor(struct device *device, const struct block *block);

static void visit_compute_blocks(struct device *device, block_visitor *visit)
{
    LIST_EACH (link, &device->heap.arenas)
        for (const struct span *span = arena_of(link)->first; span; span = span->right)
            if (span->state == SPAN_USED)
                visit(device, span_room(span));
}

static void visit_comm_blocks(weir_comm_pool *pool, block_visitor *visit)
{
    LIST_EACH (segment, &pool->segments.all)
        LIST_EACH (link, &segment_of(segment)->pieces)
            if (!piece_of(link)->free)
                visit(pool->device, piece_of(link)->block);
}

static void visit_private_blocks(weir_private_pool *pool, block_visitor *visit)
{
    LIST_EACH (segment, &pool->segments)
        LIST_EACH (link, &private_segment_of(segment)->parts)
            if (part_of(link)->block)
                visit(pool->device, part_of(link)->block);
}

static void visit_blocks(struct device *device, block_visitor *visit)
{
    visit_compute_blocks(device, visit);
    LIST_EACH (link, &device->comm_pools)
        visit_comm_blocks(comm_pool_of(link), visit);
    LIST_EACH (link, &device->private_pools)
        visit_private_blocks(private_pool_of(link), visit);
}

static void emit_streams(struct streams *streams)
{
    LIST_EACH (link, &streams->all) {
        struct stream *stream = stream_of(link);
        weir_emit_stream(streams, stream);
        if (stream->retains)
            weir_emit_retains(streams, stream);
    }
}

static void emit_comm_pool(weir_comm_pool *pool)
{
    pool->number = 0;
    if (pool->bit != DEFAULT_POOL_BIT)
        weir_comm_pool_number(pool);
    LIST_EACH (link, &pool->segments.all)
        if (!list_empty(&segment_of(link)->region.link)) /* another thread may be giving it back */
            weir_emit_comm_segment(EVENT_MAP, segment_of(link));
}

static void emit_private_pool(weir_private_pool *pool)
{
    pool->number = 0;
    weir_emit_private_pool(pool);
    LIST_EACH (link, &pool->segments)
        if (private_segment_of(link)->whole)
            weir_emit_private_segment(EVENT_MAP, private_segment_of(link));
}

static void emit_pools(struct device *device)
{
    weir_pages_emit(&device->heap);
    LIST_EACH (link, &device->comm_pools)
        emit_comm_pool(comm_pool_of(link));
    LIST_EACH (link, &device->private_pools)
        emit_private_pool(private_pool_of(link));
    LIST_EACH (link, &device->registry.communicators) {
        struct communicator *communicator = communicator_of(link);
        communicator->number = 0;
        communicator->emitted_pools = 0;
        weir_emit_attachments(device, communicator, communicator->pools, false);
    }
}

static void emit_block(struct device *device, const struct block *block)
{
    weir_emit_allocation(device, block, 0);
    if (block->buffer.everywhere)
        EMIT(device_trace(device), EVENT_USE, .id = block->address);
    LIST_EACH (link, &block->buffer.uses)
        if (!use_of(link)->work && use_of(link)->stream)
            EMIT(device_trace(device), EVENT_USE, .id = block->address,
                 .stream = stream_number(use_of(link)->stream));
}

static void emit_free(struct device *device, const struct block *block)
{
    const struct buffer *buffer = &block->buffer;
    if (buffer->freed)
        EMIT(device_trace(device), EVENT_FREE, .id = block->address, .flags = BLOCK_HELD,
             .stream = buffer->fence.tick || buffer->joined ? stream_number(buffer->stream) : 0);
}

static void emit_work_begun(struct device *device, struct work *work, uint64_t now)
{
    const struct communicator *communicator = weir_communicator_find(&device->registry, work->comm);
    weir_emit_work(&device->works, work, communicator ? communicator->number : 0,
                   excess(now, atomic_load(&work->entry.began)));
    LIST_EACH (link, &work->uses)
        EMIT(device_trace(device), EVENT_WORK_BUFFER, .id = work_sequence(work),
             .value = block_of(CONTAINER_OF(link, struct use, in_source)->buffer)->address);
}

static void emit_work_since(struct device *device, struct work *work)
{
    if (work_fenced(work))
        weir_emit_work_fenced(&device->works, work);
    else
        weir_emit_work_end(&device->works, work);
    for (unsigned i = 0; i < work->waiter_count; i++) {
        const struct stream *waiter = weir_table_get(&device->streams.by_id, work->waiters[i]);
        if (waiter)
            EMIT(device_trace(device), EVENT_WORK_WAITED, .id = work_sequence(work),
                 .stream = stream_number(waiter));
    }
}

struct pending_mark {
    uint64_t tick;
    uint32_t stream;
};

static int by_tick(const void *a, const void *b)
{
    uint64_t x = ((const struct pending_mark *)a)->tick, y = ((const struct pending_mark *)b)->tick;
    return (x > y) - (x < y);
}

/* marks may be NULL, to count them. */
static size_t list_marks(const struct clock *clock, struct pending_mark *marks)
{
    size_t count = 0;
    LIST_EACH (each, &clock->timelines) {
        const struct timeline *line = CONTAINER_OF(each, struct timeline, link);
        LIST_EACH (link, &line->marks) {
            if (marks)
                marks[count] =
                    (struct pending_mark){CONTAINER_OF(link, struct mark, link)->tick, line->number};
            count++;
        }
    }
    return count;
}

static void emit_marks(struct clock *clock)
{
    struct pending_mark *marks = calloc(list_marks(clock, NULL) + 1, sizeof *marks);
    if (!marks)
        return;
    size_t count = list_marks(clock, marks);
    qsort(marks, count, sizeof *marks, by_tick);
    for (size_t i = 0; i < count; i++)
        EMIT(&clock->trace, EVENT_MARK, .stream = marks[i].stream, .value = marks[i].tick);
    free(marks);
}

static void emit_state(struct device *device)
{
    uint64_t now = device->driver->now(device->driver);
    weir_emit_outside(device);
    emit_streams(&device->streams);
    emit_pools(device);
    visit_blocks(device, emit_block);
    LIST_EACH (link, &device->works.active)
        emit_work_begun(device, work_of(link), now);
    emit_marks(&device->streams.clock);
    LIST_EACH (link, &device->works.active)
        emit_work_since(device, work_of(link));
    visit_blocks(device, emit_free);
    LIST_EACH (link, &device->private_pools)
        if (private_pool_of(link)->released)
            EMIT(device_trace(device), EVENT_POOL_END, .pool = private_pool_of(link)->number);
    if (device->streams.captures)
        EMIT(device_trace(device), EVENT_CAPTURES, .value = device->streams.captures);
}

void weir_device_start_trace(struct device *device, struct timebase timebase, bool earlier)
{
    struct event first = {.kind = EVENT_DEVICE,
                          .size = device->heap.card_bytes,
                          .value = device->heap.granule,
                          .flags = device->has_context_fence ? DEVICE_CONTEXT_FENCE : 0};
    weir_trace_buffer_start(device_trace(device), timebase, &first, earlier);
    device->emitted = (struct told){0};
    weir_emit_options(device);
    if (earlier)
        emit_state(device);
    weir_trace_buffer_reach_present(device_trace(device));
}
