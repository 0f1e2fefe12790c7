/* One communication pool: its state, its opening and closing, and its freed blocks. */
#ifndef WEIR_POOLS_COMM_POOL_H
#define WEIR_POOLS_COMM_POOL_H

#include <weir/comm.h>

#include "pools/block.h"
#include "pools/comm/dry_run.h"
#include "pools/comm/ledger.h"

enum {
    COMM_POOL_LIMIT = 64
};

/* All of a device's. */
struct comm_pools {
    struct pool base;
    struct list all; /* the default one first */
    struct registry registry;
    struct slab blocks;
};

/* Registers a pool's segments from outside Weir. Only the live view reads it. */
struct party {
    struct list link;
    weir_holds_segment holds;
    void *context;
    char name[WEIR_PARTY_NAME_SIZE];
};

struct consolidation {
    uint64_t peak, size; /* that it makes room for, and of its segment */
    bool unfinished;     /* it failed on this rank, which is out of step with the others */
    bool planned, outdated;
    uint64_t frees, kept; /* the pool's when it began, and the bytes of the segments that stay */
};

struct weir_comm_pool {
    struct list link;
    weir_allocator *allocator;
    struct device *device;
    uint64_t bit;    /* in masks of pools; the default one has the lowest */
    uint32_t number; /* in a recording; 0 until it is defined there */
    weir_comm_kind kind;
    weir_stats stats;
    struct segments segments;
    struct ledger ledger;
    struct call_log call_log;
    struct list freed; /* blocks that have yet to become free pieces */
    struct list parties;
    uint64_t allocations, frees;
    uint64_t peak;                      /* of active bytes; the gauge's can be reset by one rank alone */
    struct consolidation consolidation; /* the latest */
    bool reshaping;                     /* a call that reserves or releases segments has let the lock go */
};

#define DEFAULT_POOL_BIT ((uint64_t)1)

/* The most that a pool with this peak aims to reserve. */
static inline uint64_t comm_bound(uint64_t peak)
{
    return peak + peak / 20 + 32 * MIB;
}

static inline void comm_pool_forget_past(weir_comm_pool *pool)
{
    pool->peak = 0;
    pool->call_log.first = pool->call_log.end;
    pool->consolidation.peak = 0;
    pool->consolidation.outdated = true;
}

static inline weir_comm_pool *comm_pool_of(struct list *link)
{
    return CONTAINER_OF(link, weir_comm_pool, link);
}

static inline struct party *party_of(struct list *link)
{
    return CONTAINER_OF(link, struct party, link);
}

static inline struct comm_pools *comm_pools_of(const struct device *device)
{
    return CONTAINER_OF(device->pools[WEIR_POOL_COMM], struct comm_pools, base);
}

static inline struct registry *registry_of(const struct device *device)
{
    return &comm_pools_of(device)->registry;
}

/* NULL for a block of another kind of pool. */
static inline struct piece *block_piece(const struct block *block)
{
    return block->buffer.pool ? block->place : NULL;
}

static inline weir_extent comm_extent(const struct segment *segment)
{
    weir_extent like = {.device = segment->pool->device->ordinal,
                        .pool = WEIR_POOL_COMM,
                        .owner = segment->pool,
                        .small = segment->made_for == CLASS_SMALL};
    return extent_at(like, segment->region.address, segment->region.size);
}

/* Its number in the trace, where it is defined first if need be: the default pool stays out until it is used.
 */
uint32_t weir_comm_pool_number(weir_comm_pool *pool);

weir_status weir_comm_pool_open(struct device *device, weir_comm_kind kind, weir_comm_pool **opened);

/* Releases every segment, none of which is registered. Goes on past a failure, and returns it. */
weir_status weir_comm_pool_close(weir_comm_pool *pool);

/* Gives WEIR_ERROR_WORK_FAILED if the pool is in the error state. */
weir_status weir_comm_pool_usable(const weir_comm_pool *pool);

/* Takes a block that has just been freed, and gives whether it has become a free piece. */
bool weir_comm_pool_take_back(struct block *block);

/* Makes free pieces of the freed blocks that no open or captured work, send or receive blocks. */
weir_status weir_comm_pool_settle(weir_comm_pool *pool);

void weir_comm_pool_reset(weir_comm_pool *pool);

weir_status weir_comm_pool_note_party(weir_comm_pool *pool, const char *name, weir_holds_segment holds,
                                      void *context);

#endif
