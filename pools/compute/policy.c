#include "pools/compute/policy.h"

#define MARGIN (40 * MIB)

/* Lets small blocks have a small new page, rather than wait or take a large idle one. */
#define SMALL_MARGIN (8 * MIB)

/* A page is this part of the peak plus PAGE_BASE, or this part of the allowance. */
enum {
    PAGES_A_POOL = 3072,
    PAGES_AN_ALLOWANCE = 32
};
#define PAGE_BASE (16 * GIB)

/* A pool is loading if it has this much live, and has freed at most this part of it. */
#define LOADING_BYTES (4 * GIB)
enum {
    LOADING_PARTS = 64
};

/* A creep is judged over this many rises of the peak. */
enum {
    CREEP_RISES = 16
};

/* Fractions of the peak. The first comes on top of another MARGIN; the second is for one move an allocation.
 */
#define CREEP_WIDENING 0.015
#define WIDENING_A_MOVE 0.1

static uint64_t fraction_of(uint64_t bytes, double fraction)
{
    return (uint64_t)((double)bytes * fraction);
}

static uint64_t creep_widening(uint64_t peak)
{
    return fraction_of(peak, CREEP_WIDENING) + MARGIN;
}

uint64_t weir_slack_target(const struct slack *slack, const struct weir_options *options,
                           const struct demand *demand)
{
    uint64_t peak = max_u64(slack->peak, demand->live);
    uint64_t widened = max_u64(slack->widened, slack->creep.seen ? creep_widening(peak) : 0);
    widened = min_u64(widened, fraction_of(peak, options->max_slack));
    uint64_t spare =
        fraction_of(peak, options->slack) + MARGIN + widened + (is_small(demand->size) ? SMALL_MARGIN : 0);
    return peak + max_u64(spare, demand->allowance);
}

uint64_t weir_slack_page_size(const struct slack *slack, const struct weir_options *options,
                              const struct demand *demand)
{
    if (demand->live >= LOADING_BYTES && demand->freed <= demand->live / LOADING_PARTS &&
        !is_small(demand->size))
        return options->max_page;
    uint64_t for_pool = (max_u64(slack->peak, demand->live) + PAGE_BASE) / PAGES_A_POOL;
    uint64_t page = max_u64(for_pool, demand->allowance / PAGES_AN_ALLOWANCE);
    return min_u64(min_u64(page, demand->size), options->max_page);
}

static uint64_t widening_for_storm(struct slack *slack, uint64_t pages, uint64_t bytes)
{
    struct pool_turn *turn = &slack->turn;
    turn->pages += pages;
    turn->bytes += bytes;
    turn->squares += (double)bytes * (double)bytes;
    if (turn->bytes < slack->peak)
        return 0;
    double rate = (double)turn->pages / (double)(turn->allocations + 1);
    double typical_move = turn->squares / (double)turn->bytes;
    uint64_t wanted = fraction_of(slack->peak, rate * rate * WIDENING_A_MOVE);
    *turn = (struct pool_turn){0};
    return (double)wanted >= typical_move ? wanted : 0;
}

static uint64_t widening_for_creep(struct slack *slack, uint64_t bytes)
{
    if (!slack->creep.start)
        slack->creep.start = slack->peak;
    slack->creep.rises += slack->peak > slack->creep.latest;
    slack->creep.latest = slack->peak;
    slack->creep.bytes += bytes;
    if (slack->creep.rises < CREEP_RISES)
        return 0;
    slack->creep.seen |= slack->creep.bytes > slack->peak - slack->creep.start;
    slack->creep.start = slack->peak;
    slack->creep.rises = slack->creep.bytes = 0;
    return slack->creep.seen ? creep_widening(slack->peak) : 0;
}

static size_t place_of(const struct demand *demand)
{
    return mix_bits(demand->size + mix_bits(demand->live)) % SLACK_SITUATIONS;
}

static bool has_seen(const struct slack *slack, const struct demand *demand)
{
    const struct situation *seen = &slack->situations[place_of(demand)];
    return seen->size == demand->size && seen->live == demand->live;
}

bool weir_slack_repeats(const struct slack *slack, const struct demand *demand)
{
    return has_seen(slack, demand) &&
           demand->freed_elsewhere - slack->situations[place_of(demand)].freed_elsewhere < demand->size;
}

static uint64_t widening_for_cycle(struct slack *slack, const struct demand *demand)
{
    bool again = has_seen(slack, demand);
    slack->situations[place_of(demand)] =
        (struct situation){demand->size, demand->live, demand->freed_elsewhere};
    return again ? 2 * demand->allowance : 0;
}

bool weir_slack_note_move(struct slack *slack, const struct weir_options *options,
                          const struct demand *demand, uint64_t pages, uint64_t bytes)
{
    uint64_t wanted = max_u64(widening_for_storm(slack, pages, bytes), widening_for_creep(slack, bytes));
    wanted = max_u64(wanted, widening_for_cycle(slack, demand));
    wanted = min_u64(wanted, fraction_of(slack->peak, options->max_slack));
    if (wanted <= slack->widened)
        return false;
    slack->widened = wanted;
    return true;
}
