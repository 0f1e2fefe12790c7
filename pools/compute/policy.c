#include "pools/compute/policy.h"

/* clang-format off */
static const uint64_t
    /* Room */
    MARGIN        = 44 * MIB,  /* on top of the slack; the least buffer in flight; what overflow leaves */
    HEADROOM      = GIB,       /* with more than this free, the card has room */
    LATE_HEADROOM = 128 * MIB, /* what the ordinary slack leaves of the card, for kernels that load late */

    /* A page is (peak + PAGE_BASE) / PAGES_A_POOL, or more in these cases */
    PAGE_BASE     = 16 * GIB,
    PAGES_A_POOL  = 3072,
    FEW_BLOCKS    = 4,         /* the peak over the square of the most large blocks, or of this many */
    STORM_PAGES   = 32,        /* in a storm, this part of the peak, */
    PLENTY        = 3,         /* if the card has room for this many peaks more */
    PAGES_A_CARD  = 256,       /* either is at most this part of the free memory */
    LOADING_PAGE  = 32 * MIB,  /* this, for weights and caches: */
    LOADING       = 4 * GIB,   /* so much is live, */
    LOADING_PARTS = 64,        /* and at most this part of that has been freed */
    REGION_PAGE   = 256 * MIB, /* or this in a region, whatever is live, since a sleep unmaps them all, */
    REGION_BLOCK  = 128 * MIB, /* for a block of this size; smaller ones are often freed, and would pack badly */
    PAGES_APART   = 192,       /* a block of this many pages is set apart */
    WIDE_PAGES    = 64,        /* among streams, one of this many gets a storm's pages, and may spare wide holes */

    /* Moves are a debt, in pages */
    MOVE_COST     = 256,       /* allocations pay off one, which keeps moves near 0.3% of the time */
    LEAST_MOVE    = 16,        /* a move counts as at least this many */
    VIEW_TRIES    = 32,        /* after the first view, or one that has served, so many are made for free */
    FREE_TURNS    = 2,         /* a layout may take this many times the pool's pages to settle, */
    SHORT_STEPS   = 8,         /* but at most the square of the most blocks over this; beyond that is a storm */
    STORM_SLACK   = 7,         /* which widens the slack by this part of the peak, */
    LEAST_SLACK   = 128 * MIB, /* or by this, */
    LONG_STORM    = 1024,      /* and by as much again for every further so many pages */
    LESSER        = 4,         /* and curbs the streams that have freed less than this part as much */
    CREEP_RISES   = 16,        /* so many new peaks, by less than was moved, */
    CREEP_NEAR    = 8,         /* with every miss within this part of the peak, */
    CREEP_SLACK   = 72,        /* widen the slack by this part of it */

    /* Back-pressure */
    LEAD_LOSS     = 16,        /* if a consumer runs dry for this part of the time that its sender waited, */
    LEAD_STEP     = 4,         /* the extra buffers in flight grow by this factor, */
    LEAD_WAITS    = 1024,      /* and shrink by it after this many waits in which none did */

    /* Last resorts */
    OLD_MAPPINGS  = 4096,      /* with more that only a wait for the device would end, no more pages move */
    REFUSALS      = 4;         /* a driver that refuses memory on a card with room is asked this many times */
/* clang-format on */

static uint64_t fraction_of(uint64_t bytes, double fraction)
{
    return (uint64_t)((double)bytes * fraction);
}

/* Large blocks that overflow leave a little for small ones, which often live on, and for late kernels. */
static uint64_t last_room(const struct situation *at, bool overflowing)
{
    return excess(spare(at, 0), overflowing && !is_small(at->size) ? MARGIN : 0);
}

static bool has_room(const struct situation *at, uint64_t bytes)
{
    return bytes <= spare(at, HEADROOM) && !at->tried.refusals;
}

/* What has been learnt */

