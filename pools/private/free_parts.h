/* A pool's free parts: a list of all, and a tree for the best fit.
 *
 * The tree is a treap in the order of stream, kind of segment, size, the segment's age and offset. Addresses
 * differ between ranks, so they only give the priorities, which shape the tree and decide no result. A call
 * takes logarithmic time on average. A part's size and address must not change while it is in the set. The
 * device's lock guards it. */
#ifndef WEIR_POOLS_PRIVATE_FREE_PARTS_H
#define WEIR_POOLS_PRIVATE_FREE_PARTS_H

#include "pools/private/pool.h"

void weir_free_parts_add(struct part *part);
void weir_free_parts_remove(struct part *part);
bool weir_free_parts_has(const struct part *part);

/* The first of stream's free parts that holds size bytes, in segments for that size; or NULL. */
struct part *weir_free_parts_first(const weir_private_pool *pool, const struct stream *stream, uint64_t size);

/* The next best for the same request, or NULL. */
struct part *weir_free_parts_next(const struct part *part);

#endif
