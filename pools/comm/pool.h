/* A communication pool. Where a block goes is decided in segments.h, from the sequence of calls alone; what
 * depends on timing, such as whether the stream must wait for that memory, is settled afterwards.
 *
 *   ledger.h         the digest and the recent placements, which ranks compare
 *   comm_memory.h    segments and windows, coming and going
 *   consolidation.h  replacing idle segments with one, whose size dry_run.h tries out
 *   communicators.h  attaching, detaching and waiting for communicators */
#ifndef WEIR_POOLS_COMM_POOL_H
#define WEIR_POOLS_COMM_POOL_H

#include <weir/comm.h>

#include "pools/comm/dry_run.h"
#include "pools/comm/ledger.h"

enum {
    COMM_POOL_LIMIT = 64
};

struct device;
struct block;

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
    uint32_t number; /* in a recording; 0 until it is told */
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

weir_status weir_comm_pool_open(struct device *device, weir_comm_kind kind, weir_comm_pool **opened);

/* Releases every segment, none of which is registered. Goes on past a failure, and returns it. */
weir_status weir_comm_pool_close(weir_comm_pool *pool);

/* Gives WEIR_ERROR_WORK_FAILED if the pool is in the error state. */
weir_status weir_comm_pool_usable(const weir_comm_pool *pool);

/* size is from 1 to BIN_SIZE_LIMIT. The caller holds a reference to stream. */
weir_status weir_comm_pool_alloc(weir_comm_pool *pool, uint64_t size, struct stream *stream,
                                 weir_address *address);

/* Takes a block that has just been freed, and gives whether it has become a free piece. */
bool weir_comm_pool_take_back(weir_comm_pool *pool, struct block *block);

/* Makes free pieces of the freed blocks that no open or captured work, send or receive blocks. */
weir_status weir_comm_pool_settle(weir_comm_pool *pool);

void weir_comm_pool_reset(weir_comm_pool *pool);

weir_status weir_comm_pool_note_party(weir_comm_pool *pool, const char *name, weir_holds_segment holds,
                                      void *context);

#endif
