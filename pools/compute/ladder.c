#include "pools/compute/ladder.h"

#include "alloc/guards.h"
#include "alloc/pages.h"
#include "alloc/views.h"
#include "pools/budget.h"
#include "pools/compute/alias_cache.h"
#include "pools/compute/inspect.h"
#include "pools/events.h"
#include "pools/pressure.h"
#include "pools/wait.h"

struct request {
    struct compute_pool *pool;
    struct device *device;
    struct demand demand;
    struct taken taken;
    uint64_t wait_start, timed_from;
    uint64_t progress_at, outstanding; /* when the bytes that it waits for last fell, and to how many */
};

static uint64_t *counters_of(const struct request *request)
{
    return request->pool->base.stats->counters;
}

/* Whatever lets the lock go, or takes a block back, may use these up. */
static weir_status prepare(struct compute_pool *pool)
{
    WEIR_TRY(index_make_room(&pool->base.device->blocks));
    return heap_prepare(&pool->heap, SPAN_CUTS);
}

static weir_status catch_up(struct compute_pool *pool, struct stream *stream)
{
    struct device *device = pool->base.device;
    bool foreign = weir_holes_foreign_bytes(&pool->heap, stream) != 0;
    if (foreign)
        weir_fences_share(&device->streams);
    if (foreign || held_bytes(&pool->heap) || !list_empty(&pool->heap.stale))
        WEIR_TRY(weir_fences_mark(&device->streams, stream));
    WEIR_TRY(weir_reclaim(device));
    WEIR_TRY(weir_uses_hand_over(&device->uses, stream));
    WEIR_TRY(weir_collect(device));
    WEIR_TRY(weir_aliases_return(pool));
    return prepare(pool);
}

static struct taken take_fit(struct heap *heap, struct stream *stream, uint64_t size)
{
    return heap->guarded ? (struct taken){0} : take_fitting_span(heap, stream, size);
}

static struct taken take_any(struct heap *heap, struct demand *demand, enum zone zone)
{
    return (heap->guarded ? weir_guards_take : weir_holes_take_any)(heap, demand->stream, zone, demand->size,
                                                                    &demand->awaitable);
}

static weir_status reuse(struct request *request)
{
    struct heap *heap = &request->pool->heap;
    struct demand *demand = &request->demand;
    if (demand->card_full)
        WEIR_TRY(weir_quarantine_release(heap, true));
    WEIR_TRY(catch_up(request->pool, demand->stream));
    demand->awaitable = false;
    request->taken = take_fit(heap, demand->stream, demand->size);

    if (!request->taken.span)
        request->taken = take_any(heap, demand, demand->zone);
    return WEIR_OK;
}

/* Carries out the pool's plan, with new pages for what is missing. */
static weir_status carry_out(struct request *request)
{
    struct compute_pool *pool = request->pool;
    const struct demand *demand = &request->demand;
    uint64_t page_size = weir_policy_page_size(&pool->policy, demand);
    uint64_t moves = pool->plan.count;
    if (moves) /* so that the old mappings can go soon */
        WEIR_TRY(weir_fences_mark(&request->device->streams, demand->stream));
    weir_status status = weir_pages_map(&pool->heap, &pool->plan, page_size, &request->taken);
    weir_compute_observe_plan(pool);
    if (status == WEIR_ERROR_OUT_OF_MEMORY)
        weir_budget_doubt(request->device);
    if (status == WEIR_OK && moves)
        counters_of(request)[WEIR_COUNTER_SLACK_WIDENINGS] +=
            weir_policy_note_move(&pool->policy, demand, moves);
    return status;
}

static weir_status make_plan(struct compute_pool *pool, const struct demand *demand, bool snug)
{
    struct heap *heap = &pool->heap;
    struct plan *plan = &pool->plan;
    heap->largest_page = max_u64(heap->largest_page, pool->base.device->options.max_page);
    weir_plan_reset(plan, demand->stream);
    WEIR_TRY(weir_plan_site(heap, plan, demand->zone, demand->size, snug));
    if (snug && weir_policy_sets_apart(&pool->policy, demand))
        weir_plan_set_apart(heap, plan);
    uint64_t to_move = weir_policy_bytes_to_move(&pool->policy, demand);
    return to_move ? weir_plan_gather(heap, plan, to_move) : WEIR_OK;
}

/* A snug site maps the least, but may put idle pages out of reach. */
static weir_status make_best_plan(struct compute_pool *pool, const struct demand *demand)
{
    WEIR_TRY(make_plan(pool, demand, true));
    uint64_t missing = missing_bytes(&pool->plan);
    if (weir_policy_may_grow(&pool->policy, demand) || !pool->plan.cramped)
        return WEIR_OK;
    WEIR_TRY(make_plan(pool, demand, false));
    return missing_bytes(&pool->plan) <= missing ? WEIR_OK : make_plan(pool, demand, true);
}

