#include "tools/report/tally.h"

#include "base/bytes.h"
#include "tools/report/flight.h"
#include "tools/report/leak.h"

enum {
    LONGEST_TEMPORARY = 16 /* in allocations */
};

/* Communication pools are counted apart, so that a graph's pool on one rank does not shift their numbers. */
struct pool {
    enum pool_kind kind;
    uint32_t ordinal;
};

struct tally {
    struct diagnosis *diagnosis;
    struct summary *summary;
    struct names names;
    struct memory_state now;
    struct totals totals;
    uint64_t requested, last_allocation;
    ARRAY_OF(struct pool) pools; /* from pool 1 on */
    uint32_t comm_pools;
    struct moment peak, oom;
    struct groups overflows;
    struct flight flight;
    struct past past;
};

void weir_summary_destroy(struct summary *summary)
{
    if (!summary)
        return;
    free(summary->parts.items);
    free(summary->regions.items);
    free(summary->cursors);
    free(summary->stalls);
    free(summary);
}

static void destroy(struct tally *tally)
{
    if (!tally)
        return;
    weir_flight_destroy(&tally->flight);
    weir_names_clear(&tally->names);
    free(tally->pools.items);
    weir_groups_clear(&tally->overflows);
    moment_clear(&tally->peak);
    moment_clear(&tally->oom);
    free(tally->past.survivors.items);
    weir_summary_destroy(tally->summary);
    free(tally);
}

static weir_status create(struct diagnosis *diagnosis, const struct trace *trace, uint32_t device,
                          struct tally **made)
{
    struct tally *tally = *made = calloc(1, sizeof *tally);
    if (!tally || !(tally->summary = calloc(1, sizeof *tally->summary)))
        return WEIR_FAIL_HOST_MEMORY();
    tally->diagnosis = diagnosis;
    tally->names = (struct names){.texts = &diagnosis->texts, .trace = trace, .device = device};
    tally->summary->device = device;
    tally->summary->facts = *weir_trace_facts(trace);
    WEIR_TRY(ARRAY_PUSH(&tally->summary->regions, (struct region){.keep = true}));
    return weir_flight_init(&tally->flight, &tally->names, tally->summary, &diagnosis->sequences);
}

static struct pool pool_at(const struct tally *tally, uint32_t number)
{
    const struct pool *pools = tally->pools.items;
    return number && number <= tally->pools.count ? pools[number - 1] : (struct pool){POOL_KIND_COMPUTE, 0};
}

static weir_status define_pool(struct tally *tally, const struct event *event)
{
    struct pool pool = {event->value < POOL_KINDS ? (enum pool_kind)event->value : POOL_KIND_PRIVATE, 0};
    if (event->pool != tally->pools.count + 1)
        return WEIR_OK;
    if (pool.kind != POOL_KIND_PRIVATE)
        pool.ordinal = ++tally->comm_pools;
    return ARRAY_PUSH(&tally->pools, pool);
}

static struct usage *usage_of(struct tally *tally, uint32_t pool)
{
    return &tally->now.pools[pool_at(tally, pool).kind];
}

/* Adds a block in that state to the figures, or takes it out. */
static inline void count_block(struct tally *tally, const struct trace_block *block, bool asleep, bool held,
                               bool in)
{
    struct usage *pool = usage_of(tally, block->pool), *all = &tally->now.all;
    struct region *region = &tally->summary->regions.items[block->region];
    uint64_t change = in ? block->size : 0 - block->size;
    if (asleep) {
        pool->asleep += change;
        all->asleep += change;
    } else if (held) {
        pool->held += change;
        all->held += change;
    } else {
        pool->live += change;
        all->live += change;
        tally->requested += in ? block->requested : 0 - block->requested;
    }
    region->live += held ? 0 : change;
    region->peak_live = max_u64(region->peak_live, region->live);
}

static void note_peaks(struct tally *tally)
{
    struct summary *summary = tally->summary;
    const struct memory_state *now = &tally->now;
    summary->peak_requested = max_u64(summary->peak_requested, tally->requested);
    summary->peak_active = max_u64(summary->peak_active, now->all.live + now->all.held);
    if (now->all.live > summary->peak.all.live) {
        summary->peak = *now;
        moment_move(&tally->peak, now->allocations);
    }
}

