#include "pools/compute/ladder.h"

#include "alloc/guards.h"
#include "alloc/pages.h"
#include "alloc/views.h"
#include "pools/block.h"
#include "pools/budget.h"
#include "pools/compute/alias_cache.h"
#include "pools/in_flight.h"
#include "pools/inspect.h"
#include "pools/pressure.h"
#include "pools/wait.h"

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

struct request {
    struct device *device;
    struct stream *stream;
    uint64_t size;
    enum zone zone;
    struct taken taken;
    struct demand demand; /* as of the latest plan */
    bool awaitable;       /* a hole that fits lies behind fences that are not stalled */
    uint64_t room;        /* for growth within the slack */
    uint64_t wait_start, timed_from;
    uint64_t progress_at, outstanding; /* when the bytes that it waits for last fell, and to how many */
    unsigned refusals;
    bool deferred; /* it could move pages, but had better wait */
    bool waited, timed_out, card_full;
};

static uint64_t *counters_of(struct device *device)
{
    return device->stats[WEIR_POOL_COMPUTE].counters;
}

static uint64_t compute_bytes(const struct device *device, weir_gauge gauge)
{
    return stats_current(&device->stats[WEIR_POOL_COMPUTE], gauge);
}

/* Whatever lets the lock go, or free lists a block, may use these up. */
static weir_status prepare(struct device *device)
{
    WEIR_TRY(index_make_room(&device->blocks));
    return heap_prepare(&device->heap, TAKE_CUTS);
}

static weir_status catch_up(struct device *device, struct stream *stream)
{
    bool foreign = weir_holes_foreign_bytes(&device->heap, stream) != 0;
    if (foreign)
        weir_fences_share(&device->streams);
    if (foreign || held_bytes(device))
        WEIR_TRY(weir_fences_mark(&device->streams, stream));
    WEIR_TRY(weir_reclaim(device));
    WEIR_TRY(weir_uses_hand_over(&device->uses, stream));
    WEIR_TRY(weir_collect(device));
    WEIR_TRY(weir_loans_return(device));
    return prepare(device);
}

static struct taken take_fit(struct heap *heap, struct stream *stream, uint64_t size)
{
    return heap->guarded ? (struct taken){0} : weir_holes_take_fit(heap, stream, zone_for(size), size);
}

static struct taken take_any(struct request *request, enum zone zone)
{
    struct heap *heap = &request->device->heap;
    return (heap->guarded ? weir_guards_take : weir_holes_take_any)(heap, request->stream, zone,
                                                                    request->size, &request->awaitable);
}

static weir_status reuse(struct request *request)
{
    struct heap *heap = &request->device->heap;
    WEIR_TRY(catch_up(request->device, request->stream));
    request->awaitable = false;
    request->taken = take_fit(heap, request->stream, request->size);
    if (!request->taken.span)
        request->taken = take_any(request, request->zone);
    return WEIR_OK;
}

static weir_status measure_room(struct request *request)
{
    struct device *device = request->device;
    request->demand = (struct demand){
        .size = request->size,
        .live = compute_bytes(device, WEIR_GAUGE_LIVE_BYTES) + request->size,
        .allowance = weir_in_flight_allowance(device, request->stream, request->size),
        .freed = device->heap.freed_bytes - device->heap.freed_before_trim,
        .freed_elsewhere = device->heap.freed_bytes - request->stream->free_list->freed_bytes};
    uint64_t target = weir_slack_target(&device->slack, &device->options, &request->demand);
    uint64_t room = excess(target, compute_bytes(device, WEIR_GAUGE_RESERVED_BYTES));
    request->room = round_down(room, device->heap.granule);
    if (request->room) {
        WEIR_TRY(weir_budget_spare_room(device, &room));
        request->room = min_u64(request->room, room);
    }
    return WEIR_OK;
}

static uint64_t missing_bytes(const struct plan *plan)
{
    return excess(plan->site.shortfall, plan->idle_bytes);
}

