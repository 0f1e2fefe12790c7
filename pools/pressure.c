#include "pools/pressure.h"

#include "alloc/pages.h"
#include "alloc/views.h"
#include "pools/block.h"
#include "pools/budget.h"
#include "pools/inspect.h"
#include "pools/private/memory.h"
#include "pools/wait.h"

#define RECHECK_NS UINT64_C(100000000)

struct reclaimable weir_compute_outlook(struct device *device)
{
    LIST_EACH (link, &device->uses.held)
        if (block_of(buffer_of(link))->span)
            block_of(buffer_of(link))->span->returning = weir_buffer_fenced(buffer_of(link));
    LIST_EACH (link, &device->uses.released)
        if (block_of(buffer_of(link))->span)
            block_of(buffer_of(link))->span->returning = true;
    return weir_heap_reclaimable(&device->heap);
}

static bool fences_hold_memory(const struct device *device, const struct stream *stream)
{
    const struct heap *heap = &device->heap;
    LIST_EACH (link, &device->uses.held)
        if (weir_buffer_fenced(buffer_of(link)))
            return true;
    return weir_holes_foreign_bytes(heap, stream) || !list_empty(stream ? &heap->leaving : &heap->stale);
}

static weir_status await_compute_pool(struct device *device, struct stream *stream, uint64_t start,
                                      bool *hopeful)
{
    uint64_t advances = device->streams.clock.advances;
    bool timed_out;
    *hopeful = !list_empty(&device->uses.released);
    if (*hopeful || !fences_hold_memory(device, stream))
        return WEIR_OK;
    WEIR_TRY(weir_fences_mark(&device->streams, stream));
    *hopeful = device->streams.clock.advances != advances;
    if (*hopeful)
        return WEIR_OK;
    WEIR_TRY(weir_fences_pending(&device->streams, UINT64_MAX, hopeful));
    uint64_t until = device->driver->now(device->driver) - start + RECHECK_NS;
    return *hopeful ? weir_wait_for_change(device, start, until, false, &timed_out) : WEIR_OK;
}

weir_status weir_compute_release(struct device *device, uint64_t bytes)
{
    weir_views_limit(&device->heap, 0, 0);
    WEIR_TRY(weir_fences_mark(&device->streams, NULL));
    WEIR_TRY(weir_reclaim(device));
    weir_plan_reset(&device->plan, NULL);
    WEIR_TRY(weir_plan_gather(&device->heap, &device->plan, bytes));
    weir_status status = weir_pages_release(&device->heap, &device->plan);
    weir_notify_pages(device);
    return status;
}

/* Other threads' later frees are not waited for. */
static weir_status await_freed_blocks(struct device *device)
{
    uint64_t start = device->driver->now(device->driver);
    WEIR_TRY(weir_fences_mark(&device->streams, NULL));
    for (uint64_t tick = device->streams.clock.tick;;) {
        bool pending;
        WEIR_TRY(weir_reclaim(device));
        WEIR_TRY(weir_fences_pending(&device->streams, tick, &pending));
        if (!pending || !fences_hold_memory(device, NULL))
            return WEIR_OK;
        WEIR_TRY(weir_pause_and_poll(device, start, false));
    }
}

weir_status weir_compute_trim(struct device *device, weir_trim_mode mode)
{
    EMIT(device_trace(device), EVENT_TRIM, .value = mode == WEIR_TRIM_WAIT ? TRIM_WAIT : TRIM_IDLE);
    if (mode == WEIR_TRIM_WAIT)
        WEIR_TRY(await_freed_blocks(device));
    if (mode == WEIR_TRIM_WAIT && device->options.debug_poison) /* for their fills */
        WEIR_TRY(await_freed_blocks(device));
    WEIR_TRY(weir_compute_release(device, UINT64_MAX));
    WEIR_TRY(weir_private_give_back(device, mode == WEIR_TRIM_WAIT, &(bool){false}));
    device->heap.freed_before_trim = device->heap.freed_bytes;
    device->slack =
        (struct slack){.peak = stats_current(&device->stats[WEIR_POOL_COMPUTE], WEIR_GAUGE_LIVE_BYTES)};
    weir_budget_doubt(device);
    return WEIR_OK;
}

weir_status weir_trim_private_pools(struct device *device)
{
    EMIT(device_trace(device), EVENT_TRIM, .value = TRIM_PRIVATE);
    if (!list_empty(&device->uses.held))
        WEIR_TRY(await_freed_blocks(device));
    WEIR_TRY(weir_collect(device));
    return weir_private_give_back(device, true, &(bool){false});
}

weir_status weir_release_idle_memory(struct device *device)
{
    WEIR_TRY(weir_compute_release(device, UINT64_MAX));
    return weir_private_give_back(device, false, &(bool){false});
}

weir_status weir_await_memory(struct device *device, struct stream *stream, uint64_t start, uint64_t lacking,
                              bool *hopeful)
{
    WEIR_TRY(weir_private_give_back(device, false, hopeful));
    if (*hopeful)
        return WEIR_OK;
    if (!lacking)
        WEIR_TRY(await_compute_pool(device, stream, start, hopeful));
    if (!*hopeful && lacking <= weir_private_idle_bytes(device))
        WEIR_TRY(weir_private_give_back(device, true, hopeful));
    return WEIR_OK;
}

static weir_status measure_lack(struct device *device, uint64_t size, uint64_t *lacking)
{
    uint64_t room, reserved = device_total(device, WEIR_GAUGE_RESERVED_BYTES);
    WEIR_TRY(weir_budget_room(device, &room));
    *lacking = excess(size, room);
    if (device_limit(device)) /* the pools may be above a limit that was lowered */
        *lacking = max_u64(*lacking, excess(reserved + size, device_limit(device)));
    return WEIR_OK;
}

static uint64_t releasable_bytes(const struct device *device)
{
    const weir_stats *stats = &device->stats[WEIR_POOL_COMPUTE];
    return stats_current(stats, WEIR_GAUGE_RESERVED_BYTES) - stats_current(stats, WEIR_GAUGE_LIVE_BYTES);
}

/* Releases what is idle now; *lacking is what is still missing then. */
static weir_status release_idle_pages(struct device *device, uint64_t size, uint64_t *lacking)
{
    uint64_t before;
    WEIR_TRY(measure_lack(device, size, lacking));
    do {
        before = *lacking;
        if (!before || before > releasable_bytes(device))
            return WEIR_OK;
        WEIR_TRY(weir_compute_release(device, before));
        WEIR_TRY(measure_lack(device, size, lacking));
    } while (*lacking < before);
    return WEIR_OK;
}

weir_status weir_make_room(struct device *device, weir_stats *pool, uint64_t size, bool *made)
{
    uint64_t start = device->driver->now(device->driver), lacking;
    bool hopeful = true;
    WEIR_TRY(release_idle_pages(device, size, &lacking));
    if (lacking) {
        stats_count(pool, WEIR_COUNTER_FULL_CARD, 1);
        weir_budget_relieve(device, size);
        WEIR_TRY(device_usable(device));
        WEIR_TRY(release_idle_pages(device, size, &lacking));
    }
    while (lacking && hopeful) {
        WEIR_TRY(weir_await_memory(device, NULL, start,
                                   excess(lacking, weir_compute_outlook(device).page_bytes), &hopeful));
        WEIR_TRY(release_idle_pages(device, size, &lacking));
    }
    *made = !lacking;
    return WEIR_OK;
}
