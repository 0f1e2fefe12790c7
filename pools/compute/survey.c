#include "pools/compute/survey.h"

#include "pools/pressure.h"

/* How many held blocks that cannot be waited for are looked at. */
enum {
    HELD_SEARCH = 64
};

static weir_status plan_site(struct compute_pool *pool, struct stream *stream, const struct situation *at,
                             bool snug, const struct decision *how)
{
    weir_plan_reset(&pool->plan, stream);
    pool->plan.keeps_sides = how->keeps_sides;
    pool->plan.spares = how->spares;
    pool->plan.looks_ahead = how->looks_ahead;
    WEIR_TRY(
        weir_plan_site(&pool->heap, &pool->plan, zone_for(stream, at->region, at->size), at->size, snug));
    if (snug && how->sets_apart)
        weir_plan_set_apart(&pool->heap, &pool->plan);
    return WEIR_OK;
}

static weir_status plan_move(struct compute_pool *pool, struct stream *stream, const struct situation *at,
                             bool snug, const struct decision *how)
{
    WEIR_TRY(plan_site(pool, stream, at, snug, how));
    return weir_plan_gather(&pool->heap, &pool->plan, pool->plan.site.shortfall);
}

/* A snug site maps the least, but may put idle pages out of reach. */
static weir_status plan_best_move(struct compute_pool *pool, struct stream *stream,
                                  const struct situation *at, const struct decision *how)
{
    WEIR_TRY(plan_move(pool, stream, at, true, how));
    uint64_t missing = missing_bytes(&pool->plan);
    if (!missing || !pool->plan.cramped)
        return WEIR_OK;
    WEIR_TRY(plan_move(pool, stream, at, false, how));
    return missing_bytes(&pool->plan) < missing ? WEIR_OK : plan_move(pool, stream, at, true, how);
}

static uint64_t awaitable_held_bytes(const struct uses *uses, uint64_t enough)
{
    uint64_t bytes = 0, in_vain = 0;
    for (struct list *link = uses->held.next; link != &uses->held && bytes < enough && in_vain < HELD_SEARCH;
         link = link->next) {
        bool helps = !buffer_of(link)->bound && weir_buffer_awaitable(uses, buffer_of(link));
        bytes += helps ? buffer_of(link)->size : 0;
        in_vain += !helps;
    }
    return bytes;
}

/* By the other streams that share its addresses. It falls when one is set aside. */
static uint64_t freed_elsewhere(const struct heap *heap, const struct stream *stream)
{
    uint64_t bytes = heap->freed_bytes - stream->free_list->freed_bytes;
    LIST_EACH (link, &heap->streams->all) {
        const struct stream *other = stream_of(link);
        bytes -=
            other->habits.aside && other->free_list && other != stream ? other->free_list->freed_bytes : 0;
    }
    return bytes;
}

static struct miss *place_of(struct compute_pool *pool, const struct situation *at)
{
    return &pool->misses[mix_bits(at->size + mix_bits(at->live)) % MISSES];
}

/* Other streams' frees change the layout with their timing. */
static void survey_misses(struct compute_pool *pool, const struct stream *stream, struct situation *at)
{
    const struct heap *heap = &pool->heap;
    const struct miss *miss = place_of(pool, at);
    bool calm = is_calm(at) && freed_elsewhere(heap, stream) < miss->freed_elsewhere + at->size;
    at->recurs = miss->size == at->size && miss->live == at->live;
    at->repeats = at->recurs && calm && !heap->guarded ? miss->count : 0;
}