static void note_moves(struct request *request, uint64_t pages)
{
    struct device *device = request->device;
    uint64_t bytes = device->plan.idle_bytes;
    counters_of(device)[WEIR_COUNTER_SLACK_WIDENINGS] +=
        weir_slack_note_move(&device->slack, &device->options, &request->demand, pages, bytes);
    weir_loans_note_moves(device, bytes);
}

static uint64_t page_size_for(const struct request *request)
{
    const struct device *device = request->device;
    uint64_t wanted = weir_slack_page_size(&device->slack, &device->options, &request->demand);
    return max_u64(round_down(wanted, device->heap.granule), device->heap.granule);
}

/* Carries out the device's plan, with new pages for what is missing; whole ones, if the slack has room. */
static weir_status carry_out(struct request *request)
{
    struct device *device = request->device;
    struct plan *plan = &device->plan;
    uint64_t page_size = page_size_for(request);
    uint64_t fresh = missing_bytes(plan), moves = plan->count;
    uint64_t whole = (fresh + page_size - 1) / page_size * page_size;
    if (whole <= request->room)
        fresh = min_u64(whole, site_room(&plan->site) - plan->idle_bytes);
    if (moves) /* so that the old mappings can go soon */
        WEIR_TRY(weir_fences_mark(&device->streams, request->stream));
    weir_status status = weir_pages_map(&device->heap, plan, fresh, page_size, &request->taken);
    weir_notify_pages(device);
    if (status == WEIR_ERROR_OUT_OF_MEMORY)
        weir_budget_doubt(device);
    if (status == WEIR_OK && moves)
        note_moves(request, moves);
    return status;
}

static weir_status make_plan(struct request *request, bool snug)
{
    struct device *device = request->device;
    struct plan *plan = &device->plan;
    device->heap.largest_page = max_u64(device->heap.largest_page, device->options.max_page);
    weir_plan_reset(plan, request->stream);
    WEIR_TRY(weir_plan_site(&device->heap, plan, request->zone, request->size, snug));
    if (snug && request->size >= MANY_PAGES * page_size_for(request))
        weir_plan_set_apart(&device->heap, plan);
    uint64_t shortfall = plan->site.shortfall;
    return shortfall <= request->room ? WEIR_OK : weir_plan_gather(&device->heap, plan, shortfall);
}

/* A snug site maps the least, but may put idle pages out of reach. */
static weir_status make_best_plan(struct request *request)
{
    const struct plan *plan = &request->device->plan;
    WEIR_TRY(make_plan(request, true));
    uint64_t missing = missing_bytes(plan);
    if (missing <= request->room || !plan->cramped)
        return WEIR_OK;
    WEIR_TRY(make_plan(request, false));
    return missing_bytes(plan) <= missing ? WEIR_OK : make_plan(request, true);
}

static bool may_wait(const struct request *request)
{
    return request->device->options.wait_timeout && !request->timed_out && !request->card_full;
}

/* A move would take the host's time only to let it run further ahead. */
static bool had_better_wait(const struct request *request)
{
    const struct device *device = request->device;
    return device->plan.count && request->zone == ZONE_LARGE && may_wait(request) && !device->slack.stalled &&
           weir_in_flight_surplus(device, request->size);
}

/* In place of the plan's moves. If it takes nothing, it leaves the same plan. */
static weir_status try_view(struct request *request)
{
    struct device *device = request->device;
    bool calm = !request->waited && held_bytes(device) <= request->size / 4;
    bool may_make = calm && !device->heap.guarded && weir_slack_repeats(&device->slack, &request->demand);
    if (!weir_loans_possible(device, may_make))
        return WEIR_OK;
    WEIR_TRY(weir_loans_take(device, request->size, may_make, &request->taken));
    return request->taken.span ? WEIR_OK : make_best_plan(request);
}

