#include "pools/host/host.h"

#include <stdlib.h>

#include "base/log.h"
#include "pools/host/cache.h"
#include "pools/host/fences.h"
#include "pools/host/growth.h"
#include "pools/host/inspect.h"
#include "pools/host/large.h"
#include "pools/host/segments.h"
#include "pools/wait.h"

#define LEAST_SMALL_SEGMENT (256 * KIB)
#define MOST_SMALL_SEGMENT (32 * MIB)

/* The caches may always hold this much before they are emptied to spare a new segment. */
#define CACHE_ALLOWANCE MIB

/* Less than this of unjoined frees is never worth a wait for the devices. */
#define WORTH_A_DEVICE_WAIT (256 * MIB)

/* The greatest host_slack, which sets no bound. */
#define BOUNDLESS_SLACK 10.0

static weir_address hand_out(struct host_pool *pool, struct host_buffer *buffer, uint64_t requested)
{
    weir_sizes sizes = buffer->sizes;
    uint64_t size = buffer->size;
    buffer->state = HOST_LIVE;
    buffer->requested = requested;
    buffer->lifetime.born = graphs_epoch(pool->driver->graphs);
    stats_raise(&pool->stats, WEIR_GAUGE_LIVE_BLOCKS, sizes, 1);
    stats_raise(&pool->stats, WEIR_GAUGE_REQUESTED_BYTES, sizes, requested);
    stats_raise(&pool->stats, WEIR_GAUGE_LIVE_BYTES, sizes, size);
    stats_raise(&pool->stats, WEIR_GAUGE_ACTIVE_BLOCKS, sizes, 1);
    stats_raise(&pool->stats, WEIR_GAUGE_ACTIVE_BYTES, sizes, size);
    return (uintptr_t)buffer->pointer;
}

static bool graphs_may_use(struct graphs *graphs, struct lifetime *lifetime)
{
    lifetime->freed = graphs_epoch(graphs);
    return graphs_may_know(graphs, lifetime->born) && weir_graphs_may_use(graphs, *lifetime);
}

static weir_status free_buffer(struct pool *base, void *record, const struct last_use *users)
{
    struct host_pool *pool = host_of(base);
    struct host_buffer *buffer = record;
    ASSERT_HOST_LOCKED(pool);
    ASSERT(buffer->state == HOST_LIVE);
    if (users->device || users->unknown || !list_empty(&buffer->uses))
        WEIR_TRY(weir_host_fence(pool, buffer, users));
    stats_lower(&pool->stats, WEIR_GAUGE_LIVE_BLOCKS, buffer->sizes, 1);
    stats_lower(&pool->stats, WEIR_GAUGE_REQUESTED_BYTES, buffer->sizes, buffer->requested);
    stats_lower(&pool->stats, WEIR_GAUGE_LIVE_BYTES, buffer->sizes, buffer->size);
    buffer->graphs_may_use = !users->device && graphs_may_use(pool->driver->graphs, &buffer->lifetime);
    weir_host_settle(pool, buffer);
    return WEIR_OK;
}

/* A power of two that grows with the pool, so that locking calls stay few. */
static uint64_t small_segment_size(const struct host_pool *pool)
{
    uint64_t locked = excess(stats_current(&pool->stats, WEIR_GAUGE_RESERVED_BYTES), pool->large.locked);
    return min_u64((uint64_t)1 << log2_floor(max_u64(locked / 8, LEAST_SMALL_SEGMENT)), MOST_SMALL_SEGMENT);
}

static weir_status plan_small(struct host_pool *pool, struct host_request *request)
{
    request->kind = HOST_FOR_SMALL;
    request->segment_size = small_segment_size(pool);
    WEIR_TRY(weir_host_poll(pool));
    request->buffer = weir_host_take_cached(pool, request->size);
    if (!request->buffer)
        WEIR_TRY(weir_host_place_small(pool, request));
    uint64_t active = excess(stats_current(&pool->stats, WEIR_GAUGE_ACTIVE_BYTES), pool->large.needed);
    if (request->buffer || pool->cached_bytes <= max_u64(active, CACHE_ALLOWANCE))
        return WEIR_OK;
    weir_host_empty_caches(pool);
    return weir_host_place_small(pool, request);
}