/* The search for leaks is blind to sleep, which would look like a change in the job's rhythm. */
static void allocate(struct tally *tally, const struct event *event, struct trace_block *block)
{
    struct summary *summary = tally->summary;
    struct memory_state *now = &tally->now;
    weir_past_note_allocation(&tally->past, &tally->totals, now->all.live + now->all.asleep, block->size);
    weir_past_note_site(&tally->past, &tally->totals, site_of(&tally->names, block->site).stack);
    tally->totals.allocated += (double)block->size;
    tally->last_allocation = event->time;
    block->user.number = now->allocations++;
    summary->allocations = now->allocations;
    if (event->flags & EVENT_EARLIER) {
        summary->mid_run = true;
        tally->past.earlier = now->allocations;
    }
    count_block(tally, block, block->asleep, false, true);
    if (now->all.reserved > summary->fullest.all.reserved)
        summary->fullest = *now;
    note_peaks(tally);
}

static weir_status release(struct tally *tally, const struct trace_block *block)
{
    count_block(tally, block, block->asleep, false, false);
    if (block->held)
        count_block(tally, block, block->asleep, true, true);
    tally->summary->peak_held = max_u64(tally->summary->peak_held, tally->now.all.held);
    if (block->site && tally->now.allocations - birth_of(block) <= LONGEST_TEMPORARY)
        tally->names.sites.items[block->site].temporaries += (double)block->size;
    WEIR_TRY(moment_note_free(&tally->peak, block));
    WEIR_TRY(moment_note_free(&tally->oom, block));
    return weir_past_note_free(&tally->past, &tally->totals, block);
}

static void change_block(struct tally *tally, const struct trace_block *block)
{
    count_block(tally, block, !block->asleep, block->held, false);
    count_block(tally, block, block->asleep, block->held, true);
    note_peaks(tally);
}

static weir_status define_region(struct tally *tally, const struct event *event)
{
    struct region region = {.keep = event->flags & REGION_KEPT};
    WEIR_TRY(weir_texts_keep(tally->names.texts, event->text, &region.name));
    return ARRAY_PUSH(&tally->summary->regions, region);
}

static weir_status change_region(struct tally *tally, const struct event *event)
{
    struct region *region = &tally->summary->regions.items[event->value];
    region->asleep = event->kind == EVENT_SLEEP;
    region->sleeps += region->asleep;
    region->time_asleep += region->asleep ? 0 : event->time - region->asleep_since;
    region->asleep_since = event->time;
    region->most_kept = max_u64(region->most_kept, event->size);
    WEIR_TRY(weir_moment_list_region(&tally->names, &tally->peak, (uint8_t)event->value));
    return weir_moment_list_region(&tally->names, &tally->oom, (uint8_t)event->value);
}

static weir_status note_overflow(struct tally *tally, const struct event *event)
{
    struct overflow *overflow = &tally->summary->overflow;
    tally->now.all.overflow += event->kind == EVENT_OVERFLOW ? event->size : 0 - event->size;
    tally->now.pools[POOL_KIND_COMPUTE].overflow = tally->now.all.overflow;
    overflow->peak = max_u64(overflow->peak, tally->now.all.overflow);
    if (event->kind == EVENT_OVERFLOW_END || event->flags & EVENT_EARLIER)
        return WEIR_OK;
    uint64_t size = min_u64(event->size, TRACE_SIZE_LIMIT - overflow->bytes);
    overflow->count++;
    overflow->bytes += size;
    WEIR_TRY(weir_names_meet(&tally->names, event->site));
    return weir_groups_add(
        &tally->overflows,
        (struct group_key){event->tag || event->site ? 0 : event->value, event->tag, event->site}, size);
}

static void remap(struct tally *tally, const struct event *event)
{
    struct usage *pool = usage_of(tally, event->pool), *all = &tally->now.all;
    struct summary *summary = tally->summary;
    if (event->kind == EVENT_UNMAP) {
        uint64_t size = min_u64(event->size, pool->reserved);
        pool->reserved -= size;
        all->reserved -= size;
        return;
    }
    uint64_t size = min_u64(event->size, TRACE_SIZE_LIMIT - all->reserved);
    pool->reserved += size;
    all->reserved += size;
    summary->peak_reserved = max_u64(summary->peak_reserved, all->reserved);
    if ((event->flags & (MAP_MOVE | MAP_KEPT)) == MAP_MOVE) {
        summary->moves.count = ++tally->totals.moves;
        summary->moves.bytes += size;
    }
}