/* If it takes nothing, it leaves a plan that has all the idle pages. */
static weir_status remap(struct request *request)
{
    const struct plan *plan = &request->device->plan;
    WEIR_TRY(measure_room(request));
    WEIR_TRY(make_best_plan(request));
    request->deferred = had_better_wait(request);
    if (request->deferred)
        return WEIR_OK;
    if (plan->count && request->zone == ZONE_LARGE && missing_bytes(plan) <= request->room)
        WEIR_TRY(try_view(request));
    while (!request->taken.span && missing_bytes(plan) <= request->room) {
        weir_status status = carry_out(request);
        if (status != WEIR_ERROR_OUT_OF_MEMORY)
            return status;
        bool was_move = !request->room;
        request->room = 0; /* the card is fuller than it was */
        WEIR_TRY(make_best_plan(request));
        if (was_move)
            break;
    }
    return WEIR_OK;
}

/* A hole of another zone may pin a page for long, but that is better than waiting or growing. A full card
 * takes even the rest of a view's last page, which can then no longer go home. */
static weir_status borrow(struct request *request)
{
    struct heap *heap = &request->device->heap;
    WEIR_TRY(prepare(request->device));
    if (request->card_full)
        weir_views_limit(heap, 0, 0);
    for (enum zone zone = 0; zone < ZONE_COUNT && !request->taken.span; zone++)
        if (zone != request->zone && (zone != ZONE_VIEW || request->card_full))
            request->taken = take_any(request, zone);
    return WEIR_OK;
}

static bool waiting_may_help(const struct request *request)
{
    const struct device *device = request->device;
    uint64_t lacking = min_u64(excess(missing_bytes(&device->plan), request->room), WORTH_A_WAIT);
    lacking = min_u64(excess(lacking, device->plan.pending_bytes), request->size);
    for (struct list *link = device->uses.held.next; link != &device->uses.held && lacking; link = link->next)
        if (!buffer_of(link)->bound && weir_buffer_awaitable(&device->uses, buffer_of(link)))
            lacking = excess(lacking, buffer_of(link)->size);
    return request->awaitable || !lacking;
}

static uint64_t outstanding_bytes(const struct device *device)
{
    return missing_bytes(&device->plan) + held_bytes(device);
}

static void begin_waiting(struct request *request)
{
    struct device *device = request->device;
    if (request->waited)
        return;
    request->waited = true;
    request->outstanding = outstanding_bytes(device);
    request->wait_start = request->timed_from = request->progress_at = device->driver->now(device->driver);
    counters_of(device)[WEIR_COUNTER_HOST_WAITS]++;
}

static void end_waiting(struct request *request)
{
    struct device *device = request->device;
    uint64_t waited = device->driver->now(device->driver) - request->wait_start;
    counters_of(device)[WEIR_COUNTER_HOST_WAIT_NS] += waited;
    EMIT(device_trace(device), EVENT_WAITED, .size = request->size, .stream = stream_number(request->stream),
         .value = waited,
         .flags = (request->timed_out ? WAIT_TIMED_OUT : 0U) | (request->card_full ? WAIT_CARD_FULL : 0U));
}

/* A large block may need many fences, and the timeout is for each. Only a new low counts, so this ends;
 * and only one that is lower by the smallest page, or a trickle of tiny blocks would prolong a wait in vain.
 */
static void note_progress(struct request *request)
{
    struct device *device = request->device;
    uint64_t outstanding = outstanding_bytes(device);
    if (outstanding + device->heap.granule > request->outstanding)
        return;
    request->outstanding = outstanding;
    request->progress_at = device->driver->now(device->driver);
}