static weir_status place_small(struct host_pool *pool, struct host_request *request)
{
    request->size = weir_host_class_size(request->requested);
    WEIR_TRY(plan_small(pool, request));
    return weir_host_grow(pool, request);
}

static weir_status place_large(struct host_pool *pool, struct host_request *request)
{
    struct host_large *large = &pool->large;
    request->size = round_up(request->requested, WEIR_ALIGNMENT);
    large->needed += request->size;
    weir_status status = weir_host_large_plan(pool, request);
    if (status == WEIR_OK)
        status = weir_host_grow(pool, request);
    if (status == WEIR_OK)
        large->peak = max_u64(large->peak, large->needed);
    else
        large->needed -= request->size;
    return status;
}

__attribute__((noinline)) static weir_status alloc_uncached(struct host_pool *pool, uint64_t size,
                                                            weir_address *address)
{
    struct host_request request = {.requested = size};
    if (size > BIN_SIZE_LIMIT)
        return weir_host_pool_exhausted(pool, size, "no buffer can be so large");
    if (pool->settings.limit && size > pool->settings.limit)
        return weir_host_pool_exhausted(pool, size, "that is more than the option host_limit");
    WEIR_TRY(host_is_shared(size) ? place_small(pool, &request) : place_large(pool, &request));
    *address = hand_out(pool, request.buffer, size);
    return WEIR_OK;
}

static weir_status allocate(struct pool *base, const struct pool_request *request, weir_address *address)
{
    struct host_pool *pool = host_of(base);
    uint64_t size = request->size;
    ASSERT_HOST_LOCKED(pool);
    struct host_buffer *buffer = host_is_shared(size) ? weir_host_take_cached(pool, size) : NULL;
    if (!buffer)
        return alloc_uncached(pool, size, address);
    *address = hand_out(pool, buffer, size);
    return WEIR_OK;
}

static bool is_pending_since(const struct host_pool *pool, uint64_t serial)
{
    return !list_empty(&pool->pending) && host_buffer_of(pool->pending.next)->serial <= serial;
}

static weir_status await_earlier_frees(struct host_pool *pool)
{
    uint64_t start = pool->driver->now(pool->driver), serial = pool->frees;
    WEIR_TRY(weir_host_pass_unmarked(pool));
    while (is_pending_since(pool, serial)) {
        WEIR_TRY(weir_host_pause(pool, start, false));
        WEIR_TRY(weir_host_pass_unmarked(pool));
    }
    return WEIR_OK;
}

/* Other threads may leave more segments idle meanwhile, so it takes no more than there were. */
static weir_status trim(struct pool *base, struct trim *how)
{
    struct host_pool *pool = host_of(base);
    WEIR_TRY(weir_host_poll(pool));
    weir_host_forget_graphs(pool);
    WEIR_TRY(how->wait ? await_earlier_frees(pool) : WEIR_OK);
    weir_host_empty_caches(pool);
    for (size_t left = list_length(&pool->segments); left; left--) {
        struct host_segment *idle = weir_host_segment_idle(pool, true);
        if (!idle)
            break;
        WEIR_TRY(weir_host_segment_remove(pool, idle));
    }
    pool->large.peak = pool->large.needed;
    return WEIR_OK;
}

static weir_status close_segment(struct host_pool *pool, struct host_segment *segment, bool in_use)
{
    LIST_EACH_SAFE (link, &segment->buffers)
        weir_host_vacate(pool, host_tenant_of(link));
    weir_status status = in_use ? WEIR_OK : weir_host_segment_remove(pool, segment);
    if (in_use || status != WEIR_OK)
        weir_host_segment_abandon(pool, segment);
    return status;
}

