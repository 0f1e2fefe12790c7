#include "alloc/pins.h"

#include "alloc/arena.h"
#include "alloc/views.h"

weir_address weir_pins_add(struct heap *heap, const struct arena *arena, weir_address start, weir_address end)
{
    if (weir_arena_page(heap, arena, start)->home) /* or it would go back there */
        weir_views_limit(heap, 0, 0);
    while (start < end) {
        struct page *page = weir_arena_page(heap, arena, start);
        heap->pinned_pages += !page->pinned;
        page->pinned = true;
        start = page->address + page->size;
    }
    return start;
}

static void unpin_within(struct heap *heap, const struct arena *arena, weir_address start, weir_address end)
{
    for (weir_address at = start; at < end;) {
        struct page *page = weir_arena_page(heap, arena, at);
        at = page->address + page->size;
        if (page->pinned && page->address >= start && at <= end) {
            page->pinned = false;
            page->share_number = 0; /* it may now move to where an old handle would take it for its own */
            heap->pinned_pages--;
        }
    }
}

/* Holes of different streams may share a page. */
static void unpin_in_arena(struct heap *heap, const struct arena *arena)
{
    weir_address start = arena->address;
    for (const struct span *span = arena->first; span; span = span->right) {
        if (span->state != SPAN_HOLE)
            start = span_end(span);
        else if (!span->right || span->right->state != SPAN_HOLE)
            unpin_within(heap, arena, start, span_end(span));
    }
}

bool weir_pins_drop(struct heap *heap)
{
    size_t before = heap->pinned_pages;
    for (struct list *link = heap->arenas.next; link != &heap->arenas && heap->pinned_pages;
         link = link->next)
        unpin_in_arena(heap, arena_of(link));
    return heap->pinned_pages < before;
}