static void survey_pool(const struct compute_pool *pool, struct situation *at)
{
    const struct device *device = pool->base.device;
    const weir_stats *stats = pool->base.stats;
    at->live = stats_current(stats, WEIR_GAUGE_LIVE_BYTES) + at->size;
    at->blocks = stats_current(stats, WEIR_GAUGE_LIVE_BLOCKS) + 1;
    at->large_blocks = stats->gauges[WEIR_SIZES_LARGE][WEIR_GAUGE_LIVE_BLOCKS].current + !is_small(at->size);
    at->allocations = pool->allocations;
    at->freed = pool->heap.freed_bytes;
    at->reserved = stats_current(stats, WEIR_GAUGE_RESERVED_BYTES);
    at->pages = stats_current(stats, WEIR_GAUGE_HANDLES);
    at->granule = pool->heap.granule;
    at->side_bytes = pool->heap.side_bytes;
    at->kept = stats_current(stats, WEIR_GAUGE_GRAPH_BYTES);
    at->device_wait_is_due =
        weir_device_wait_is_due(device) && timeline_needs_mark(&device->streams.everything);
    at->overflows = device->overflow.in_use != 0;
    at->in_region = device->regions[at->region];
    at->history = pool->history;
}

static void survey_stream(const struct compute_pool *pool, const struct stream *stream, struct situation *at)
{
    const struct heap *heap = &pool->heap;
    bool keeps = stream_keeps_its_frees(heap->streams, stream);
    at->kept += stream->free_list->quarantined_bytes;
    at->flight = weir_uses_in_flight(&pool->base.device->uses, stream);
    at->habits = stream->habits;
    at->freed_by_stream = stream->free_list->freed_bytes;
    at->aside = zone_for(stream, at->region, at->size) == ZONE_SIDE;
    at->trades = freed_elsewhere(heap, stream) > stream->free_list->freed_elsewhere + heap->granule;
    at->old_mappings = keeps ? heap->stale_count : 0;
    at->addresses_short = keeps && heap->stale_bytes > heap->arena_bytes / 2;
}

weir_status weir_survey_state(struct compute_pool *pool, struct stream *stream, uint64_t wanted,
                              struct situation *at)
{
    survey_pool(pool, at);
    survey_stream(pool, stream, at);
    survey_misses(pool, stream, at);
    return weir_budget_estimate(pool->base.device, wanted, &at->room);
}

weir_status weir_survey(struct compute_pool *pool, struct stream *stream, struct situation *at)
{
    struct device *device = pool->base.device;
    const struct plan *plan = &pool->plan;
    WEIR_TRY(weir_survey_state(pool, stream, at->size, at));
    struct decision foreseen = weir_policy_decide(at, &device->options);
    WEIR_TRY(plan_best_move(pool, stream, at, &foreseen));
    at->shortfall = plan->site.shortfall;
    at->idle = plan->idle_bytes;
    at->idle_pages = plan->count;
    at->pending = plan->pending_bytes + awaitable_held_bytes(&device->uses, missing_bytes(plan));
    return WEIR_OK;
}

weir_status weir_survey_growth(struct compute_pool *pool, struct stream *stream, const struct situation *at,
                               const struct decision *decision)
{
    struct site *site = &pool->plan.site;
    WEIR_TRY(plan_site(pool, stream, at, true, decision));
    if (!pool->heap.guarded)
        site->shortfall = max_u64(site->shortfall, min_u64(decision->least_growth, site_room(site)));
    return WEIR_OK;
}

void weir_survey_note(struct compute_pool *pool, struct stream *stream, const struct situation *at,
                      const struct decision *decision)
{
    LIST_EACH (link, &pool->heap.streams->all) {
        struct stream *other = stream_of(link);
        if (!other->free_list || other->free_list->freed_bytes >= decision->lesser)
            continue;
        if (decision->keeps_sides)
            other->habits.aside |= other->habits.next_peak <= decision->history.peak;
        else
            other->habits.reined = true;
    }
    uint64_t elsewhere = stream->free_list->freed_elsewhere = freed_elsewhere(&pool->heap, stream);
    pool->history = decision->history;
    pool->base.stats->counters[WEIR_COUNTER_SLACK_WIDENINGS] += decision->widens;
    if (decision->step != STEP_GROW && at->idle)
        *place_of(pool, at) = (struct miss){at->size, at->live, elsewhere, at->repeats + 1};
}

void weir_survey_note_reuse(struct compute_pool *pool, const struct stream *stream,
                            const struct situation *at)
{
    *place_of(pool, at) = (struct miss){at->size, at->live, freed_elsewhere(&pool->heap, stream), 1};
    if (at->repeats)
        pool->history.views = 1;
}
