/* Every decision of the compute pool to grow, to move pages or to wait, with its constants. ladder.h carries
 * them out. Nothing here changes the heap, and only the budget is asked anything.
 *
 * Pages. A mapping call costs the same whatever its size, while every hole strands about a page at its ends.
 * So pages grow with the pool, which keeps a few dozen of them within about one percent of it, and the last
 * ends where its block does, so that a survivor pins nothing of its neighbours. They are larger where an
 * allowance leaves room for that anyway. A large pool that has hardly freed anything is loading weights or
 * caches, which leave no holes, and takes the largest.
 *
 * Slack. The pool may reserve a fraction over its peak of live bytes, plus a margin. It widens only where
 * that is likely to end the moves:
 *
 *   a storm   Once it has moved as many bytes as its peak, which is a turn, it widens in proportion to the
 *             square of the pages moved for each allocation, if that would hold a typical move.
 *   a creep   The peak rises often, and more is moved than it rises by: each block outgrows the hole that
 *             the last one left. The pool will need the memory soon in any case.
 *   a cycle   A stream that feeds others moves pages for the same size at the same live bytes as before. Its
 *             buffers need room to lie apart, and the slack widens to twice its allowance.
 *
 * Memory in flight is blocks that have been freed, and that work on another stream still uses. Streams
 * overlap as long as in_flight buffers are on their way; any more only let the host run further ahead.
 *
 * Aliases. A view (alias_cache.h) maps a whole block where a move may map only its end, and pays only if the
 * same pages are idle when the request comes again. So one is made only for a request that has missed before,
 * and not while much is in flight or other streams are busy, since timing then decides what is idle. The
 * bytes of new views are a debt, which their uses pay off. If that exceeds the pool's peak, they are all
 * dissolved until later moves have slowly paid it. */
#ifndef WEIR_POOLS_COMPUTE_POLICY_H
#define WEIR_POOLS_COMPUTE_POLICY_H

#include "alloc/plan.h"
#include "alloc/reclaimable.h"
#include "pools/device.h"

enum {
    SITUATIONS = 256
};

/* What has been learnt of the job since the latest trim. */
struct history {
    uint64_t peak;         /* of live bytes */
    uint64_t widened;      /* bytes */
    uint64_t freed_before; /* the heap's freed_bytes at that trim */
    struct pool_turn {
        uint64_t allocations, pages, bytes;
        double squares; /* of each move's bytes */
    } turn;
    struct {
        uint64_t start, latest; /* the peak when this count began, and at the latest move */
        uint64_t rises, bytes;
        bool seen; /* from then on the widening follows the peak */
    } creep;
    struct {
        uint64_t debt;
        bool refused;
    } aliases;
    bool stalled; /* a wait in place of a move has timed out, so there are no more of those */
    struct situation {
        uint64_t size, live, freed_elsewhere;
    } situations[SITUATIONS]; /* in which pages moved; a direct-mapped cache */
};

struct policy {
    struct device *device;
    const struct heap *heap;
    const struct plan *plan; /* for the request in hand */
    struct history history;
};

/* A request that no hole fits, and how it has fared. */
struct demand {
    struct stream *stream;
    uint64_t size;
    enum zone zone;
    bool awaitable; /* a hole that fits lies behind fences that are not stalled */
    bool deferred;  /* it could move pages, but had better wait */
    bool waited, waited_for_device, timed_out, card_full;
    unsigned refusals;

    /* Set by weir_policy_measure */
    uint64_t live;            /* with it */
    uint64_t allowance;       /* for memory in flight */
    uint64_t freed;           /* by the pool, since the latest trim */
    uint64_t freed_elsewhere; /* ever, on other streams than the request's */
    uint64_t room;            /* for growth within the slack */
};

static inline uint64_t held_bytes(const struct heap *heap)
{
    return stats_held_bytes(heap->stats);
}

static inline void policy_note_allocation(struct policy *policy, uint64_t live)
{
    policy->history.peak = max_u64(policy->history.peak, live);
    policy->history.turn.allocations++;
}

void weir_policy_forget(struct policy *policy);

/* Growing */

weir_status weir_policy_measure(const struct policy *policy, struct demand *demand);

/* Whether the slack has room for what the plan lacks. */
bool weir_policy_may_grow(const struct policy *policy, const struct demand *demand);

/* The size of new pages, but for the last. */
uint64_t weir_policy_page_size(const struct policy *policy, const struct demand *demand);

/* Moving */

/* The bytes of idle pages to look for, once the plan has its site. */
uint64_t weir_policy_bytes_to_move(const struct policy *policy, const struct demand *demand);
bool weir_policy_has_many_old_mappings(const struct policy *policy, const struct demand *demand);
bool weir_policy_sets_apart(const struct policy *policy, const struct demand *demand);

/* Notes that the plan moved this many pages, and says whether that widened the slack. */
bool weir_policy_note_move(struct policy *policy, const struct demand *demand, uint64_t pages);

enum alias_use {
    ALIAS_NONE,
    ALIAS_REUSE, /* a view that exists */
    ALIAS_MAKE   /* or else a new one */
};

enum alias_use weir_policy_alias_use(const struct policy *policy, const struct demand *demand);

struct alias_limits {
    size_t views;
    uint64_t bytes;
};

/* Notes that a new view of made bytes, or else one that existed, spared a move of so many. */
struct alias_limits weir_policy_note_alias(struct policy *policy, uint64_t made, uint64_t spared);

/* Waiting */

bool weir_policy_waits_before_moving(const struct policy *policy, const struct demand *demand);
bool weir_policy_waits_before_growing(const struct policy *policy, const struct demand *demand);

/* Without a context fence, nothing else releases the blocks that any stream may have used. The wait has no
 * bound, so it is made only on a full card. */
bool weir_policy_waits_for_device(const struct policy *policy, const struct demand *demand);

/* For a trim that has pages to wait for. */
uint64_t weir_policy_trim_timeout(const struct policy *policy, struct reclaimable rest);

/* Whether a fall in the bytes that a wait is for starts its timeout again. */
bool weir_policy_is_progress(const struct policy *policy, uint64_t before, uint64_t now);
void weir_policy_note_timeout(struct policy *policy, const struct demand *demand);

enum last_resort {
    RESORT_RELIEVE, /* by the pressure callbacks */
    RESORT_RETRY,
    RESORT_WAIT,
    RESORT_GIVE_UP
};

/* After growth by missing bytes has been refused, with room bytes left in the budget. */
enum last_resort weir_policy_last_resort(struct demand *demand, uint64_t missing, uint64_t room);

#endif
