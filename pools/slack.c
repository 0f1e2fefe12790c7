#include "pools/slack.h"

#define MARGIN (40 * MIB)

/* Lets small blocks have a small new page, rather than wait or take a large idle one. */
#define SMALL_MARGIN (8 * MIB)

/* A page is at most this part of its block, and this part of the peak plus PAGE_BASE. */
enum {
    PAGES_A_BLOCK = 4,
    PAGES_A_POOL = 2048
};
#define PAGE_BASE (8 * GIB)

/* How often a move recurs before it counts as part of a cycle, and of one that the least widening did not
 * end. */
enum {
    CYCLE_MOVES = 8,
    LONG_CYCLE_MOVES = 40
};

/* Fractions of the peak. The first two come on top of another MARGIN; the last is for one move an allocation.
 */
#define LEAST_WIDENING 0.004
#define LONG_CYCLE_WIDENING 0.014
#define WIDENING_A_MOVE 0.1

static uint64_t fraction_of(uint64_t bytes, double fraction)
{
    return (uint64_t)((double)bytes * fraction);
}

uint64_t weir_slack_target(const struct slack *slack, const struct weir_options *options, enum zone zone,
                           uint64_t live, uint64_t allowance)
{
    uint64_t peak = max_u64(slack->peak, live);
    uint64_t widened = min_u64(slack->widened, fraction_of(peak, options->max_slack));
    uint64_t spare =
        fraction_of(peak, options->slack) + MARGIN + widened + (zone == ZONE_SMALL ? SMALL_MARGIN : 0);
    return peak + max_u64(spare, allowance);
}

uint64_t weir_slack_page_size(const struct slack *slack, const struct weir_options *options, uint64_t size,
                              uint64_t live)
{
    uint64_t for_pool = (max_u64(slack->peak, live) + PAGE_BASE) / PAGES_A_POOL;
    return min_u64(min_u64(size / PAGES_A_BLOCK, for_pool), options->max_page);
}

static uint64_t widening(const struct slack *slack, double fraction)
{
    return fraction_of(slack->peak, fraction) + MARGIN;
}

static uint64_t widening_for_turn(struct slack *slack, uint64_t pages, uint64_t bytes)
{
    slack->turn.pages += pages;
    slack->turn.bytes += bytes;
    if (slack->turn.bytes < slack->peak)
        return 0;
    double rate = (double)slack->turn.pages / (double)(slack->turn.allocations + 1);
    slack->turn.allocations = slack->turn.pages = slack->turn.bytes = 0;
    return max_u64(widening(slack, LEAST_WIDENING), fraction_of(slack->peak, rate * rate * WIDENING_A_MOVE));
}

static uint64_t widening_for_cycle(struct slack *slack, uint64_t size, uint64_t live)
{
    struct situation *seen = &slack->situations[mix_bits(size + mix_bits(live)) % SLACK_SITUATIONS];
    if (seen->size != size || seen->live != live)
        *seen = (struct situation){size, live, 0};
    if (++seen->moves < CYCLE_MOVES)
        return 0;
    return widening(slack, seen->moves < LONG_CYCLE_MOVES ? LEAST_WIDENING : LONG_CYCLE_WIDENING);
}

bool weir_slack_note_moves(struct slack *slack, const struct weir_options *options, uint64_t size,
                           uint64_t live, uint64_t pages, uint64_t bytes)
{
    uint64_t wanted = max_u64(widening_for_turn(slack, pages, bytes), widening_for_cycle(slack, size, live));
    wanted = min_u64(wanted, fraction_of(slack->peak, options->max_slack));
    if (wanted <= slack->widened)
        return false;
    slack->widened = wanted;
    return true;
}
