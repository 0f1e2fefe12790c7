#include "pools/compute/policy.h"

/* bench/rules.py turns a rule off by changing its row. */
static const struct {
    uint64_t margin, small_margin, late_headroom, headroom;
    uint64_t page_base, pages_a_pool, few_blocks, pages_a_card, loading, loading_parts, loading_page,
        pages_apart;
    uint64_t move_cost, miss_cost, free_moves, free_turns, few_moves, views, storm_pages_a_pool, plenty;
    uint64_t creep_moves, near_peak, creep_slack;
    uint64_t least_buffer, lead_step, lead_waits;
    uint64_t old_mappings, nearly_full, refusals;
} rules = {
    /* Room */
    .margin = 36 * MIB,         /* on top of the slack */
    .small_margin = 8 * MIB,    /* and of that, so that a small block need not take a large page */
    .late_headroom = 128 * MIB, /* what the slack leaves of the card, for kernels that load late */
    .headroom = GIB,            /* with more than this free, the card has room */

    /* Pages */
    .page_base = 16 * GIB,    /* a page is the peak plus this, */
    .pages_a_pool = 3072,     /* divided by this; */
    .few_blocks = 4,          /* or the peak over the square of the most large blocks, or of this many, */
    .pages_a_card = 64,       /* while a page for each takes at most this part of the free memory */
    .loading = 4 * GIB,       /* a pool with this much live, */
    .loading_parts = 64,      /* that has freed at most this part of it, holds weights or caches, */
    .loading_page = 32 * MIB, /* and takes these pages */
    .pages_apart = 192,       /* a block of this many pages is set apart */

    /* Storms */
    .move_cost = 256, /* allocations that pay for a moved page, which keeps moves near 0.3% of the time */
    .miss_cost = 8,   /* pages, that a move costs besides its own */
    .free_moves = 32, /* pages that may be owed, */
    .free_turns = 2,  /* and this many times the pool's own, unless streams trade memory */
    .few_moves = 8,   /* but at most the square of the most blocks, over this: few blocks make short steps */
    .views = 1,       /* whether a move that recurs is made in a view */
    .storm_pages_a_pool = 32, /* growth in place of a move comes in pages of this part of the peak, */
    .plenty = 3,              /* if the card could take this many times the peak more */
    .creep_moves = 16,        /* so many moves in a row, within */
    .near_peak = 8,           /* this part of the peak, widen the slack, */
    .creep_slack = 72,        /* by this part of it, if they moved more than it rose */

    /* Back-pressure */
    .least_buffer = 32 * MIB, /* smaller blocks count by their bytes */
    .lead_step = 4,           /* the extra buffers grow by this factor if a consumer runs dry, */
    .lead_waits = 1024,       /* and shrink by it after this many waits in which none did */

    /* Last resorts */
    .old_mappings =
        4096, /* with more that only a wait for the device ends, the pool grows instead of moving */
    .nearly_full = 256 * MIB, /* with less to spare, a refusal by the driver is worth a wait; */
    .refusals = 4,            /* otherwise it is asked this many times */
};

static uint64_t fraction_of(uint64_t bytes, double fraction)
{
    return (uint64_t)((double)bytes * fraction);
}

/* What the pool can add, and still leave a headroom on the card. */
static uint64_t spare(const struct situation *at, uint64_t headroom)
{
    return round_down(min_u64(excess(at->room.on_card, headroom), at->room.under_limit), at->granule);
}

static struct history updated_history(const struct situation *at)
{
    struct history history = at->history;
    history.peak = max_u64(history.peak, at->live);
    history.most_blocks = max_u64(history.most_blocks, at->blocks);
    history.most_large = max_u64(history.most_large, at->large_blocks);
    history.debt = excess(history.debt, at->allocations - history.allocations);
    if (at->live < history.peak - history.peak / rules.near_peak)
        history.creep = (struct creep){0};
    history.allocations = at->allocations;
    return history;
}

/* A consumer ran dry if the work that was left after the latest wait has ended, and was well overdue. A
 * program that only waits for that work comes back on time, and would gain nothing by a longer lead. */
static struct lead updated_lead(const struct situation *at)
{
    struct lead lead = at->lead;
    uint64_t left = (lead.wait.buffers + 2) * lead.wait.ns;
    if (!lead.wait.buffers)
        return lead;
    if (lead.wait.timed_out || (at->flight.count <= 1 && at->now - lead.wait.end > left + left / 4))
        return (struct lead){.extra = min_u64(max_u64(lead.extra * rules.lead_step, 1), UINT16_MAX)};
    if (lead.waits + 1 == rules.lead_waits)
        return (struct lead){.extra = lead.extra / rules.lead_step};
    return (struct lead){.extra = lead.extra, .waits = lead.waits + 1};
}

/* A mapping call costs the same whatever its size, and every hole strands about a page. Larger pages than the
 * pool's size allows are for when holes are few, or memory is plentiful. */
static uint64_t page_size(const struct situation *at, const struct weir_options *options,
                          const struct history *history, bool storm)
{
    uint64_t peak = history->peak, blocks = max_u64(history->most_large, rules.few_blocks), large = 0;
    if (!is_small(at->size))
        large = min_u64(peak / blocks, spare(at, 0) / rules.pages_a_card) / blocks;
    if (!is_small(at->size) && at->live >= rules.loading &&
        at->freed - history->freed_before <= at->live / rules.loading_parts)
        large = max_u64(large, rules.loading_page);
    if (!is_small(at->size) && storm && spare(at, rules.headroom) / rules.plenty > peak)
        large = max_u64(large, peak / rules.storm_pages_a_pool);
    uint64_t page = min_u64(max_u64((peak + rules.page_base) / rules.pages_a_pool, large), options->max_page);
    return max_u64(round_down(page + at->granule / 2, at->granule), at->granule);
}

