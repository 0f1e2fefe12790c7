/* How far the compute pool may grow before it moves pages or waits instead, and in pages of what size.
 *
 * Pages. A mapping call costs the same whatever its size, while every hole strands about a page at its ends.
 * So pages grow with the pool, which keeps a few dozen of them within about one percent of it, and never
 * exceed a quarter of the block that they are made for.
 *
 * Slack. The pool may reserve a fraction over its peak of live bytes, plus a margin. Once it has moved as
 * many bytes as that peak, which is a turn, the moves are not a passing phase: the slack widens by a little,
 * or in proportion to the square of the pages moved for each allocation in that turn, if that is more. A move
 * for the same size at the same live bytes as before shows a job with fixed shapes, which a little more slack
 * lets settle for good. So that too widens the slack once it has recurred often, and further if it still goes
 * on. */
#ifndef WEIR_POOLS_SLACK_H
#define WEIR_POOLS_SLACK_H

#include "alloc/span.h"
#include "base/options.h"

enum {
    SLACK_SITUATIONS = 64
};

struct slack {
    uint64_t peak;    /* of live bytes, since the latest trim */
    uint64_t widened; /* bytes */
    struct {
        uint64_t allocations, pages, bytes;
    } turn;
    struct situation {
        uint64_t size, live, moves;
    } situations[SLACK_SITUATIONS]; /* a direct-mapped cache */
};

static inline void slack_note_allocation(struct slack *slack, uint64_t live)
{
    slack->peak = max_u64(slack->peak, live);
    slack->turn.allocations++;
}

/* The most that the pool should reserve for a request in zone that takes live bytes to live, given an
 * allowance of bytes for memory in flight. */
uint64_t weir_slack_target(const struct slack *slack, const struct weir_options *options, enum zone zone,
                           uint64_t live, uint64_t allowance);

/* The size of new pages for a block of size bytes that takes live bytes to live, before rounding. */
uint64_t weir_slack_page_size(const struct slack *slack, const struct weir_options *options, uint64_t size,
                              uint64_t live);

/* Notes that such a block moved pages, and says whether that widened the slack. */
bool weir_slack_note_moves(struct slack *slack, const struct weir_options *options, uint64_t size,
                           uint64_t live, uint64_t pages, uint64_t bytes);

#endif
