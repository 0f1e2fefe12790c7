/* Addresses. Arenas are reserved on demand, several times the card's size each, and kept. */
#ifndef WEIR_ALLOC_ARENA_H
#define WEIR_ALLOC_ARENA_H

#include "alloc/heap.h"

/* Reserves an arena with a gap of at least size bytes. */
weir_status weir_arena_add(struct heap *heap, enum zone zone, uint64_t size);

/* Makes a part of a gap a used span. Needs two prepared cuts. */
struct span *weir_arena_claim(struct heap *heap, struct span *gap, weir_address address, uint64_t size);

/* Makes a span that is in no list, and has nothing mapped, a gap. */
void weir_arena_vacate(struct heap *heap, struct span *span);

struct page *weir_arena_page(const struct heap *heap, const struct arena *arena, weir_address address);

/* Makes page, or NULL, the current one over a range. */
void weir_arena_set_page(const struct heap *heap, struct arena *arena, weir_address address, uint64_t size,
                         struct page *page);

#endif
