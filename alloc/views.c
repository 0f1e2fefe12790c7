#include "alloc/views.h"

#include "alloc/arena.h"
#include "alloc/pages.h"

static struct arena *view_of(struct list *link)
{
    return CONTAINER_OF(link, struct arena, view.link);
}

static void let_go(struct heap *heap, struct span *kept)
{
    list_splice(&heap->stale, &kept->link, &kept->link);
}

static void dissolve(struct heap *heap, struct arena *view)
{
    for (struct span *span = view->first; span; span = span->right)
        if (span->state == SPAN_STALE)
            let_go(heap, span);
    for (struct page *page = NULL; (page = weir_arena_next_page(heap, view, page));) {
        let_go(heap, page->home);
        page->home = NULL;
    }
    list_splice(&heap->dissolved, &view->view.link, &view->view.link);
}

void weir_views_limit(struct heap *heap, size_t count, uint64_t bytes)
{
    for (struct list *link = heap->views.prev, *older; link != &heap->views; link = older) {
        uint64_t size = view_of(link)->view.size;
        older = link->prev;
        if (!count || size > bytes) {
            dissolve(heap, view_of(link));
        } else {
            count--;
            bytes -= size;
        }
    }
}

/* NULL if the page is not idle. */
static struct planned_page *planned(const struct plan *plan, const struct page *page)
{
    return page->place < plan->count && plan->pages[page->place].page == page ? &plan->pages[page->place]
                                                                              : NULL;
}

static bool is_ready(const struct plan *plan, const struct arena *view)
{
    for (const struct span *span = view->first; span; span = span->right)
        if (span->state != SPAN_GAP && (span->state != SPAN_STALE || !planned(plan, span->page)))
            return false;
    return true;
}

struct arena *weir_view_find(struct heap *heap, const struct plan *plan, uint64_t size)
{
    LIST_EACH (link, &heap->views)
        if (view_of(link)->view.size == size && is_ready(plan, view_of(link)))
            return view_of(link);
    return NULL;
}

static weir_status map_pages(struct heap *heap, const struct plan *plan, struct arena *view)
{
    weir_driver *driver = heap->driver;
    struct span *gap = view->first;
    for (size_t i = 0; gap->address < view->address + view->view.size; i++) {
        struct page *page = plan->pages[i].page;
        WEIR_TRY(heap_prepare(heap, 1));
        WEIR_TRY(driver->map(driver, heap->device, gap->address, page->size, page->handle));
        heap_count_map(heap, page->size);
        heap->stats->counters[WEIR_COUNTER_PAGE_MOVES]++;
        struct span *span = weir_arena_claim(heap, gap, gap->address, page->size);
        weir_pages_keep(heap, span, page);
        gap = span->right;
    }
    return driver->set_access(driver, heap->device, view->address, gap->address - view->address);
}

weir_status weir_view_make(struct heap *heap, const struct plan *plan, uint64_t size, struct arena **made)
{
    /* The last page may overshoot, and still leaves a gap, which ends every walk. */
    WEIR_TRY(weir_arena_add(heap, ZONE_VIEW,
                            round_up(size, heap->granule) + max_u64(heap->largest_page, heap->granule)));
    struct arena *view = *made = arena_of(heap->arenas.prev);
    view->view.size = size;
    list_append(&heap->views, &view->view.link);
    uint64_t start = heap->driver->now(heap->driver);
    weir_status status = map_pages(heap, plan, view);
    heap->stats->counters[WEIR_COUNTER_MAPPING_NS] += heap->driver->now(heap->driver) - start;
    if (status != WEIR_OK)
        dissolve(heap, view);
    return status;
}

static void narrow_plan(struct plan *plan, const struct arena *view)
{
    size_t count = 0;
    for (const struct span *span = view->first; span->state == SPAN_STALE; span = span->right)
        planned(plan, span->page)->chosen = true;
    for (size_t i = 0; i < plan->count; i++)
        if (plan->pages[i].chosen)
            plan->pages[count++] = plan->pages[i];
    plan->count = count;
}

weir_status weir_view_take(struct heap *heap, struct plan *plan, struct arena *view, struct taken *taken)
{
    struct span *block = view->first;
    narrow_plan(plan, view);
    WEIR_TRY(weir_pages_lift(heap, plan));
    for (struct span *span = block; span->state == SPAN_STALE; span = block->right) {
        weir_pages_revive(heap, span, plan->stream, span->page->home->fence);
        if (span != block)
            weir_span_absorb_right(heap, block);
    }
    *taken = weir_holes_cut(heap, block, block->address, view->view.size);
    list_splice(&heap->views, &view->view.link, &view->view.link);
    return WEIR_OK;
}

struct arena *weir_view_freed(struct heap *heap)
{
    if (!heap->view_freed)
        return NULL;
    LIST_EACH_SAFE (link, &heap->views) {
        const struct span *block = view_of(link)->first;
        if (block->state != SPAN_HOLE)
            continue;
        if (block->right->state == SPAN_GAP)
            return view_of(link);
        dissolve(heap, view_of(link)); /* two streams have parts of its last page */
    }
    heap->view_freed = false;
    return NULL;
}

weir_status weir_view_return(struct heap *heap, struct plan *plan, struct arena *view)
{
    weir_plan_reset(plan, view->first->owner);
    for (struct page *page = NULL; (page = weir_arena_next_page(heap, view, page));)
        WEIR_TRY(weir_plan_add(plan, page, view->first));
    WEIR_TRY(weir_pages_lift(heap, plan));
    for (size_t i = 0; i < plan->count; i++) {
        struct page *page = plan->pages[i].page;
        struct span *home = plan->pages[i].before.home;
        weir_pages_revive(heap, home, plan->stream, page->home->fence);
        weir_holes_add(heap, home);
        page->home = NULL;
    }
    return WEIR_OK;
}
