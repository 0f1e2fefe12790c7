/* The compute pool's state, for the files of this folder. A block's record lies in its span's room. */
#ifndef WEIR_POOLS_COMPUTE_POOL_H
#define WEIR_POOLS_COMPUTE_POOL_H

#include "pools/compute/policy.h"
#include "pools/lifecycle.h"

struct compute_pool {
    struct pool base;
    struct heap heap;
    struct plan plan;
    struct policy policy;
    weir_address last_shared; /* see sharing.h */
};

static inline struct compute_pool *compute_of(const struct pool *pool)
{
    return CONTAINER_OF(pool, struct compute_pool, base);
}

static inline struct span *block_span(const struct block *block)
{
    return block->place;
}

/* Starts a block in a span that has been taken behind a fence of stream. */
static inline struct block *start_in_span(struct compute_pool *pool, struct span *span, uint64_t requested,
                                          struct stream *stream, struct fence fence)
{
    struct block *block = span_room(span);
    weir_stats *stats = pool->base.stats;
    ASSERT(span->state == SPAN_USED);
    block_start(block, &(struct allotment){&pool->base, stats, span, span->address, span->size, requested,
                                           sizes_of(span->size), stream, fence});
    policy_note_allocation(&pool->policy, stats_current(stats, WEIR_GAUGE_LIVE_BYTES));
    return block;
}

#endif
