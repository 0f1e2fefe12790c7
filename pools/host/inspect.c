#include "pools/host/inspect.h"

#include <inttypes.h>

#include "pools/host/segments.h"

#define BROKEN(...) WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "host pool check failed: " __VA_ARGS__)

struct counts {
    uint64_t gauges[WEIR_GAUGE_COUNT];
    uint64_t by_state[HOST_CACHED + 1], cached_bytes, holes;
};

struct host_buffer *weir_host_pool_find(const struct host_pool *pool, const void *address)
{
    struct host_buffer *buffer = weir_table_get(&pool->buffers, (uintptr_t)address);
    if (buffer)
        return buffer->state == HOST_LIVE ? buffer : NULL;
    const struct host_segment *segment = weir_host_segment_at(pool, address);
    if (!segment)
        return NULL;
    LIST_EACH (link, &segment->buffers) {
        buffer = host_tenant_of(link);
        if (buffer->state == HOST_LIVE && (uintptr_t)address - (uintptr_t)buffer->pointer < buffer->requested)
            return buffer;
    }
    return NULL;
}

weir_status weir_host_pool_explain(const struct host_pool *pool, const void *pointer)
{
    if (!pool || !weir_host_segment_at(pool, pointer))
        return WEIR_FAIL(WEIR_ERROR_INVALID_POINTER,
                         "%p is a foreign pointer: it is not in this allocator's pinned host memory",
                         pointer);
    const struct host_buffer *buffer = weir_host_pool_find(pool, pointer);
    if (buffer)
        return WEIR_FAIL(WEIR_ERROR_INVALID_POINTER,
                         "%p is an interior pointer, %td bytes inside the host buffer at %p", pointer,
                         (const char *)pointer - buffer->pointer, (void *)buffer->pointer);
    return WEIR_FAIL(
        WEIR_ERROR_INVALID_POINTER,
        "%p is not a live host buffer: it was already freed (a double free?), or never allocated", pointer);
}

weir_status weir_host_pool_exhausted(struct host_pool *pool, uint64_t size, const char *cause)
{
    uint64_t locked = stats_current(&pool->stats, WEIR_GAUGE_RESERVED_BYTES);
    uint64_t live = stats_current(&pool->stats, WEIR_GAUGE_LIVE_BYTES);
    uint64_t active = stats_current(&pool->stats, WEIR_GAUGE_ACTIVE_BYTES);
    pool->stats.counters[WEIR_COUNTER_OUT_OF_MEMORY]++;
    return WEIR_FAIL(
        WEIR_ERROR_OUT_OF_MEMORY,
        "out of pinned host memory for a buffer of %s: %s. The pool has locked %s: %s in %" PRIu64
        " live buffers, %s freed but still in use, and %s free",
        BYTES_TEXT(size), cause, BYTES_TEXT(locked), BYTES_TEXT(live),
        stats_current(&pool->stats, WEIR_GAUGE_LIVE_BLOCKS), BYTES_TEXT(active - live),
        BYTES_TEXT(locked - active));
}

static bool is_sound(const struct host_pool *pool, const struct host_segment *segment,
                     const struct host_buffer *buffer)
{
    uint64_t offset = (uintptr_t)buffer->pointer - (uintptr_t)segment->locked.memory;
    const struct span *span = buffer->span;
    bool placed = segment->arena ? !span
                                 : span && span->state == SPAN_USED && span->address == offset &&
                                       span->size >= buffer->size;
    bool held = buffer->state == HOST_LIVE || list_empty(&buffer->uses) == (buffer->state != HOST_PENDING);
    return placed && held && buffer->segment == segment && offset < segment->locked.size &&
           buffer->size <= segment->locked.size - offset &&
           host_is_shared(buffer->size) == (segment->kind == HOST_FOR_SMALL) &&
           weir_table_get(&pool->buffers, (uintptr_t)buffer->pointer) == buffer;
}