static bool await_devices(struct host_pool *pool, weir_status *status)
{
    for (int i = 0; i < pool->device_count; i++)
        if (pool->devices[i] && !weir_wait_for_device(pool->driver, i, status))
            return false;
    return true;
}

static weir_status close_pool(struct pool *base)
{
    struct host_pool *pool = host_of(base);
    host_lock(pool);
    weir_host_forget_graphs(pool);
    weir_status status = await_earlier_frees(pool);
    bool in_use = status != WEIR_OK && !await_devices(pool, &status);
    LIST_EACH_SAFE (link, &pool->segments)
        weir_keep_failure(&status, close_segment(pool, host_segment_of(link), in_use));
    weir_host_fences_destroy(pool);
    weir_table_destroy(&pool->buffers);
    weir_slab_destroy(&pool->buffer_slab);
    weir_slab_destroy(&pool->span_slab);
    host_leave(pool, WEIR_OK);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
    return status;
}

/* What is not active can be reused at once. */
static uint64_t cached_bytes(const struct pool *pool, struct step_limit *limit)
{
    (void)limit;
    return stats_current(pool->stats, WEIR_GAUGE_RESERVED_BYTES) -
           stats_current(pool->stats, WEIR_GAUGE_ACTIVE_BYTES);
}

static const struct pool_ops ops = {
    .name = "pinned host",
    .allocate = allocate,
    .free = free_buffer,
    .trim = trim,
    .check = weir_host_pool_check,
    .inspect.cached_bytes = cached_bytes,
    .close = close_pool,
};

void weir_host_pool_configure(struct host_pool *pool, const struct weir_options *options)
{
    host_lock(pool);
    pool->settings = (struct host_settings){.limit = options->host_limit,
                                            .wait_timeout = options->wait_timeout,
                                            .in_flight = options->in_flight,
                                            .slack = options->host_slack,
                                            .has_slack = options->host_slack < BOUNDLESS_SLACK};
    host_leave(pool, WEIR_OK);
}

weir_status weir_host_pool_reclaim_unjoined(struct host_pool *pool)
{
    uint64_t worth = max_u64(stats_current(&pool->stats, WEIR_GAUGE_LIVE_BYTES), WORTH_A_DEVICE_WAIT);
    return weir_host_unmarkable_bytes(pool) > worth ? weir_host_pass_unmarked(pool) : WEIR_OK;
}

static void load_jemalloc(struct jemalloc *jemalloc, const char *library)
{
    weir_jemalloc_load(library, jemalloc);
    if (jemalloc->state < JEMALLOC_LOADED)
        weir_log(*library ? WEIR_LOG_WARNING : WEIR_LOG_INFO,
                 "the pinned host pool works without jemalloc (%s); weir doctor says how to get it",
                 jemalloc->reason);
}

weir_status weir_host_pool_open(weir_driver *driver, struct device *_Atomic *devices, int device_count,
                                const struct weir_options *options, struct host_pool **opened)
{
    struct host_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return WEIR_FAIL_HOST_MEMORY();
    pthread_mutex_init(&pool->lock, NULL);
    pool->base = (struct pool){.ops = &ops, .stats = &pool->stats};
    pool->driver = driver;
    pool->devices = devices;
    pool->device_count = device_count;
    pool->buffer_slab = SLAB_OF(struct host_buffer);
    pool->span_slab = SLAB_OF(struct span);
    for (size_t i = 0; i < HOST_SIZE_CLASSES; i++)
        list_init(&pool->caches[i]);
    list_init(&pool->segments);
    list_init(&pool->arenas);
    weir_host_fences_init(pool);
    weir_host_pool_configure(pool, options);
    load_jemalloc(&pool->jemalloc, options->jemalloc_library);
    *opened = pool;
    return WEIR_OK;
}
