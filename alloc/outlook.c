#include "alloc/outlook.h"

#include "alloc/arena.h"

static void add_hole(const struct heap *heap, const struct arena *arena, weir_address start, weir_address end,
                     struct outlook *outlook)
{
    if (start == end)
        return;
    const struct page *first = weir_arena_page(heap, arena, start),
                      *last = weir_arena_page(heap, arena, end - 1);
    uint64_t whole = excess(last->address + last->size == end ? end : last->address,
                            first->address == start ? start : first->address + first->size);
    outlook->largest_hole = max_u64(outlook->largest_hole, end - start);
    outlook->page_bytes += whole;
    outlook->largest_ends = max_u64(outlook->largest_ends, end - start - whole);
}

static void add_arena(const struct heap *heap, const struct arena *arena, struct outlook *outlook)
{
    weir_address start = arena->address;
    for (struct span *span = arena->first; span; span = span->right) {
        if (span->state != SPAN_HOLE && !span->returning) {
            add_hole(heap, arena, start, span->address, outlook);
            start = span_end(span);
        }
        span->returning = false;
    }
    add_hole(heap, arena, start, arena->address + arena->size, outlook);
}

struct outlook weir_heap_outlook(struct heap *heap)
{
    struct outlook outlook = {0};
    LIST_EACH (link, &heap->arenas)
        add_arena(heap, arena_of(link), &outlook);
    LIST_EACH (link, &heap->leaving)
        outlook.page_bytes += page_of(link)->size;
    return outlook;
}