static void count_buffer(struct counts *counts, const struct host_buffer *buffer)
{
    counts->by_state[buffer->state]++;
    if (buffer->state == HOST_CACHED) {
        counts->cached_bytes += buffer->size;
        return;
    }
    counts->gauges[WEIR_GAUGE_ACTIVE_BLOCKS]++;
    counts->gauges[WEIR_GAUGE_ACTIVE_BYTES] += buffer->size;
    if (buffer->state == HOST_LIVE) {
        counts->gauges[WEIR_GAUGE_LIVE_BLOCKS]++;
        counts->gauges[WEIR_GAUGE_LIVE_BYTES] += buffer->size;
        counts->gauges[WEIR_GAUGE_REQUESTED_BYTES] += buffer->requested;
    }
}

static weir_status check_spans(const struct host_segment *segment, struct counts *counts)
{
    uint64_t end = 0, used = 0;
    for (const struct span *span = segment->first, *left = NULL; span; left = span, span = span->right) {
        if (span->address != end || span->left != left || span->user != segment ||
            (left && left->state == SPAN_HOLE && span->state == SPAN_HOLE))
            return BROKEN("the segment at %p is badly tiled", (void *)segment->locked.memory);
        end += span->size;
        used += span->state == SPAN_USED;
        counts->holes += span->state == SPAN_HOLE;
    }
    if (end != segment->locked.size || used != list_length(&segment->buffers))
        return BROKEN("the spans of the segment at %p do not add up", (void *)segment->locked.memory);
    return WEIR_OK;
}

static weir_status check_segment(const struct host_pool *pool, const struct host_segment *segment,
                                 struct counts *counts)
{
    counts->gauges[WEIR_GAUGE_RESERVED_BYTES] += segment->locked.size;
    counts->gauges[WEIR_GAUGE_HANDLES]++;
    LIST_EACH (link, &segment->buffers) {
        if (!is_sound(pool, segment, host_tenant_of(link)))
            return BROKEN("the buffer at %p is not sound", (void *)host_tenant_of(link)->pointer);
        count_buffer(counts, host_tenant_of(link));
    }
    return segment->first ? check_spans(segment, counts) : WEIR_OK;
}

static weir_status expect(const char *what, uint64_t found, uint64_t counted)
{
    if (found != counted)
        return BROKEN("%s: %" PRIu64 " in the segments, but %" PRIu64 " in the pool's records", what, found,
                      counted);
    return WEIR_OK;
}

static weir_status check_lists(const struct host_pool *pool, const struct counts *counts)
{
    uint64_t cached = 0, holes = 0;
    for (size_t i = 0; i < HOST_SIZE_CLASSES; i++)
        cached += list_length(&pool->caches[i]);
    for (const struct bins *bins = pool->holes; bins < pool->holes + HOST_SEGMENT_KINDS; bins++)
        for (const struct span *hole = weir_bins_first(bins, 0); hole; hole = weir_bins_next(bins, hole))
            holes++;
    WEIR_TRY(expect("holes", counts->holes, holes));
    WEIR_TRY(expect("cached buffers", counts->by_state[HOST_CACHED], cached));
    WEIR_TRY(expect("buffers for graphs", counts->by_state[HOST_FOR_GRAPHS], list_length(&pool->for_graphs)));
    WEIR_TRY(expect("cached bytes", counts->cached_bytes, pool->cached_bytes));
    WEIR_TRY(expect("buffers", counts->gauges[WEIR_GAUGE_ACTIVE_BLOCKS] + cached, pool->buffers.count));
    return expect("pending buffers", counts->by_state[HOST_PENDING], list_length(&pool->pending));
}

weir_status weir_host_pool_check(const struct pool *base)
{
    const struct host_pool *pool = host_of(base);
    ASSERT_HOST_LOCKED(pool);
    struct counts counts = {.gauges[WEIR_GAUGE_RESERVED_BYTES] = pool->unlocking};
    LIST_EACH (link, &pool->segments)
        WEIR_TRY(check_segment(pool, host_segment_of(link), &counts));
    for (weir_gauge gauge = 0; gauge < WEIR_GAUGE_COUNT; gauge++)
        if (gauge != WEIR_GAUGE_HANDLES || !pool->unlocking)
            WEIR_TRY(
                expect(weir_gauge_name(gauge), counts.gauges[gauge], stats_current(&pool->stats, gauge)));
    return check_lists(pool, &counts);
}
