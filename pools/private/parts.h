/* Placement in a private pool. Sizes, best fit and splitting follow PyTorch's own allocator, so that a graph
 * takes the memory that it would there. */
#ifndef WEIR_POOLS_PRIVATE_PARTS_H
#define WEIR_POOLS_PRIVATE_PARTS_H

#include "pools/private/pool.h"

/* size is from 1 to BIN_SIZE_LIMIT. The caller holds a reference to stream. Without may_grow, *address may be
 * 0. */
weir_status weir_private_pool_alloc(weir_private_pool *pool, uint64_t size, struct stream *stream,
                                    bool may_grow, weir_address *address);
weir_status weir_private_pool_alloc_at(weir_private_pool *pool, weir_address address, uint64_t size,
                                       uint64_t requested);

/* At its block's free: has the segment remember the block's life, if a graph may use it. */
void weir_part_note_graphs(const struct part *part);

/* Frees a part behind a fence of its segment's stream. */
void weir_part_free(struct part *part, struct fence fence);

/* Checks every invariant, and adds the bytes of the parts that are not free. */
weir_status weir_private_pool_check(const weir_private_pool *pool, uint64_t *used_bytes);

#endif
