#include "pools/compute/alias_cache.h"

#include "alloc/views.h"
#include "pools/inspect.h"

enum {
    MOST_VIEWS = 128,
    MOST_PEAKS = 2, /* of addresses, in all views */
    MOVES_A_REPAYMENT = 16
};

bool weir_loans_possible(const struct device *device, bool may_make)
{
    return !device->slack.loans.refused && (may_make || !list_empty(&device->heap.views));
}

static void settle_account(struct device *device, uint64_t debt)
{
    struct slack *slack = &device->slack;
    slack->loans.debt = debt;
    slack->loans.refused = debt > slack->peak;
    weir_views_limit(&device->heap, slack->loans.refused ? 0 : MOST_VIEWS, MOST_PEAKS * slack->peak);
}

weir_status weir_loans_take(struct device *device, uint64_t size, bool may_make, struct taken *taken)
{
    struct heap *heap = &device->heap;
    struct plan *plan = &device->plan;
    uint64_t debt = excess(device->slack.loans.debt, plan->idle_bytes);
    weir_plan_reset(plan, plan->stream);
    WEIR_TRY(weir_plan_gather(heap, plan, UINT64_MAX));
    struct arena *view = weir_view_find(heap, plan, size);
    if (!view) {
        if (!may_make || plan->idle_bytes < size)
            return WEIR_OK;
        debt = device->slack.loans.debt + size;
        /* This one may displace another, whose mappings can go only once their fences are marked. */
        WEIR_TRY(weir_fences_mark(&device->streams, plan->stream));
        weir_status status = weir_view_make(heap, plan, size, &view);
        if (status != WEIR_OK) /* a move may need less */
            return status == WEIR_ERROR_OUT_OF_MEMORY ? WEIR_OK : status;
    }
    WEIR_TRY(weir_view_take(heap, plan, view, taken));
    weir_notify_pages(device);
    settle_account(device, debt);
    return WEIR_OK;
}

weir_status weir_loans_return(struct device *device)
{
    for (struct arena *view; (view = weir_view_freed(&device->heap));) {
        WEIR_TRY(weir_view_return(&device->heap, &device->plan, view));
        weir_notify_pages(device);
    }
    return WEIR_OK;
}

void weir_loans_note_moves(struct device *device, uint64_t bytes)
{
    struct slack *slack = &device->slack;
    slack->loans.debt = excess(slack->loans.debt, bytes / MOVES_A_REPAYMENT);
    slack->loans.refused = slack->loans.refused && slack->loans.debt;
}