static void note_wait(struct waits *waits, const struct event *event)
{
    uint64_t time = min_u64(event->value, UINT64_MAX - waits->time);
    waits->count++;
    waits->time += time;
    waits->longest = max_u64(waits->longest, time);
    waits->timeouts += (event->flags & WAIT_TIMED_OUT) != 0;
    if (event->flags & WAIT_CARD_FULL) {
        waits->on_full_card++;
        waits->time_on_full_card += time;
    }
}

static weir_status note_oom(struct tally *tally, const struct event *event)
{
    struct oom *oom = &tally->summary->oom;
    struct group request = {{event->size, event->tag, event->site}, event->size, 1};
    WEIR_TRY(weir_names_meet(&tally->names, event->site));
    tally->past.last_oom = tally->now.allocations;
    if (!oom->count++)
        tally->past.first_oom = tally->now.allocations;
    oom->pool = pool_at(tally, event->pool).kind;
    oom->state = tally->now;
    moment_move(&tally->oom, tally->now.allocations);
    return weir_share_of(&tally->names, &request, &oom->request);
}

static weir_status note_placement(struct tally *tally, const struct event *event,
                                  const struct trace_block *block)
{
    if (!block || event->flags & EVENT_EARLIER || tally->summary->facts.ring)
        return WEIR_OK;
    struct step step = {.stack = site_of(&tally->names, block->site).stack,
                        .size = block->requested,
                        .segment = event->value,
                        .offset = event->size};
    WEIR_TRY(weir_names_keep(&tally->names, block->tag, &step.tag));
    struct sequence_key key = {.placements = true, .number = pool_at(tally, event->pool).ordinal};
    return weir_sequences_follow(tally->flight.sequences, tally->summary, key, event->extra, &step);
}

/* The memory outside is sampled now and then, so a peak before the first sample takes that one. */
static void note_outside(struct tally *tally, uint64_t size)
{
    struct memory_state *peak = &tally->summary->peak;
    tally->now.outside = min_u64(size, TRACE_SIZE_LIMIT);
    tally->now.outside_known = true;
    if (!peak->outside_known) {
        peak->outside = tally->now.outside;
        peak->outside_known = true;
    }
}

static weir_status note(struct tally *tally, const struct event *event, struct trace_block *block)
{
    tally->now.time = tally->totals.time = event->time;
    tally->now.event = tally->totals.events +=
        event->kind != EVENT_DEVICE && event->kind < EVENT_BLOCK_SLEEPS;
    switch (event->kind) {
    case EVENT_ALLOCATE:
        WEIR_TRY(weir_names_meet(&tally->names, block->site));
        allocate(tally, event, block);
        return WEIR_OK;
    case EVENT_FREE:
        WEIR_TRY(release(tally, block));
        break;
    case EVENT_RETURN:
        count_block(tally, block, block->asleep, true, false);
        break;
    case EVENT_BLOCK_SLEEPS:
    case EVENT_BLOCK_WAKES:
        change_block(tally, block);
        break;
    case EVENT_REGION:
        return define_region(tally, event);
    case EVENT_SLEEP:
    case EVENT_WAKE:
        return change_region(tally, event);
    case EVENT_OVERFLOW:
    case EVENT_OVERFLOW_END:
        return note_overflow(tally, event);
    case EVENT_MAP:
    case EVENT_UNMAP:
        remap(tally, event);
        break;
    case EVENT_DEVICE:
        tally->summary->card = event->size;
        break;
    case EVENT_OPTIONS:
        tally->now.limit = event->size;
        break;
    case EVENT_OUTSIDE:
        note_outside(tally, event->size);
        break;
    case EVENT_WAITED:
        note_wait(&tally->summary->waits, event);
        break;
    case EVENT_POOL:
        return define_pool(tally, event);
    case EVENT_PLACE:
        return note_placement(tally, event, block);
    case EVENT_CALL:
    case EVENT_LAUNCH:
        return weir_collectives_note(tally->summary->operations, tally->names.texts, event);
    case EVENT_OUT_OF_MEMORY:
        return note_oom(tally, event);
    default:
        break;
    }
    return weir_flight_note(&tally->flight, event, block);
}

static void count_late_moves(const struct past *past, uint64_t end, struct moves *moves)
{
    uint64_t half = round_down(past->allocations / 2, (uint64_t)1 << past->shift);
    moves->late_allocations = past->allocations - half;
    moves->late_count = moves->count - past_window(past, half)->start.moves;
    moves->late_time = end - past_window(past, half)->start.time;
}

