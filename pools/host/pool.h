/* The pinned host pool's state and its lock, for the files of this folder and its entry points. */
#ifndef WEIR_POOLS_HOST_POOL_H
#define WEIR_POOLS_HOST_POOL_H

#include <pthread.h>

#include <weir/host.h>

#include "alloc/bins.h"
#include "device/graphs.h"
#include "pools/device.h"
#include "pools/host/jemalloc.h"

enum {
    HOST_SIZE_CLASSES = 53 /* four for each doubling, as in jemalloc, up to WEIR_HOST_LARGE */
};

enum host_state {
    HOST_LIVE,
    HOST_PENDING,
    HOST_FOR_GRAPHS,
    HOST_CACHED
};

enum host_segment_kind {
    HOST_FOR_SMALL,
    HOST_FOR_ONE,     /* large buffer, which nearly fills it */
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
    struct span *span;    /* NULL in a jemalloc arena */
    struct list in_stack; /* of a large one; see large.h */
    uint64_t stack_top;
};

struct host_settings {
    uint64_t limit, wait_timeout, in_flight;
    double slack;
};

/* What the pool has learnt of the job's large buffers. */
struct host_habits {
    uint64_t peak;       /* of their requested bytes, since the last trim */
    uint64_t asked;      /* by allocations under way */
    uint64_t widening;   /* of their budget */
    uint64_t history;    /* a digest of the latest sizes */
    uint64_t novelties;  /* histories in a row that had not been seen */
    struct list stack;   /* the active buffers, oldest first */
    uint64_t stack_peak; /* its greatest height since the last novelty */
    uint64_t unlocks;    /* to stay within the budget */
    struct table misses; /* by history */
    struct slab tallies;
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
    struct bins holes[HOST_SEGMENT_KINDS];
    struct slab span_slab;
    uint64_t locking[WEIR_SIZES_LARGE + 1], unlocking[WEIR_SIZES_LARGE + 1]; /* bytes, by other threads */

    struct list lanes;
    struct list pending[WEIR_SIZES_LARGE + 1]; /* small and large, oldest first */
    struct host_buffer probe;                  /* has no memory, and is fenced to see the devices drain */
    struct list for_graphs;
    uint64_t graph_releases; /* when those were last looked at */
    struct slab lane_slab, use_slab;
    uint64_t frees; /* that were left pending */

    struct host_habits habits;
    struct jemalloc jemalloc;
};

/* An allocation under way. */
struct host_request {
    uint64_t requested, size;
    weir_sizes sizes;
    enum host_segment_kind kind; /* of a new segment, and the size that suits it */
    uint64_t segment_size;
    bool repeats; /* the job has been at this point before */
    bool waited;
    struct host_buffer *buffer; /* NULL until it is placed */
};

static inline struct host_buffer *host_buffer_of(struct list *link)
{
    return CONTAINER_OF(link, struct host_buffer, link);
}

static inline uint64_t host_gauge(const struct host_pool *pool, weir_sizes sizes, weir_gauge gauge)
{
    return pool->stats.gauges[sizes][gauge].current;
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