static bool creeps(const struct history *history)
{
    return history->creep.moves >= rules.creep_moves &&
           history->creep.bytes > history->peak - history->creep.start;
}

/* How far the pool may grow instead of moving pages, in the ordinary way and in a storm. */
struct limits {
    uint64_t slack, widened;
    bool holds_back, storm;
};

static struct limits limits_of(const struct situation *at, const struct weir_options *options,
                               const struct decision *so_far)
{
    const struct history *history = &so_far->history;
    uint64_t buffer = max_u64(max_u64(at->size, at->flight.largest), rules.least_buffer);
    uint64_t allowance = (options->in_flight + so_far->lead.extra) * buffer;
    uint64_t needed = history->peak + at->kept + min_u64(at->flight.bytes, allowance) + rules.margin +
                      (is_small(at->size) ? rules.small_margin : 0);
    uint64_t credit = rules.move_cost *
                      (rules.free_moves +
                       (at->trades ? 0
                                   : min_u64(rules.free_turns * at->pages,
                                             history->most_blocks * history->most_blocks / rules.few_moves)));
    bool storm = history->debt + rules.move_cost * at->idle_pages > credit;
    uint64_t slack = fraction_of(history->peak, options->slack);
    uint64_t widening = fraction_of(history->peak, options->max_slack);
    if (!storm)
        widening = creeps(history) ? min_u64(widening, history->peak / rules.creep_slack) : 0;
    struct limits limits = {.holds_back = at->flight.bytes > allowance, .storm = storm};
    if (!at->tried.refusals) {
        limits.slack = min_u64(excess(needed + slack, at->reserved), spare(at, rules.late_headroom));
        limits.widened = min_u64(excess(needed + slack + widening, at->reserved), spare(at, rules.headroom));
    }
    return limits;
}

static enum step step_on_full_card(const struct situation *at, uint64_t missing)
{
    if (missing <= spare(at, 0) && !at->tried.refused)
        return STEP_MOVE;
    if (!at->tried.relief)
        return STEP_RELIEVE;
    if (missing && missing + rules.nearly_full > spare(at, 0))
        return STEP_AWAIT_MEMORY;
    return at->tried.refusals < rules.refusals ? STEP_MOVE : STEP_GIVE_UP;
}

static enum step next_step(const struct situation *at, const struct weir_options *options,
                           struct limits limits)
{
    const struct attempts *tried = &at->tried;
    uint64_t missing = excess(at->shortfall, at->idle);
    bool may_wait = options->wait_timeout && !tried->timed_out && !tried->relief;
    if (at->shortfall <= limits.slack)
        return STEP_GROW;
    if (limits.holds_back && may_wait)
        return STEP_HOLD_BACK;
    if (at->old_mappings > rules.old_mappings || at->addresses_short) {
        if (at->shortfall <= spare(at, 0) && !tried->refusals && !tried->relief)
            return STEP_GROW;
        if (!tried->waiting_for_device)
            return STEP_WAIT_FOR_DEVICE;
    }
    if (rules.views && !tried->view && !tried->relief && at->idle && missing <= limits.slack &&
        !is_small(at->size))
        return STEP_VIEW;
    if (at->idle && at->shortfall <= limits.widened)
        return STEP_GROW;
    if (missing <= limits.slack && !tried->refused)
        return STEP_MOVE;
    if (!tried->borrowing)
        return STEP_BORROW;
    if (missing <= spare(at, rules.headroom) && !tried->refusals)
        return STEP_MOVE;
    if (may_wait && at->device_wait_is_due && !tried->waiting_for_device &&
        missing + rules.headroom > at->room.on_card)
        return STEP_WAIT_FOR_DEVICE;
    if (may_wait && missing && (at->awaitable || 2 * at->pending >= missing))
        return STEP_WAIT;
    return step_on_full_card(at, missing);
}

static void charge(struct history *history, const struct situation *at, uint64_t pages)
{
    uint64_t most = 2 * rules.move_cost * (rules.free_moves + rules.free_turns * at->pages);
    history->debt = min_u64(history->debt + rules.move_cost * (pages + rules.miss_cost), most);
    if (!history->creep.moves++)
        history->creep.start = history->peak;
    history->creep.bytes += at->idle;
}

struct decision weir_policy_decide(const struct situation *at, const struct weir_options *options)
{
    struct decision decision = {.history = updated_history(at), .lead = updated_lead(at)};
    struct limits limits = limits_of(at, options, &decision);
    decision.step = next_step(at, options, limits);
    decision.page_size = page_size(at, options, &decision.history, limits.storm);
    decision.sets_apart = at->size / page_size(at, options, &decision.history, false) >= rules.pages_apart;
    /* A view maps the whole block, and pays only if it is used again, so they are made ever more seldom. */
    decision.makes_view = decision.step == STEP_VIEW && at->repeats && !(at->repeats & (at->repeats - 1));
    decision.widens =
        decision.step == STEP_GROW && at->shortfall > limits.slack && at->shortfall <= limits.widened;
    if (decision.widens)
        decision.least_growth = min_u64(decision.page_size, round_down(limits.widened, at->granule));
    if (decision.makes_view)
        charge(&decision.history, at, at->size / decision.page_size);
    else if ((decision.widens && limits.storm) || (decision.step == STEP_MOVE && at->idle))
        charge(&decision.history, at, at->idle_pages);
    return decision;
}
