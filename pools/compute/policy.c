#include "pools/compute/policy.h"

#include "alloc/holes.h"
#include "pools/budget.h"
#include "pools/pressure.h"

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

/* The driver may refuse memory that it says it has. Close to full that is to be expected; otherwise, or for a
 * mere move, no wait would help, and it is asked only a few times. */
#define NEARLY_FULL (256 * MIB)
enum {
    MOST_REFUSALS = 4
};

/* Sparing the pool this much growth is worth a wait, even if it must still grow. */
#define WORTH_A_WAIT (32 * MIB)

/* A block of this many pages is dear to move, and is set apart from the others. */
enum {
    MANY_PAGES = 192
};

/* What optional growth leaves free, for kernels and library handles that load late. */
#define HEADROOM (128 * MIB)

/* Old mappings that only a trim or a refusal would end. With more, the pool grows instead of moving pages. */
enum {
    MOST_OLD_MAPPINGS = 4096
};

/* With less than this free, memory that only a wait for the device brings back would starve other libraries.
 */
#define ROOM_FOR_OTHERS GIB

/* PyTorch's allocator keeps smaller blocks together in segments of this size. */
#define SHARED_SEGMENT (20 * MIB)
#define FEW_HOLES (64 * MIB)

/* How many held blocks that are of no help are looked at. */
enum {
    SURPLUS_SEARCH = 64
};

enum {
    MOST_VIEWS = 128,
    MOST_PEAKS = 2, /* of addresses, in all views */
    MOVES_A_REPAYMENT = 16,
    CALM_PARTS = 4 /* a view is made only while at most this part of its size is in flight */
};

static uint64_t fraction_of(uint64_t bytes, double fraction)
{
    return (uint64_t)((double)bytes * fraction);
}

static uint64_t creep_widening(uint64_t peak)
{
    return fraction_of(peak, CREEP_WIDENING) + MARGIN;
}

/* The most that the pool should reserve. */
static uint64_t target(const struct history *history, const struct weir_options *options,
                       const struct demand *demand)
{
    uint64_t peak = max_u64(history->peak, demand->live);
    uint64_t widened = max_u64(history->widened, history->creep.seen ? creep_widening(peak) : 0);
    widened = min_u64(widened, fraction_of(peak, options->max_slack));
    uint64_t spare =
        fraction_of(peak, options->slack) + MARGIN + widened + (is_small(demand->size) ? SMALL_MARGIN : 0);
    return peak + max_u64(spare, demand->allowance);
}

static uint64_t wanted_page_size(const struct history *history, const struct weir_options *options,
                                 const struct demand *demand)
{
    if (demand->live >= LOADING_BYTES && demand->freed <= demand->live / LOADING_PARTS &&
        !is_small(demand->size))
        return options->max_page;
    uint64_t for_pool = (max_u64(history->peak, demand->live) + PAGE_BASE) / PAGES_A_POOL;
    uint64_t page = max_u64(for_pool, demand->allowance / PAGES_AN_ALLOWANCE);
    return min_u64(page, options->max_page);
}

static uint64_t widening_for_storm(struct history *history, uint64_t pages, uint64_t bytes)
{
    struct pool_turn *turn = &history->turn;
    turn->pages += pages;
    turn->bytes += bytes;
    turn->squares += (double)bytes * (double)bytes;
    if (turn->bytes < history->peak)
        return 0;
    double rate = (double)turn->pages / (double)(turn->allocations + 1);
    double typical_move = turn->squares / (double)turn->bytes;
    uint64_t wanted = fraction_of(history->peak, rate * rate * WIDENING_A_MOVE);
    *turn = (struct pool_turn){0};
    return (double)wanted >= typical_move ? wanted : 0;
}

static uint64_t widening_for_creep(struct history *history, uint64_t bytes)
{
    if (!history->creep.start)
        history->creep.start = history->peak;
    history->creep.rises += history->peak > history->creep.latest;
    history->creep.latest = history->peak;
    history->creep.bytes += bytes;
    if (history->creep.rises < CREEP_RISES)
        return 0;
    history->creep.seen |= history->creep.bytes > history->peak - history->creep.start;
    history->creep.start = history->peak;
    history->creep.rises = history->creep.bytes = 0;
    return history->creep.seen ? creep_widening(history->peak) : 0;
}

static size_t place_of(const struct demand *demand)
{
    return mix_bits(demand->size + mix_bits(demand->live)) % SITUATIONS;
}

static bool has_seen(const struct history *history, const struct demand *demand)
{
    const struct situation *seen = &history->situations[place_of(demand)];
    return seen->size == demand->size && seen->live == demand->live;
}

/* Whether pages have moved for the same size at the same live bytes, and other streams, whose timing changes
 * the layout, have since freed less than that size. */
static bool repeats(const struct history *history, const struct demand *demand)
{
    return has_seen(history, demand) &&
           demand->freed_elsewhere - history->situations[place_of(demand)].freed_elsewhere < demand->size;
}