static struct history updated_history(const struct situation *at)
{
    struct history history = at->history;
    history.peak = max_u64(history.peak, at->live);
    history.most_blocks = max_u64(history.most_blocks, at->blocks);
    history.most_large = max_u64(history.most_large, at->large_blocks);
    history.debt = excess(history.debt, at->allocations - history.allocations);
    history.allocations = at->allocations;
    history.careful = history.debt ? history.careful : 0;
    if (at->live < history.peak - history.peak / CREEP_NEAR)
        history.creep = (struct creep){0};
    return history;
}

static void charge(struct history *history, const struct situation *at, uint64_t pages)
{
    struct creep was = history->creep;
    uint64_t most = MOVE_COST * (FREE_TURNS * at->pages + STORM_SLACK * LONG_STORM);
    history->debt = min_u64(history->debt + MOVE_COST * max_u64(pages, LEAST_MOVE), most);
    history->creep = (struct creep){was.rises + (history->peak > was.latest), was.bytes + at->idle,
                                    was.start ? was.start : history->peak, history->peak};
}

/* A consumer ran dry for as long as the sender stayed away after the work that was left at its latest wait. A
 * program that only waits for that work comes back on time, and would gain nothing by a longer lead. */
static struct habits updated_habits(const struct situation *at)
{
    struct habits habits = at->habits;
    struct held_back wait = habits.latest;
    uint64_t left = (wait.buffers + 2) * wait.ns;
    if (!wait.buffers || !(wait.sent || wait.timed_out))
        return habits;
    habits.waited += wait.ns;
    bool dry = wait.timed_out || excess(wait.resumed, wait.end + left) > habits.waited / LEAD_LOSS;
    habits.waited = wait.resumed ? 0 : habits.waited;
    habits.latest = (struct held_back){0};
    habits.waits = dry ? 0 : (habits.waits + 1) % LEAD_WAITS;
    if (dry)
        habits.extra = min_u64(max_u64(habits.extra * LEAD_STEP, 1), UINT16_MAX);
    else if (!habits.waits)
        habits.extra /= LEAD_STEP;
    return habits;
}

/* How far the pool may grow */

/* The debt beyond what settling explains, if the idle pages moved. Where streams trade memory, timing decides
 * the layout, and it never settles. */
static uint64_t overdraft(const struct situation *at, const struct history *history)
{
    uint64_t settling =
        min_u64(FREE_TURNS * at->pages, history->most_blocks * history->most_blocks / SHORT_STEPS);
    return excess(history->debt / MOVE_COST + at->idle_pages, at->trades ? 0 : settling);
}

static uint64_t wanted_widening(const struct situation *at, const struct history *history)
{
    uint64_t owed = overdraft(at, history), peak = history->peak;
    const struct creep *creep = &history->creep;
    if (owed)
        return max_u64(peak / STORM_SLACK, LEAST_SLACK) * max_u64(excess(owed, at->idle_pages), LONG_STORM) /
               LONG_STORM;
    return creep->rises >= CREEP_RISES && creep->bytes > peak - creep->start ? peak / CREEP_SLACK : 0;
}

struct limits {
    uint64_t slack, widened; /* the growth that may take the place of a move: always, and because of others */
    bool holds_back;         /* it is over its allowance, or at it where memory is dear */
    bool reined;
};

