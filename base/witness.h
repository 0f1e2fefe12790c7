/* Which of the pools' locks a thread holds, for assertions. It holds at most one of each rank, and takes them
 * in rising order. Without WEIR_ASSERTS nothing is kept. */
#ifndef WEIR_BASE_WITNESS_H
#define WEIR_BASE_WITNESS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/assert.h"

enum lock_rank {
    RANK_HOST_POOL,
    RANK_DEVICE,
    LOCK_RANKS
};

extern _Thread_local const void *weir_locks_held[LOCK_RANKS];

static inline bool witness_holds(enum lock_rank rank, const void *lock)
{
    return weir_locks_held[rank] == lock;
}

/* Comes before a wait for a lock. A mere try cannot deadlock. */
static inline void witness_check_order(enum lock_rank rank)
{
    for (; rank < LOCK_RANKS; rank++)
        ASSERT(witness_holds(rank, NULL));
}

static inline void witness_take(enum lock_rank rank, const void *lock)
{
    if (WEIR_ASSERTS)
        weir_locks_held[rank] = lock;
}

static inline void witness_leave(enum lock_rank rank, const void *lock)
{
    ASSERT(witness_holds(rank, lock));
    witness_take(rank, NULL);
}

/* For the layers below the pools, which do not know their device. */
#define ASSERT_SOME_DEVICE_LOCKED() ASSERT(!witness_holds(RANK_DEVICE, NULL))

#endif
