/* The pinned host pool, which all of an allocator's devices share.
 *
 * Buffers lie in segments, each one call to the driver (host_segments.h). A freed buffer is pending until its
 * fences pass (host_fences.h). A small one then goes to a cache of its size class, from which the next
 * allocation takes it in constant time; a large one goes back to its segment (host_large.h).
 *
 * One lock guards the pool. It is taken after the allocator's and before a device's, and is let go around
 * every wait and every call that locks or unlocks memory. Every function in pools/host* is called with it
 * held, unless it says otherwise. */
#ifndef WEIR_POOLS_HOST_HOST_H
#define WEIR_POOLS_HOST_HOST_H

#include <weir/host.h>

#include "alloc/bins.h"
#include "pools/device.h"
#include "pools/host/jemalloc.h"

enum {
    HOST_SIZE_CLASSES = 53 /* four for each doubling, as in jemalloc, up to WEIR_HOST_LARGE */
};

enum host_state {
    HOST_LIVE,
    HOST_PENDING,
    HOST_CACHED
};

enum host_segment_kind {
    HOST_FOR_SMALL,
    HOST_FOR_ONE,     /* large buffer, which nearly fills it */
    HOST_FOR_SEVERAL, /* large buffers */
    HOST_SEGMENT_KINDS
};

struct host_buffer {
    struct list link; /* in the pending buffers or a cache */
    struct list uses;
    char *pointer;
    uint64_t size, requested;
    enum host_state state;
    weir_sizes sizes;
    uint64_t serial; /* of its free, if it is pending */
    struct host_segment *segment;
    struct list in_segment;
    struct span *span;    /* NULL in a jemalloc arena */
    struct list in_stack; /* of a large one; see host_large.h */
    uint64_t stack_top;
};

struct host_settings {
    uint64_t limit, wait_timeout, in_flight;
    double slack;
    bool context_fence;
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

/* Who may touch a buffer after its free, besides its recorded streams. */
struct host_users {
    struct device *device; /* of stream; NULL if no stream is named */
    weir_stream stream;
    bool unknown;
};

static inline struct host_buffer *host_buffer_of(struct list *link)
{
    return CONTAINER_OF(link, struct host_buffer, link);
}

static inline uint64_t host_gauge(const struct host_pool *pool, weir_sizes sizes, weir_gauge gauge)
{
    return pool->stats.gauges[sizes][gauge].current;
}

static inline void host_lock(struct host_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
}

/* Passes status through. */
static inline weir_status host_leave(struct host_pool *pool, weir_status status)
{
    pthread_mutex_unlock(&pool->lock);
    return status;
}

/* These three are called without the lock. Closing goes on past a failure, and returns it. */
weir_status weir_host_pool_open(weir_driver *driver, struct device *_Atomic *devices, int device_count,
                                const struct weir_options *options, struct host_pool **opened);
weir_status weir_host_pool_close(struct host_pool *pool);
void weir_host_pool_configure(struct host_pool *pool, const struct weir_options *options);

/* size is not 0, and some device has started. */
weir_status weir_host_pool_alloc(struct host_pool *pool, uint64_t size, void **pointer);
weir_status weir_host_pool_free(struct host_pool *pool, struct host_buffer *buffer,
                                const struct host_users *users);
weir_status weir_host_pool_trim(struct host_pool *pool, bool wait);

/* Takes back a freed buffer that nothing can touch any more. */
void weir_host_pool_recycle(struct host_pool *pool, struct host_buffer *buffer);

/* Gives the cached buffers back to their segments. */
void weir_host_empty_caches(struct host_pool *pool);

/* Places a planned request in a new segment, unless it has a place. */
weir_status weir_host_grow(struct host_pool *pool, struct host_request *request);

/* The live buffer that holds address, or NULL. */
struct host_buffer *weir_host_pool_find(const struct host_pool *pool, const void *address);

/* Words why pointer is not the start of a live buffer, and returns WEIR_ERROR_INVALID_POINTER. pool may be
 * NULL. */
weir_status weir_host_pool_explain(const struct host_pool *pool, const void *pointer);

/* Counts a failed allocation, and words where every locked byte is. cause may be weir_last_error(). */
weir_status weir_host_pool_exhausted(struct host_pool *pool, uint64_t size, const char *cause);

weir_status weir_host_pool_check(const struct host_pool *pool);

#endif