static struct limits limits_of(const struct situation *at, const struct weir_options *options,
                               const struct decision *so_far)
{
    uint64_t peak = so_far->history.peak, widest = fraction_of(peak, options->max_slack);
    uint64_t buffer = max_u64(max_u64(at->size, at->flight.largest), MARGIN);
    uint64_t buffers = options->in_flight + so_far->habits.extra;
    uint64_t in_flight = min_u64(at->flight.bytes, buffers * buffer);
    uint64_t needed = peak + fraction_of(peak, options->slack) + MARGIN + at->kept;
    bool overgrown = at->idle < at->shortfall &&
                     at->reserved + at->shortfall - at->idle > needed + max_u64(widest, buffers * buffer);
    bool at_allowance = in_flight > buffer && at->flight.count >= buffers;
    struct limits limits = {.reined = so_far->habits.reined};
    limits.holds_back = at->flight.bytes > in_flight || (at_allowance && (overgrown || limits.reined));
    if (at->tried.refusals)
        return limits;
    if (at->aside) {
        limits.widened = excess(widest + in_flight, at->side_bytes);
    } else {
        uint64_t widening = min_u64(wanted_widening(at, &so_far->history), widest);
        limits.slack =
            min_u64(excess(needed + in_flight + at->side_bytes, at->reserved), spare(at, LATE_HEADROOM));
        limits.widened = excess(needed + max_u64(widening, in_flight), at->reserved);
    }
    limits.widened = min_u64(limits.widened, spare(at, HEADROOM));
    return limits;
}

/* A mapping call costs the same whatever its size, and every hole strands about a page. */
static uint64_t page_size(const struct situation *at, const struct weir_options *options,
                          const struct history *history, bool storm)
{
    uint64_t peak = history->peak, blocks = max_u64(history->most_large, FEW_BLOCKS);
    storm = storm && has_room(at, PLENTY * peak);
    uint64_t large =
        min_u64(max_u64(peak / blocks / blocks, storm ? peak / STORM_PAGES : 0), spare(at, 0) / PAGES_A_CARD);
    if (at->live >= LOADING && at->freed - history->freed_before <= at->live / LOADING_PARTS)
        large = max_u64(large, LOADING_PAGE);
    if (at->region && at->size >= REGION_BLOCK &&
        at->in_region.freed <= at->in_region.reserved / LOADING_PARTS)
        large = max_u64(large, REGION_PAGE);
    uint64_t page = min_u64(max_u64((peak + PAGE_BASE) / PAGES_A_POOL, is_small(at->size) ? 0 : large),
                            options->max_page);
    return max_u64(round_down(page + at->granule / 2, at->granule), at->granule);
}

/* The ladder */

static bool has_many_old_mappings(const struct situation *at)
{
    return at->old_mappings > OLD_MAPPINGS || at->addresses_short;
}

/* A block that took a part of a much wider hole would make the next that needs all of it move whole. A
 * stream that is left alone settles by itself, which these moves could keep it from. */
static bool spares_hole(const struct situation *at, const struct history *history)
{
    return history->careful && at->trades && at->hole > at->size + at->size / 2 &&
           2 * at->shortfall <= at->size && at->idle >= at->shortfall && !at->aside &&
           !has_many_old_mappings(at);
}

static enum step step_without_room(const struct situation *at, uint64_t missing, bool may_wait)
{
    const struct attempts *tried = &at->tried;
    if (!tried->borrowing)
        return STEP_BORROW;
    if (may_wait && at->device_wait_is_due && !tried->waiting_for_device &&
        missing + HEADROOM > at->room.on_card)
        return STEP_WAIT_FOR_DEVICE;
    if (may_wait && missing && (at->awaitable || 2 * at->pending >= missing))
        return STEP_WAIT;
    if (missing <= last_room(at, at->overflows) && !tried->refused)
        return STEP_MOVE;
    if (!tried->relief)
        return STEP_RELIEVE;
    if (missing > spare(at, HEADROOM))
        return STEP_AWAIT_MEMORY;
    return tried->refusals < REFUSALS ? STEP_MOVE : STEP_GIVE_UP;
}