static uint64_t widening_for_cycle(struct history *history, const struct demand *demand)
{
    bool again = has_seen(history, demand);
    history->situations[place_of(demand)] =
        (struct situation){demand->size, demand->live, demand->freed_elsewhere};
    return again ? 2 * demand->allowance : 0;
}

static uint64_t unused_bytes(const weir_stats *stats)
{
    return stats_current(stats, WEIR_GAUGE_RESERVED_BYTES) - stats_current(stats, WEIR_GAUGE_LIVE_BYTES) -
           stats_current(stats, WEIR_GAUGE_GRAPH_BYTES);
}

/* A stream that feeds others loses its overlap with them if it waits for the buffers that it has just sent.
 * That is so only while the pool has little else to wait for. */
static uint64_t in_flight_allowance(const struct policy *policy, const struct stream *stream, uint64_t size)
{
    uint64_t buffers = policy->device->options.in_flight, buffer = min_u64(size, stream->sent_size);
    if (size > 2 * buffer || unused_bytes(policy->heap->stats) > (2 * buffers + 1) * buffer)
        return 0;
    uint64_t in_flight = held_bytes(policy->heap) + weir_holes_foreign_bytes(policy->heap, stream);
    return min_u64(buffers * buffer, in_flight);
}

/* Whether a buffer of about size bytes or more can be waited for, with enough newer ones left for overlap. */
static bool has_surplus_in_flight(const struct device *device, uint64_t size)
{
    const struct list *held = &device->uses.held;
    uint64_t needed = max_u64(device->options.in_flight, 1), newer = 0, searched = 0;
    for (struct list *link = held->prev; link != held && searched++ < SURPLUS_SEARCH; link = link->prev) {
        const struct buffer *buffer = buffer_of(link);
        if (buffer->bound || 2 * buffer->size < size)
            continue;
        if (newer++ >= needed && weir_buffer_awaitable(&device->uses, buffer))
            return true;
    }
    return false;
}

void weir_policy_forget(struct policy *policy)
{
    policy->history = (struct history){.peak = stats_current(policy->heap->stats, WEIR_GAUGE_LIVE_BYTES),
                                       .freed_before = policy->heap->freed_bytes};
}

weir_status weir_policy_measure(const struct policy *policy, struct demand *demand)
{
    const struct heap *heap = policy->heap;
    demand->live = stats_current(heap->stats, WEIR_GAUGE_LIVE_BYTES) + demand->size;
    demand->allowance = in_flight_allowance(policy, demand->stream, demand->size);
    demand->freed = heap->freed_bytes - policy->history.freed_before;
    demand->freed_elsewhere = heap->freed_bytes - demand->stream->free_list->freed_bytes;
    /* What is kept for uses after a free would otherwise eat the slack, and pages would move instead. */
    uint64_t kept =
        stats_current(heap->stats, WEIR_GAUGE_GRAPH_BYTES) + demand->stream->free_list->quarantined_bytes;
    uint64_t room = excess(target(&policy->history, &policy->device->options, demand) + kept,
                           stats_current(heap->stats, WEIR_GAUGE_RESERVED_BYTES));
    demand->room = round_down(room, heap->granule);
    if (demand->room) {
        WEIR_TRY(weir_budget_estimate(policy->device, HEADROOM, &room));
        demand->room = min_u64(demand->room, room);
    }
    return WEIR_OK;
}

bool weir_policy_may_grow(const struct policy *policy, const struct demand *demand)
{
    return missing_bytes(policy->plan) <= demand->room;
}

uint64_t weir_policy_page_size(const struct policy *policy, const struct demand *demand)
{
    uint64_t wanted = wanted_page_size(&policy->history, &policy->device->options, demand);
    uint64_t granule = policy->heap->granule;
    return max_u64(round_down(wanted + granule / 2, granule), granule);
}

bool weir_policy_has_many_old_mappings(const struct policy *policy, const struct demand *demand)
{
    const struct heap *heap = policy->heap;
    return stream_keeps_its_frees(heap->streams, demand->stream) &&
           (heap->stale_count > MOST_OLD_MAPPINGS || heap->stale_bytes > heap->arena_bytes / 2);
}

uint64_t weir_policy_bytes_to_move(const struct policy *policy, const struct demand *demand)
{
    uint64_t shortfall = policy->plan->site.shortfall;
    bool grows = shortfall <= demand->room ||
                 (!demand->card_full && weir_policy_has_many_old_mappings(policy, demand));
    return grows ? 0 : shortfall;
}

bool weir_policy_sets_apart(const struct policy *policy, const struct demand *demand)
{
    return demand->size >= MANY_PAGES * weir_policy_page_size(policy, demand);
}