static weir_status wait_briefly(struct request *request)
{
    struct device *device = request->device;
    uint64_t timeout = device->options.wait_timeout;
    begin_waiting(request);
    note_progress(request);
    WEIR_TRY(weir_wait_for_change(device, request->timed_from, timeout, true, &request->timed_out));
    if (request->timed_out && request->progress_at > request->timed_from) {
        request->timed_from = request->progress_at;
        request->timed_out = false;
    }
    if (request->timed_out) {
        weir_fences_stall(&device->streams, request->timed_from + timeout / 2);
        counters_of(device)[WEIR_COUNTER_WAIT_TIMEOUTS]++;
        device->slack.stalled |= request->deferred;
    }
    return WEIR_OK;
}

static weir_status give_up(struct request *request)
{
    return weir_budget_exhausted(request->device, &request->device->stats[WEIR_POOL_COMPUTE], request->size);
}

static weir_status relieve(struct request *request)
{
    request->card_full = true;
    counters_of(request->device)[WEIR_COUNTER_FULL_CARD]++;
    weir_views_limit(&request->device->heap, 0, 0); /* their mappings stand in the way of moves */
    weir_budget_relieve(request->device, request->size);
    return device_usable(request->device);
}

static weir_status wait_on_full_card(struct request *request, uint64_t room)
{
    struct device *device = request->device;
    struct reclaimable reclaimable = weir_compute_outlook(device);
    uint64_t lacking =
        excess(request->size,
               max_u64(reclaimable.largest_hole, reclaimable.page_bytes + reclaimable.largest_ends + room));
    bool hopeful;
    if (!lacking)
        begin_waiting(request);
    WEIR_TRY(weir_await_memory(device, request->stream, request->wait_start, lacking, &hopeful));
    return hopeful ? WEIR_OK : give_up(request);
}

static weir_status grow_or_wait(struct request *request)
{
    uint64_t room, missing = missing_bytes(&request->device->plan);
    WEIR_TRY(weir_budget_room(request->device, &room));
    if (missing <= room) {
        weir_status status = carry_out(request);
        if (status != WEIR_ERROR_OUT_OF_MEMORY)
            return status;
    }
    if (!request->card_full)
        return relieve(request);
    if (!missing || missing + NEARLY_FULL <= room)
        return ++request->refusals < MOST_REFUSALS ? WEIR_OK : give_up(request);
    return wait_on_full_card(request, room);
}

static weir_status climb_once(struct request *request)
{
    WEIR_TRY(reuse(request));
    if (!request->taken.span)
        WEIR_TRY(remap(request));
    if (!request->taken.span)
        WEIR_TRY(borrow(request));
    if (request->taken.span)
        return WEIR_OK;
    if (request->deferred)
        return wait_briefly(request);
    bool patient = may_wait(request) && missing_bytes(&request->device->plan);
    return patient && waiting_may_help(request) ? wait_briefly(request) : grow_or_wait(request);
}

static weir_status climb(struct device *device, uint64_t size, struct stream *stream, struct taken *taken)
{
    struct request request = {.device = device, .stream = stream, .size = size, .zone = zone_for(size)};
    weir_status status = WEIR_OK;
    while (status == WEIR_OK && !request.taken.span)
        status = climb_once(&request);
    if (request.waited)
        end_waiting(&request);
    *taken = request.taken;
    return status;
}

weir_status weir_compute_alloc(struct device *device, uint64_t size, struct stream *stream,
                               weir_address *address)
{
    uint64_t rounded = round_up(size, WEIR_ALIGNMENT);
    if (!list_empty(&device->uses.released))
        WEIR_TRY(weir_collect(device));
    if (device->heap.view_freed) /* at once, or the layout would differ from one step to the next */
        WEIR_TRY(weir_loans_return(device));
    WEIR_TRY(prepare(device));
    struct taken taken = take_fit(&device->heap, stream, rounded);
    if (!taken.span)
        WEIR_TRY(climb(device, rounded, stream, &taken));
    *address =
        weir_block_start(device, (struct home){.span = taken.span}, size, stream, taken.fence)->address;
    slack_note_allocation(&device->slack, compute_bytes(device, WEIR_GAUGE_LIVE_BYTES));
    return WEIR_OK;
}