static enum step next_step(const struct situation *at, const struct weir_options *options,
                           struct limits limits)
{
    const struct attempts *tried = &at->tried;
    uint64_t missing = excess(at->shortfall, at->idle);
    bool may_wait = options->wait_timeout && !tried->timed_out && !tried->relief;
    if (limits.holds_back && may_wait && (limits.reined || at->shortfall > limits.slack))
        return STEP_HOLD_BACK;
    if (at->shortfall <= limits.slack)
        return STEP_GROW;
    if (has_many_old_mappings(at)) {
        if (at->shortfall <= spare(at, 0) && !tried->refusals && !tried->relief)
            return STEP_GROW;
        if (!tried->waiting_for_device)
            return tried->relief ? STEP_WAIT_FOR_DEVICE : STEP_RELIEVE;
    }
    if (at->aside)
        return missing <= limits.widened && has_room(at, at->size) ? STEP_MOVE : STEP_REJOIN;
    if (!tried->view && !tried->relief && at->idle && missing <= limits.slack && !is_small(at->size) &&
        !at->region)
        return STEP_VIEW;
    if (at->idle && at->shortfall <= limits.widened)
        return STEP_GROW;
    if (missing <= limits.slack && !tried->refused)
        return STEP_MOVE;
    /* A wait within its allowance would leave the consumer too little to go on with. */
    if (at->flight.count && !limits.holds_back && missing <= spare(at, LATE_HEADROOM) && !tried->refusals)
        return STEP_MOVE;
    return has_room(at, missing) ? STEP_MOVE : step_without_room(at, missing, may_wait);
}

/* One move among the views would spoil them all. Other streams' timing would do so anyway. */
static bool views_are_on_trial(const struct situation *at)
{
    uint64_t views = at->history.views;
    return views && views <= VIEW_TRIES && is_calm(at) && !at->trades && !at->side_bytes;
}

struct decision weir_policy_decide(const struct situation *at, const struct weir_options *options)
{
    struct decision next = {.history = updated_history(at), .habits = updated_habits(at)};
    next.habits.reined = at->habits.reined && next.history.debt && !has_room(at, HEADROOM);
    struct limits limits = limits_of(at, options, &next);
    uint64_t owed = overdraft(at, &next.history), repeats = at->repeats;
    bool on_trial = views_are_on_trial(at);
    bool is_due = repeats && !(repeats & (repeats - 1)); /* a view; ever more seldom, if none serves */
    uint64_t page = page_size(at, options, &next.history, false), wide = WIDE_PAGES * page;
    bool among_streams = at->freed > at->freed_by_stream;
    if (at->hole)
        next.step = spares_hole(at, &next.history) ? STEP_MOVE : STEP_TAKE;
    else
        next.step = next_step(at, options, limits);
    next.page_size =
        page_size(at, options, &next.history, owed || at->aside || (among_streams && at->size >= wide));
    next.sets_apart = at->size >= PAGES_APART * page;
    next.last_growth = round_down(last_room(at, true), at->granule);
    next.spares = at->hole != 0;
    next.looks_ahead = among_streams;
    next.keeps_sides = has_room(at, at->size);
    next.widens = next.step == STEP_GROW && at->shortfall > limits.slack && at->shortfall <= limits.widened;
    next.makes_view = next.step == STEP_VIEW && at->shortfall > limits.widened && (on_trial || is_due);
    if (owed && at->trades && !at->aside) {
        next.lesser = at->freed_by_stream / LESSER;
        if (next.step == STEP_MOVE && at->size >= wide && at->recurs)
            next.history.careful = wide;
    }
    if (next.step == STEP_REJOIN) {
        next.habits.aside = false;
        next.habits.reined = true;
        next.habits.next_peak = 2 * next.history.peak;
    }
    if (next.widens)
        next.least_growth = min_u64(next.page_size, round_down(limits.widened, at->granule));

    next.history.views += next.makes_view;
    if (next.makes_view && !on_trial)
        charge(&next.history, at, at->size / next.page_size);
    else if (next.widens && owed) /* or the storm would be forgotten as soon as it was calmed */
        charge(&next.history, at, max_u64(at->idle_pages, excess(LONG_STORM / 4, owed)));
    else if (next.step == STEP_MOVE && at->idle && !at->aside)
        charge(&next.history, at, at->idle_pages);
    return next;
}