bool weir_policy_note_move(struct policy *policy, const struct demand *demand, uint64_t pages)
{
    struct history *history = &policy->history;
    uint64_t bytes = policy->plan->idle_bytes;
    history->aliases.debt = excess(history->aliases.debt, bytes / MOVES_A_REPAYMENT);
    history->aliases.refused = history->aliases.refused && history->aliases.debt;
    uint64_t wanted = max_u64(widening_for_storm(history, pages, bytes), widening_for_creep(history, bytes));
    wanted = max_u64(wanted, widening_for_cycle(history, demand));
    wanted = min_u64(wanted, fraction_of(history->peak, policy->device->options.max_slack));
    if (wanted <= history->widened)
        return false;
    history->widened = wanted;
    return true;
}

enum alias_use weir_policy_alias_use(const struct policy *policy, const struct demand *demand)
{
    if (!policy->plan->count || demand->zone != ZONE_LARGE || !weir_policy_may_grow(policy, demand) ||
        policy->history.aliases.refused)
        return ALIAS_NONE;
    bool calm = !demand->waited && held_bytes(policy->heap) <= demand->size / CALM_PARTS;
    if (calm && !policy->heap->guarded && repeats(&policy->history, demand))
        return ALIAS_MAKE;
    return list_empty(&policy->heap->views) ? ALIAS_NONE : ALIAS_REUSE;
}

struct alias_limits weir_policy_note_alias(struct policy *policy, uint64_t made, uint64_t spared)
{
    struct history *history = &policy->history;
    history->aliases.debt = made ? history->aliases.debt + made : excess(history->aliases.debt, spared);
    history->aliases.refused = history->aliases.debt > history->peak;
    return (struct alias_limits){history->aliases.refused ? 0 : MOST_VIEWS, MOST_PEAKS * history->peak};
}

static bool may_wait(const struct policy *policy, const struct demand *demand)
{
    return policy->device->options.wait_timeout && !demand->timed_out && !demand->card_full;
}

/* A move would take the host's time only to let it run further ahead. */
bool weir_policy_waits_before_moving(const struct policy *policy, const struct demand *demand)
{
    return policy->plan->count && demand->zone == ZONE_LARGE && may_wait(policy, demand) &&
           !policy->history.stalled && has_surplus_in_flight(policy->device, demand->size);
}

static bool waiting_may_help(const struct policy *policy, const struct demand *demand)
{
    const struct uses *uses = &policy->device->uses;
    uint64_t lacking = min_u64(excess(missing_bytes(policy->plan), demand->room), WORTH_A_WAIT);
    lacking = min_u64(excess(lacking, policy->plan->pending_bytes), demand->size);
    size_t in_vain = 0;
    for (struct list *link = uses->held.next; link != &uses->held && lacking && in_vain < SURPLUS_SEARCH;
         link = link->next) {
        bool helps = !buffer_of(link)->bound && weir_buffer_awaitable(uses, buffer_of(link));
        lacking = excess(lacking, helps ? buffer_of(link)->size : 0);
        in_vain += !helps;
    }
    return demand->awaitable || !lacking;
}

bool weir_policy_waits_before_growing(const struct policy *policy, const struct demand *demand)
{
    return may_wait(policy, demand) && missing_bytes(policy->plan) && waiting_may_help(policy, demand);
}

bool weir_policy_waits_for_device(const struct policy *policy, const struct demand *demand)
{
    const struct device *device = policy->device;
    uint64_t reserved = device_total(device, WEIR_GAUGE_RESERVED_BYTES) + missing_bytes(policy->plan);
    return reserved + ROOM_FOR_OTHERS > device->ceiling && weir_device_wait_is_due(device) &&
           !demand->waited_for_device && may_wait(policy, demand) &&
           timeline_needs_mark(&device->streams.everything);
}

/* A wait over all streams may be for one that waits for this thread. PyTorch's allocator makes none for small
 * holes between live blocks, since it cannot release them. */
uint64_t weir_policy_trim_timeout(const struct policy *policy, struct reclaimable rest)
{
    const struct timeline *all = &policy->device->streams.everything;
    bool avoidable = all->wanted > all->passed && rest.largest_hole < SHARED_SEGMENT &&
                     rest.page_bytes <= FEW_HOLES &&
                     stats_current(policy->heap->stats, WEIR_GAUGE_ACTIVE_BYTES) > held_bytes(policy->heap);
    return avoidable ? policy->device->options.wait_timeout : NO_TIMEOUT;
}

/* A large block may need many fences, and the timeout is for each. Only a new low counts, so a wait ends; and
 * only one that is lower by the smallest page, or a trickle of tiny blocks would prolong it in vain. */
bool weir_policy_is_progress(const struct policy *policy, uint64_t before, uint64_t now)
{
    return now + policy->heap->granule <= before;
}

void weir_policy_note_timeout(struct policy *policy, const struct demand *demand)
{
    policy->history.stalled |= demand->deferred;
}

enum last_resort weir_policy_last_resort(struct demand *demand, uint64_t missing, uint64_t room)
{
    if (!demand->card_full)
        return RESORT_RELIEVE;
    if (missing && missing + NEARLY_FULL > room)
        return RESORT_WAIT;
    return ++demand->refusals < MOST_REFUSALS ? RESORT_RETRY : RESORT_GIVE_UP;
}
