/* Views: moves that are undone, and cost no driver call when they are made again.
 *
 * A move changes the layout, so the next step of a job with fixed shapes may miss somewhere else, for ever. A
 * view leaves the layout as it was. It is a small arena for one block, over idle pages that it borrows: their
 * mappings at home are kept, they go back there once the block is freed, and the view's mappings are kept in
 * turn. The next step then misses at the same place, and finds the same pages idle.
 *
 * A page has one current address at any time, so nothing else in the heap need know: a kept mapping is a
 * stale one that is not unmapped. Its fence can be forgotten when it is current again, since the page's
 * stamps cover all of its earlier lives. Dissolving a view makes its kept mappings stale, and leaves its
 * pages where they are. */
#ifndef WEIR_ALLOC_VIEWS_H
#define WEIR_ALLOC_VIEWS_H

#include "alloc/holes.h"
#include "alloc/plan.h"

/* These three take a plan with no site, which has gathered every idle page. */

/* A view for size bytes whose pages are all idle, or NULL. */
struct arena *weir_view_find(struct heap *heap, const struct plan *plan, uint64_t size);

/* Makes one of the plan's first pages. It must have at least size bytes. */
weir_status weir_view_make(struct heap *heap, const struct plan *plan, uint64_t size, struct arena **made);

/* Lends such a view its pages, and takes its block. */
weir_status weir_view_take(struct heap *heap, struct plan *plan, struct arena *view, struct taken *taken);

/* A view whose block has been freed, or NULL. There must be none when idle pages are gathered. */
struct arena *weir_view_freed(struct heap *heap);

/* Sends such a view's pages home, and leaves that in plan. */
weir_status weir_view_return(struct heap *heap, struct plan *plan, struct arena *view);

/* Dissolves the least recently used views until at most count are left, of at most bytes in all. */
void weir_views_limit(struct heap *heap, size_t count, uint64_t bytes);

#endif
