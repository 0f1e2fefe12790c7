#include "alloc/plan.h"

#include <stdlib.h>

#include "alloc/arena.h"
#include "alloc/holes.h"
#include "base/array.h"

enum {
    SPACING = 2 /* sizes of the block, on each side of it */
};

void weir_plan_reset(struct plan *plan, struct stream *stream)
{
    *plan = (struct plan){.stream = stream, .pages = plan->pages, .capacity = plan->capacity};
}

void weir_plan_destroy(struct plan *plan)
{
    free(plan->pages);
}

weir_status weir_plan_add(struct plan *plan, struct page *page, struct span *hole)
{
    WEIR_TRY(ARRAY_ROOM_IN(plan, pages, 1));
    page->place = plan->count;
    plan->pages[plan->count++] = (struct planned_page){.page = page, .hole = hole, .before = *page};
    return WEIR_OK;
}

static struct span *extensible(struct span *span, const struct plan *plan)
{
    bool usable = span && span->state == SPAN_HOLE && (!span->owner || span->owner == plan->stream);
    return usable && span->size < plan->size ? span : NULL;
}

static uint64_t shortfall_beside(const struct heap *heap, const struct plan *plan, const struct span *hole)
{
    return round_up(plan->size - (hole ? hole->size : 0), heap->granule);
}

static void consider(struct plan *plan, struct site site)
{
    const struct site *best = &plan->site;
    if (site.shortfall + plan->margin + 2 * site.offset > site.gap->size)
        return;
    if (!best->gap || site.shortfall < best->shortfall ||
        (site.shortfall == best->shortfall && site.gap->size < best->gap->size))
        plan->site = site;
}

static void choose_site(const struct heap *heap, struct plan *plan, enum zone zone)
{
    LIST_EACH (link, &heap->gaps[zone]) {
        struct span *gap = span_of(link);
        if (heap->guarded) {
            consider(plan, (struct site){gap, NULL, NULL, shortfall_beside(heap, plan, NULL), heap->granule});
            continue;
        }
        struct span *below = extensible(gap->left, plan), *above = extensible(gap->right, plan);
        consider(plan, (struct site){gap, below, NULL, shortfall_beside(heap, plan, below), 0});
        if (above)
            consider(plan, (struct site){gap, NULL, above, shortfall_beside(heap, plan, above), 0});
        if (above && below && below->size + gap->size + above->size >= plan->size)
            consider(plan, (struct site){gap, below, above, gap->size, 0});
    }
}

weir_status weir_plan_site(struct heap *heap, struct plan *plan, enum zone zone, uint64_t size, bool snug)
{
    ASSERT_SOME_DEVICE_LOCKED();
    plan->size = size;
    plan->zone = zone;
    plan->margin = snug ? 0 : heap->largest_page;
    choose_site(heap, plan, zone);
    if (plan->site.gap)
        return WEIR_OK;
    WEIR_TRY(
        weir_arena_add(heap, zone, round_up(size, heap->granule) + heap->largest_page + 2 * heap->granule));
    choose_site(heap, plan, zone);
    return WEIR_OK;
}

weir_status weir_plan_overflow(struct heap *heap, struct plan *plan, weir_region region, uint64_t size)
{
    uint64_t mapped = round_up(size, heap->granule), offset = heap->guarded ? heap->granule : 0;
    WEIR_TRY(weir_arena_add(heap, ZONE_OVERFLOW, mapped + heap->largest_page + 3 * heap->granule));
    struct arena *arena = arena_of(heap->arenas.prev);
    arena->region = region;
    list_append(&heap->dissolved, &arena->view.link);
    plan->size = size;
    plan->zone = ZONE_OVERFLOW;
    plan->site = (struct site){.gap = arena->first, .shortfall = mapped, .offset = offset};
    return WEIR_OK;
}

void weir_plan_set_apart(const struct heap *heap, struct plan *plan)
{
    uint64_t mapped = round_up(plan->size, heap->granule);
    struct span *widest = plan->site.gap;
    if (plan->site.shortfall < plan->size / 2)
        return;
    LIST_EACH (link, &heap->gaps[widest->arena->zone])
        if (span_of(link)->size > widest->size)
            widest = span_of(link);
    if (widest->size >= (2 * SPACING + 1) * mapped + heap->largest_page)
        plan->site = (struct site){.gap = widest, .shortfall = mapped, .offset = SPACING * mapped};
}

enum availability {
    PAGE_IDLE,
    PAGE_PENDING,
    PAGE_OUT_OF_REACH
};

/* *cursor walks the hole's stamps as the pages rise. */
static enum availability availability_of(const struct heap *heap, const struct span *hole,
                                         const struct page *page, const struct stamp **cursor)
{
    enum availability worst = PAGE_IDLE;
    while (*cursor && (*cursor)->end <= page->address)
        *cursor = span_next_stamp(hole, *cursor);
    for (const struct stamp *stamp = *cursor; stamp && stamp->start < page->address + page->size;
         stamp = span_next_stamp(hole, stamp)) {
        if (fence_passed(heap->streams, hole->owner, stamp->fence))
            continue;
        if (fence_stalled(heap->streams, hole->owner, stamp->fence))
            return PAGE_OUT_OF_REACH;
        worst = PAGE_PENDING;
    }
    return worst;
}

static bool is_of_its_region(const struct plan *plan, const struct page *page)
{
    return plan->scope.kind != PAGES_OF_REGION || page->region == plan->scope.region;
}

