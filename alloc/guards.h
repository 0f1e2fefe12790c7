/* A guarded heap, for finding overruns: every block ends where a gap begins.
 *
 * A block is taken only from the top of a hole that lies below a gap, and new mappings keep a granule away
 * from both ends of theirs (plan.h). Nothing is ever placed in front of a block, so each takes whole pages.
 */
#ifndef WEIR_ALLOC_GUARDS_H
#define WEIR_ALLOC_GUARDS_H

#include "alloc/holes.h"

/* In place of weir_holes_take_any. The cost is linear in the number of holes. */
struct taken weir_guards_take(struct heap *heap, struct stream *stream, enum zone zone, uint64_t size,
                              bool *awaitable);

#endif