/* In place of the plan's moves. If it takes nothing, it leaves the same plan. */
static weir_status try_alias(struct request *request)
{
    struct compute_pool *pool = request->pool;
    enum alias_use use = weir_policy_alias_use(&pool->policy, &request->demand);
    if (use == ALIAS_NONE)
        return WEIR_OK;
    WEIR_TRY(weir_alias_take(pool, request->demand.size, use == ALIAS_MAKE, &request->taken));
    return request->taken.span ? WEIR_OK : make_best_plan(pool, &request->demand);
}

/* If it takes nothing, it leaves a plan that has all the idle pages. */
static weir_status remap(struct request *request)
{
    struct compute_pool *pool = request->pool;
    struct demand *demand = &request->demand;
    WEIR_TRY(weir_policy_measure(&pool->policy, demand));
    WEIR_TRY(make_best_plan(pool, demand));
    demand->deferred = weir_policy_waits_before_moving(&pool->policy, demand);
    if (demand->deferred)
        return WEIR_OK;
    WEIR_TRY(try_alias(request));
    while (!request->taken.span && weir_policy_may_grow(&pool->policy, demand)) {
        weir_status status = carry_out(request);
        if (status != WEIR_ERROR_OUT_OF_MEMORY)
            return status;
        bool was_move = !demand->room;
        demand->room = 0; /* the card is fuller than it was */
        WEIR_TRY(make_best_plan(pool, demand));
        if (was_move)
            break;
    }
    return WEIR_OK;
}

static weir_status relieve(struct request *request)
{
    request->demand.card_full = true;
    counters_of(request)[WEIR_COUNTER_FULL_CARD]++;
    weir_views_limit(&request->pool->heap, 0, 0); /* their mappings stand in the way of moves */
    weir_budget_relieve(request->device, request->demand.size);
    WEIR_TRY(device_usable(request->device));
    if (!weir_policy_has_many_old_mappings(&request->pool->policy, &request->demand))
        return WEIR_OK;
    weir_fences_end_grace(&request->device->streams);
    return weir_mark_or_wait(request->device);
}

/* Only a lack of addresses, as under ulimit -v, makes that fail for memory. Old mappings and idle arenas have
 * some. */
static weir_status remap_or_find_addresses(struct request *request)
{
    weir_status status = remap(request);
    if (status != WEIR_ERROR_OUT_OF_MEMORY)
        return status;
    WEIR_TRY(relieve(request));
    WEIR_TRY(weir_device_give_back(request->device, true));
    WEIR_TRY(reuse(request));
    return request->taken.span ? WEIR_OK : remap(request);
}

/* A hole of another zone may pin a page for long, but that is better than waiting or growing. A full card
 * takes even the rest of a view's last page, which can then no longer go home. */
static weir_status borrow(struct request *request)
{
    struct heap *heap = &request->pool->heap;
    struct demand *demand = &request->demand;
    WEIR_TRY(prepare(request->pool));
    if (demand->card_full)
        weir_views_limit(heap, 0, 0);
    for (enum zone zone = 0; zone < ZONE_COUNT && !request->taken.span; zone++)
        if (zone != demand->zone && (zone != ZONE_VIEW || demand->card_full))
            request->taken = take_any(heap, demand, zone);
    return WEIR_OK;
}

static uint64_t outstanding_bytes(const struct compute_pool *pool)
{
    return missing_bytes(&pool->plan) + held_bytes(&pool->heap);
}

static uint64_t now(const struct request *request)
{
    return request->device->driver->now(request->device->driver);
}

static void begin_waiting(struct request *request)
{
    if (request->demand.waited)
        return;
    request->demand.waited = true;
    request->outstanding = outstanding_bytes(request->pool);
    request->wait_start = request->timed_from = request->progress_at = now(request);
    counters_of(request)[WEIR_COUNTER_HOST_WAITS]++;
}

static void end_waiting(struct request *request)
{
    const struct demand *demand = &request->demand;
    uint64_t waited = now(request) - request->wait_start;
    counters_of(request)[WEIR_COUNTER_HOST_WAIT_NS] += waited;
    emit_waited(device_trace(request->device), stream_number(demand->stream), demand->size, waited,
                (demand->timed_out ? WAIT_TIMED_OUT : 0U) | (demand->card_full ? WAIT_CARD_FULL : 0U));
}

static void note_progress(struct request *request)
{
    uint64_t outstanding = outstanding_bytes(request->pool);
    if (!weir_policy_is_progress(&request->pool->policy, request->outstanding, outstanding))
        return;
    request->outstanding = outstanding;
    request->progress_at = now(request);
}

