#include "pools/host/growth.h"

#include "pools/host/cache.h"
#include "pools/host/fences.h"
#include "pools/host/inspect.h"
#include "pools/host/large.h"
#include "pools/host/segments.h"

/* The host's room is read once for so many locked bytes. */
#define READING_INTERVAL (16 * MIB)

static uint64_t room_for(const struct host_pool *pool, uint64_t size)
{
    uint64_t locked = stats_current(&pool->stats, WEIR_GAUGE_RESERVED_BYTES) + pool->locking;
    bool due = locked % READING_INTERVAL + size >= READING_INTERVAL;
    return pool->settings.limit || due ? weir_host_room_left(pool) : size;
}

/* Adds the segment that suits the request, or a smaller one. The driver refuses nothing to a full host: the
 * kernel would kill a process instead. */
static weir_status add_segment(struct host_pool *pool, struct host_request *request)
{
    uint64_t least = round_up(request->size, HOST_PAGE), room = room_for(pool, request->segment_size);
    if (least > room && pool->settings.limit)
        return WEIR_FAIL(WEIR_ERROR_OUT_OF_MEMORY, "the option host_limit is %s",
                         BYTES_TEXT(pool->settings.limit));
    if (least > room)
        return WEIR_FAIL(WEIR_ERROR_OUT_OF_MEMORY,
                         "the host can spare %s (the option host_limit overrides that figure)",
                         BYTES_TEXT(room));
    uint64_t size = request->segment_size;
    if (size > room)
        size = request->kind == HOST_FOR_SMALL ? room : least;
    weir_status status = weir_host_segment_add(pool, request, size);
    if (status == WEIR_ERROR_OUT_OF_MEMORY && size > least && least <= room_for(pool, least))
        return weir_host_segment_add(pool, request, least);
    return status;
}

static bool is_busy(const struct host_pool *pool)
{
    return pool->locking || pool->unlocking;
}

static bool may_change(const struct host_pool *pool)
{
    return is_busy(pool) || !list_empty(&pool->pending);
}

static uint64_t changes_of(const struct host_pool *pool)
{
    const struct gauge *active = &pool->stats.gauges[WEIR_SIZES_ALL][WEIR_GAUGE_ACTIVE_BLOCKS];
    return active->base + active->added - active->current + pool->stats.counters[WEIR_COUNTER_MAP_CALLS] +
           pool->stats.counters[WEIR_COUNTER_UNMAP_CALLS];
}

/* Waits until a buffer comes back, or another thread has locked or unlocked something. */
static weir_status await_change(struct host_pool *pool, struct host_request *request, bool *changed)
{
    uint64_t start = pool->driver->now(pool->driver), seen = changes_of(pool);
    while (!(*changed = changes_of(pool) != seen) && may_change(pool)) {
        WEIR_TRY(weir_host_pass_unmarked(pool));
        if (changes_of(pool) == seen && may_change(pool))
            WEIR_TRY(weir_host_pause_for(pool, request, start, is_busy(pool)));
    }
    if (!*changed && !list_empty(&pool->for_graphs)) {
        weir_host_forget_graphs(pool);
        *changed = true;
    }
    return WEIR_OK;
}

static weir_status place_again(struct host_pool *pool, struct host_request *request)
{
    WEIR_TRY(weir_host_poll(pool));
    weir_host_empty_caches(pool);
    return host_is_shared(request->size) ? weir_host_place_small(pool, request)
                                         : weir_host_large_place(pool, request);
}

/* One step on a full pool: places the request, unlocks a segment, or waits. Without progress, all is lost. */
static weir_status press(struct host_pool *pool, struct host_request *request, bool *progress)
{
    *progress = true;
    WEIR_TRY(place_again(pool, request));
    if (request->buffer)
        return WEIR_OK;
    struct host_segment *idle = weir_host_segment_idle(pool, true);
    if (idle)
        return weir_host_segment_remove(pool, idle);
    if (!host_is_shared(request->size))
        WEIR_TRY(weir_host_place_loosely(pool, request));
    return request->buffer ? WEIR_OK : await_change(pool, request, progress);
}

/* The buffers that only a wait for the devices brings back may take as much as they leave. So however many
 * processes gather them, the host keeps a share. */
static bool host_is_full(const struct host_pool *pool)
{
    uint64_t gathered = weir_host_unmarkable_bytes(pool);
    return gathered && gathered >= pool->driver->host_room(pool->driver);
}

weir_status weir_host_grow(struct host_pool *pool, struct host_request *request)
{
    if (!request->buffer && host_is_full(pool)) {
        pool->stats.counters[WEIR_COUNTER_FULL_CARD]++;
        WEIR_TRY(weir_host_pass_unmarked(pool));
        WEIR_TRY(place_again(pool, request));
    }
    for (bool first = true, progress = true; !request->buffer; first = false) {
        uint64_t seen = changes_of(pool);
        weir_status status = add_segment(pool, request);
        if (status != WEIR_ERROR_OUT_OF_MEMORY)
            return status;
        if (!progress && changes_of(pool) == seen)
            return weir_host_pool_exhausted(pool, request->requested, weir_last_error());
        pool->stats.counters[WEIR_COUNTER_FULL_CARD] += first;
        WEIR_TRY(press(pool, request, &progress));
    }
    return WEIR_OK;
}
