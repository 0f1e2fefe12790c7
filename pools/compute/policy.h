/* How far the compute pool may grow before it moves pages or waits instead, and in pages of what size.
 *
 * Pages. A mapping call costs the same whatever its size, while every hole strands about a page at its ends.
 * So pages grow with the pool, which keeps a few dozen of them within about one percent of it, and never
 * exceed the block that they are made for. They are larger where an allowance leaves room for that anyway.
 * A large pool that has hardly freed anything is loading weights or caches, which leave no holes, and takes
 * the largest.
 *
 * Slack. The pool may reserve a fraction over its peak of live bytes, plus a margin. It widens only where
 * that is likely to end the moves:
 *
 *   a storm   Once it has moved as many bytes as its peak, which is a turn, it widens in proportion to the
 *             square of the pages moved for each allocation, if that would hold a typical move.
 *   a creep   The peak rises often, and more is moved than it rises by: each block outgrows the hole that
 *             the last one left. The pool will need the memory soon in any case.
 *   a cycle   A stream that feeds others moves pages for the same size at the same live bytes as before. Its
 *             buffers need room to lie apart, and the slack widens to twice its allowance. */
#ifndef WEIR_POOLS_COMPUTE_POLICY_H
#define WEIR_POOLS_COMPUTE_POLICY_H

#include "alloc/span.h"
#include "base/options.h"

enum {
    SLACK_SITUATIONS = 256
};

struct slack {
    uint64_t peak;    /* of live bytes, since the latest trim */
    uint64_t widened; /* bytes */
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
    } loans;      /* see loans.h */
    bool stalled; /* a wait in place of a move has timed out, so there are no more of those */
    struct situation {
        uint64_t size, live, freed_elsewhere;
    } situations[SLACK_SITUATIONS]; /* in which pages moved; a direct-mapped cache */
};

/* A request that no hole fits. */
struct demand {
    uint64_t size;
    uint64_t live;            /* with it */
    uint64_t allowance;       /* for memory in flight */
    uint64_t freed;           /* by the pool, since the latest trim */
    uint64_t freed_elsewhere; /* ever, on other streams than the request's */
};

static inline void slack_note_allocation(struct slack *slack, uint64_t live)
{
    slack->peak = max_u64(slack->peak, live);
    slack->turn.allocations++;
}

/* The most that the pool should reserve. */
uint64_t weir_slack_target(const struct slack *slack, const struct weir_options *options,
                           const struct demand *demand);

/* The size of new pages, before rounding. */
uint64_t weir_slack_page_size(const struct slack *slack, const struct weir_options *options,
                              const struct demand *demand);

/* Whether pages have moved for the same size at the same live bytes, and other streams, whose timing changes
 * the layout, have since freed less than that size. */
bool weir_slack_repeats(const struct slack *slack, const struct demand *demand);

/* Notes that pages moved, and says whether that widened the slack. */
bool weir_slack_note_move(struct slack *slack, const struct weir_options *options,
                          const struct demand *demand, uint64_t pages, uint64_t bytes);

#endif
