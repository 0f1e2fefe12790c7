#include "pools/release.h"

#include "alloc/pages.h"
#include "pools/block.h"
#include "pools/budget.h"
#include "pools/wait.h"

#define RECHECK_NS UINT64_C(100000000)

struct outlook weir_compute_outlook(struct device *device)
{
    LIST_EACH (link, &device->uses.held)
        block_of(buffer_of(link))->span->returning = weir_buffer_fenced(buffer_of(link));
    LIST_EACH (link, &device->uses.released)
        block_of(buffer_of(link))->span->returning = true;
    return weir_heap_outlook(&device->heap);
}

static bool fences_hold_memory(const struct device *device, const struct stream *stream)
{
    const struct heap *heap = &device->heap;
    LIST_EACH (link, &device->uses.held)
        if (weir_buffer_fenced(buffer_of(link)))
            return true;
    return weir_holes_foreign_bytes(heap, stream) || !list_empty(stream ? &heap->leaving : &heap->stale);
}

weir_status weir_compute_await(struct device *device, struct stream *stream, uint64_t start, bool *hopeful)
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
    WEIR_TRY(weir_fences_mark(&device->streams, NULL));
    WEIR_TRY(weir_reclaim(device));
    weir_plan_reset(&device->plan, NULL);
    WEIR_TRY(weir_plan_gather(&device->heap, &device->plan, bytes));
    return weir_pages_release(&device->heap, &device->plan);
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
    if (mode == WEIR_TRIM_WAIT)
        WEIR_TRY(await_freed_blocks(device));
    WEIR_TRY(weir_compute_release(device, UINT64_MAX));
    device->slack =
        (struct slack){.peak = stats_current(&device->stats[WEIR_POOL_COMPUTE], WEIR_GAUGE_LIVE_BYTES)};
    weir_budget_doubt(device);
    return WEIR_OK;
}