static weir_status wait_briefly(struct request *request)
{
    struct device *device = request->device;
    struct demand *demand = &request->demand;
    uint64_t timeout = device->options.wait_timeout;
    begin_waiting(request);
    note_progress(request);
    WEIR_TRY(weir_wait_for_change(device, request->timed_from, timeout, true, &demand->timed_out));
    if (demand->timed_out && request->progress_at > request->timed_from) {
        request->timed_from = request->progress_at;
        demand->timed_out = false;
    }
    if (demand->timed_out) {
        weir_fences_stall(&device->streams, request->timed_from + timeout / 2);
        counters_of(request)[WEIR_COUNTER_WAIT_TIMEOUTS]++;
        weir_policy_note_timeout(&request->pool->policy, demand);
    }
    return WEIR_OK;
}

static weir_status wait_for_device(struct request *request)
{
    begin_waiting(request);
    request->demand.waited_for_device = true;
    return weir_mark_or_wait(request->device);
}

static weir_status give_up(struct request *request)
{
    return weir_budget_exhausted(&request->pool->base, request->pool->base.stats, request->demand.size);
}

static weir_status wait_on_full_card(struct request *request, uint64_t room)
{
    struct reclaimable best = weir_compute_reclaimable(request->pool, true);
    uint64_t lacking =
        excess(request->demand.size, max_u64(best.largest_hole, best.page_bytes + best.largest_ends + room));
    bool hopeful;
    if (!lacking)
        begin_waiting(request);
    WEIR_TRY(
        weir_await_memory(request->device, request->demand.stream, request->wait_start, lacking, &hopeful));
    return hopeful ? WEIR_OK : give_up(request);
}

static weir_status grow_or_wait(struct request *request)
{
    uint64_t room, missing = missing_bytes(&request->pool->plan);
    WEIR_TRY(weir_budget_room(request->device, &room));
    if (missing <= room) {
        weir_status status = carry_out(request);
        if (status != WEIR_ERROR_OUT_OF_MEMORY)
            return status;
    }
    switch (weir_policy_last_resort(&request->demand, missing, room)) {
    case RESORT_RELIEVE:
        return relieve(request);
    case RESORT_RETRY:
        return WEIR_OK;
    case RESORT_WAIT:
        return wait_on_full_card(request, room);
    default:
        return give_up(request);
    }
}

static weir_status climb_once(struct request *request)
{
    WEIR_TRY(reuse(request));
    if (!request->taken.span)
        WEIR_TRY(remap_or_find_addresses(request));
    if (!request->taken.span)
        WEIR_TRY(borrow(request));
    if (request->taken.span)
        return WEIR_OK;
    if (weir_policy_waits_for_device(&request->pool->policy, &request->demand))
        return wait_for_device(request);
    bool waits = request->demand.deferred ||
                 weir_policy_waits_before_growing(&request->pool->policy, &request->demand);
    return waits ? wait_briefly(request) : grow_or_wait(request);
}

static weir_status climb(struct compute_pool *pool, uint64_t size, struct stream *stream, struct taken *taken)
{
    struct request request = {.pool = pool,
                              .device = pool->base.device,
                              .demand = {.stream = stream, .size = size, .zone = zone_for(size)}};
    weir_status status = WEIR_OK;
    while (status == WEIR_OK && !request.taken.span)
        status = climb_once(&request);
    if (request.demand.waited)
        end_waiting(&request);
    *taken = request.taken;
    return status;
}

weir_status weir_compute_alloc(struct compute_pool *pool, uint64_t size, struct stream *stream,
                               weir_address *address)
{
    struct device *device = pool->base.device;
    uint64_t rounded = round_up(size, WEIR_ALIGNMENT);
    ASSERT_LOCKED(device);
    ASSERT(size && size <= BIN_SIZE_LIMIT && stream->references && stream->free_list);
    WEIR_TRY(weir_graph_blocks_sweep(&pool->graph_blocks));
    if (!list_empty(&device->uses.released))
        WEIR_TRY(weir_collect(device));
    if (pool->heap.view_freed) /* at once, or the layout would differ from one step to the next */
        WEIR_TRY(weir_aliases_return(pool));
    WEIR_TRY(prepare(pool));
    struct taken taken = take_fit(&pool->heap, stream, rounded);
    if (!taken.span)
        WEIR_TRY(climb(pool, rounded, stream, &taken));
    const struct block *block = start_in_span(pool, taken.span, size, stream, taken.fence);
    emit_allocated(block, 0, 0);
    *address = block->address;
    return WEIR_OK;
}