static bool may_take(const struct plan *plan, const struct page *page)
{
    if (page->pinned || page->frozen)
        return false;
    if (plan->stream)
        return page_is_on_card(page) && !page->asleep && is_of_its_region(plan, page);
    return plan->scope.kind == PAGES_OF_HOST ? page->host : is_of_its_region(plan, page);
}

static enum availability offer_of(const struct heap *heap, const struct plan *plan, const struct span *hole,
                                  const struct page *page, const struct stamp **cursor)
{
    if (page->address < hole->address || page->address + page->size > span_end(hole) || !may_take(plan, page))
        return PAGE_OUT_OF_REACH;
    return hole->owner == plan->stream ? PAGE_IDLE : availability_of(heap, hole, page, cursor);
}

/* The highest address in the hole that has so many bytes of idle pages above it, or else its start. */
static weir_address start_of_top(const struct heap *heap, const struct plan *plan, const struct span *hole,
                                 uint64_t bytes)
{
    weir_address at = span_end(hole);
    while (at > hole->address && bytes) {
        const struct page *page = weir_arena_page(heap, hole->arena, at - 1);
        struct stamp whole;
        const struct stamp *cursor = span_first_stamp(hole, &whole);
        if (offer_of(heap, plan, hole, page, &cursor) == PAGE_IDLE && page_is_on_card(page))
            bytes = excess(bytes, page->size);
        at = page->address;
    }
    return max_u64(at, hole->address);
}

static weir_status gather_from(const struct heap *heap, struct plan *plan, struct span *hole, uint64_t wanted)
{
    struct stamp whole;
    const struct stamp *cursor = span_first_stamp(hole, &whole);
    uint64_t missing = wanted - plan->idle_bytes;
    bool gives_top = plan->looks_ahead && hole->size > missing && !span_is_used(hole->right);
    weir_address at = gives_top ? start_of_top(heap, plan, hole, missing) : hole->address;
    while (at < span_end(hole) && plan->idle_bytes < wanted) {
        struct page *page = weir_arena_page(heap, hole->arena, at);
        enum availability availability = offer_of(heap, plan, hole, page, &cursor);
        at = page->address + page->size;
        if (availability == PAGE_IDLE && plan->site.gap &&
            plan->idle_bytes + page->size > site_room(&plan->site)) {
            plan->cramped = true;
        } else if (availability == PAGE_IDLE) {
            WEIR_TRY(weir_plan_add(plan, page, hole));
            plan->idle_bytes += page_is_on_card(page) ? page->size : 0;
        } else if (availability == PAGE_PENDING) {
            plan->pending_bytes += page->size;
        }
    }
    return WEIR_OK;
}

static bool may_give(const struct plan *plan, const struct span *hole)
{
    if (plan->scope.kind == PAGES_OF_HOST && hole->arena->zone != ZONE_OVERFLOW)
        return false;
    if (hole == plan->site.below || hole == plan->site.above || (plan->spares && hole->size >= plan->size))
        return false;
    return !plan->keeps_sides || (hole->arena->zone == ZONE_SIDE) == (plan->zone == ZONE_SIDE);
}

struct donor {
    struct span *hole;
    uint64_t worth; /* of leaving it as it is */
};

static uint64_t block_size(const struct span *span)
{
    return span_is_used(span) ? span->size : 0;
}

static struct donor donor_of(const struct plan *plan, struct span *hole)
{
    uint64_t beside = max_u64(block_size(hole->left), block_size(hole->right));
    return (struct donor){hole, hole->size + (plan->looks_ahead && beside < plan->size ? beside : 0)};
}

/* Writes the holes that may contain a page to donors, unless that is NULL, and counts them. */
static size_t list_donors(struct heap *heap, const struct plan *plan, struct donor *donors)
{
    size_t count = 0;
    struct list *cursor = NULL;
    for (struct free_list *free_list; (free_list = weir_holes_next_free_list(heap, &cursor));) {
        for (enum zone zone = 0; zone < heap->zones; zone++) {
            const struct bins *bins = bins_in(free_list, zone);
            for (struct span *hole = bins ? weir_bins_first(bins, heap->granule) : NULL; hole;
                 hole = weir_bins_next(bins, hole)) {
                if (!may_give(plan, hole))
                    continue;
                if (donors)
                    donors[count] = donor_of(plan, hole);
                count++;
            }
        }
    }
    return count;
}

/* Ties go by position, not by address, so that the choice is the same wherever the driver puts the arenas. */
static int by_worth(const void *a, const void *b)
{
    const struct donor *one = a, *other = b;
    const struct span *x = one->hole, *y = other->hole;
    if (one->worth != other->worth)
        return one->worth < other->worth ? -1 : 1;
    if (x->arena->zone != y->arena->zone)
        return x->arena->zone < y->arena->zone ? -1 : 1;
    uint64_t x_offset = x->address - x->arena->address, y_offset = y->address - y->arena->address;
    return (x_offset < y_offset) - (x_offset > y_offset);
}

weir_status weir_plan_gather(struct heap *heap, struct plan *plan, uint64_t wanted)
{
    ASSERT_SOME_DEVICE_LOCKED();
    plan->cramped = plan->site.below && plan->site.above;
    size_t count = list_donors(heap, plan, NULL);
    if (!count)
        return WEIR_OK;
    struct donor *donors = calloc(count, sizeof *donors);
    if (!donors)
        return WEIR_FAIL_HOST_MEMORY();
    list_donors(heap, plan, donors);
    qsort(donors, count, sizeof *donors, by_worth);
    weir_status status = WEIR_OK;
    for (size_t i = 0; i < count && plan->idle_bytes < wanted && status == WEIR_OK; i++)
        status = gather_from(heap, plan, donors[i].hole, wanted);
    free(donors);
    return status;
}
