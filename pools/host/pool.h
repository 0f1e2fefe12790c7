/* The pinned host pool's state and its lock, for the files of this folder and its entry points. */
#ifndef WEIR_POOLS_HOST_POOL_H
#define WEIR_POOLS_HOST_POOL_H

#include <pthread.h>

#include <weir/host.h>

#include "alloc/bins.h"
#include "device/graphs.h"
#include "pools/device.h"
#include "pools/host/jemalloc.h"

/* Buffers up to this size are small, and share segments; the others are large. Only the gauges divide them at
 * WEIR_HOST_LARGE. Sharing locks some memory ahead of need, which among larger ones would pass PyTorch's. */
#define HOST_MOST_SHARED (64 * KIB)

enum {
    HOST_SIZE_CLASSES = 25 /* four for each doubling, as in jemalloc, up to HOST_MOST_SHARED */
};

enum host_state {
    HOST_LIVE,
    HOST_PENDING,
    HOST_FOR_GRAPHS,
    HOST_CACHED
};

enum host_segment_kind {
    HOST_FOR_SMALL,
    HOST_FOR_ONE,     /* large buffer */
    HOST_FOR_SEVERAL, /* large buffers */
    HOST_SEGMENT_KINDS
};

struct host_buffer {
    struct list link; /* in the pending buffers, those for graphs or a cache */
    struct list uses;
    char *pointer;
    uint64_t size, requested;
    enum host_state state;
    weir_sizes sizes;
    uint64_t serial; /* of its free, if it is pending */
    struct lifetime lifetime;
    bool graphs_may_use; /* after its free */
    struct host_segment *segment;
    struct list in_segment;
    struct span *span; /* NULL in a jemalloc arena */
};

struct host_settings {
    uint64_t limit, wait_timeout, in_flight;
    double slack;
    bool has_slack;
};

/* The account of large buffers. */
struct host_large {
    uint64_t locked;   /* once the calls under way have ended */
    uint64_t needed;   /* by active buffers, and by allocations under way */
    uint64_t peak;     /* of that, since the last trim */
    uint64_t saved_ns; /* by quick locking, and not yet charged for waits */
    uint64_t unlocks;  /* for host_slack's sake */
};

struct host_pool {
    struct pool base;
    pthread_mutex_t lock;
    struct table buffers; /* live, pending and cached, by address */
    struct list caches[HOST_SIZE_CLASSES];
    uint64_t cached_bytes;
    weir_stats stats;

    weir_driver *driver;
    struct device *_Atomic *devices; /* the allocator's, each NULL until it starts */
    int device_count;
    struct host_settings settings;
    struct slab buffer_slab;

    struct list segments; /* idle ones in the order in which they became so */
    struct list arenas;   /* the segments that have one */
    void *ranges;         /* all of them; see ranges.h */
    struct bins holes[HOST_SEGMENT_KINDS];
    struct slab span_slab;
    uint64_t locking, unlocking; /* bytes, by other threads */

    struct list lanes;
    struct list pending;      /* oldest first */
    struct host_buffer probe; /* has no memory, and is fenced to see the devices drain */
    struct list for_graphs;
    uint64_t graph_releases; /* when those were last looked at */
    struct slab lane_slab, use_slab;
    uint64_t frees; /* that were left pending */

    struct host_large large;
    struct jemalloc jemalloc;
};

/* An allocation under way. */
struct host_request {
    uint64_t requested, size;
    enum host_segment_kind kind; /* of a new segment, and the size that suits it */
    uint64_t segment_size;
    bool waited;
    struct host_buffer *buffer; /* NULL until it is placed */
};

static inline struct host_buffer *host_buffer_of(struct list *link)
{
    return CONTAINER_OF(link, struct host_buffer, link);
}

static inline bool host_is_shared(uint64_t size)
{
    return size <= HOST_MOST_SHARED;
}

static inline weir_sizes host_sizes_of(const struct host_request *request)
{
    return request->requested < WEIR_HOST_LARGE ? WEIR_SIZES_SMALL : WEIR_SIZES_LARGE;
}

/* About what cuMemHostAlloc takes: 0.45 s a GiB, measured beside an H100. */
static inline uint64_t host_plain_locking_ns(uint64_t size)
{
    return size / 64 * 27;
}

static inline struct host_pool *host_of(const struct pool *pool)
{
    return CONTAINER_OF(pool, struct host_pool, base);
}

#define ASSERT_HOST_LOCKED(pool) ASSERT(witness_holds(RANK_HOST_POOL, pool))

static inline void host_lock(struct host_pool *pool)
{
    witness_check_order(RANK_HOST_POOL);
    pthread_mutex_lock(&pool->lock);
    witness_take(RANK_HOST_POOL, pool);
}

static inline bool host_try_lock(struct host_pool *pool)
{
    bool taken = pthread_mutex_trylock(&pool->lock) == 0;
    if (taken)
        witness_take(RANK_HOST_POOL, pool);
    return taken;
}

/* Passes status through. */
static inline weir_status host_leave(struct host_pool *pool, weir_status status)
{
    witness_leave(RANK_HOST_POOL, pool);
    pthread_mutex_unlock(&pool->lock);
    return status;
}

#endif