static weir_status break_down(const struct tally *tally, const struct moment *moment, share_array *parts,
                              struct breakdown *breakdown)
{
    struct share all;
    WEIR_TRY(weir_moment_parts(&tally->names, moment, false, parts, &all));
    return weir_breakdown_make(parts, all, breakdown);
}

static weir_status break_down_overflow(const struct tally *tally, share_array *parts)
{
    struct overflow *overflow = &tally->summary->overflow;
    for (size_t i = 0; i < tally->overflows.all.count; i++) {
        struct share part;
        WEIR_TRY(weir_share_of(&tally->names, tally->overflows.all.items + i, &part));
        WEIR_TRY(ARRAY_PUSH(parts, part));
    }
    return weir_breakdown_make(parts, (struct share){.bytes = overflow->bytes, .blocks = overflow->count},
                               &overflow->breakdown);
}

static weir_status explain(struct tally *tally)
{
    struct summary *summary = tally->summary;
    if (tally->diagnosis->for_comparison)
        return weir_moment_parts(&tally->names, &tally->peak, true, &summary->parts,
                                 &summary->breakdown.rest);
    WEIR_TRY(break_down_overflow(tally, &summary->parts));
    summary->parts.count = 0;
    if (summary->oom.count)
        WEIR_TRY(break_down(tally, &tally->oom, &summary->parts, &summary->oom.breakdown));
    summary->parts.count = 0;
    WEIR_TRY(break_down(tally, &tally->peak, &summary->parts, &summary->breakdown));
    moment_clear(&tally->peak);
    moment_clear(&tally->oom);
    WEIR_TRY(weir_past_close(&tally->past, &tally->names));
    return weir_leaks_find(&tally->past, &tally->names, summary);
}

static weir_status finish(struct tally *tally, uint64_t duration)
{
    struct summary *summary = tally->summary;
    summary->facts = *weir_trace_facts(tally->names.trace);
    summary->duration = duration;
    summary->events = tally->now.event;
    summary->end = tally->now;
    struct region *first = summary->regions.items;
    for (struct region *region = first; region < first + summary->regions.count; region++)
        region->time_asleep += region->asleep ? duration - region->asleep_since : 0;
    count_late_moves(&tally->past, tally->last_allocation, &summary->moves);
    WEIR_TRY(weir_flight_finish(&tally->flight));
    return explain(tally);
}

static bool is_idle(const struct tally *tally)
{
    return !tally->summary->allocations && !tally->summary->oom.count && !tally->flight.seen_work;
}

static weir_status hand_over(struct tally *tally, uint64_t duration)
{
    WEIR_TRY(finish(tally, duration));
    WEIR_TRY(ARRAY_PUSH(&tally->diagnosis->ranks, tally->summary));
    tally->summary = NULL;
    return WEIR_OK;
}

static weir_status read_all(struct trace *trace, struct diagnosis *diagnosis, struct tally **tallies)
{
    const rank_array *ranks = &diagnosis->ranks;
    uint64_t duration = 0;
    for (;;) {
        struct event event;
        struct trace_block *block;
        WEIR_TRY(weir_trace_next(trace, &event, &block));
        if (event.kind == EVENT_NONE)
            break;
        if (!tallies[event.device])
            WEIR_TRY(create(diagnosis, trace, event.device, &tallies[event.device]));
        WEIR_TRY(note(tallies[event.device], &event, block));
        duration = max_u64(duration, event.time);
    }
    size_t before = ranks->count;
    for (size_t i = 0; i < TRACE_DEVICE_LIMIT; i++)
        if (tallies[i] && !is_idle(tallies[i]))
            WEIR_TRY(hand_over(tallies[i], duration));
    for (size_t i = 0; i < TRACE_DEVICE_LIMIT && ranks->count == before; i++)
        if (tallies[i])
            return hand_over(tallies[i], duration);
    if (ranks->count > before)
        return WEIR_OK;
    WEIR_TRY(create(diagnosis, trace, 0, &tallies[0]));
    return hand_over(tallies[0], duration);
}

weir_status weir_tally_trace(struct trace *trace, struct diagnosis *diagnosis)
{
    struct tally **tallies = calloc(TRACE_DEVICE_LIMIT, sizeof(struct tally *));
    if (!tallies)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = read_all(trace, diagnosis, tallies);
    for (size_t i = 0; i < TRACE_DEVICE_LIMIT; i++)
        destroy(tallies[i]);
    free(tallies);
    return status;
}
