/* An allocation in a communication pool: its place, a new segment if there is none, and its stream's waits.
 */
#ifndef WEIR_POOLS_COMM_ALLOCATE_H
#define WEIR_POOLS_COMM_ALLOCATE_H

#include "pools/comm/pool.h"

/* size is from 1 to BIN_SIZE_LIMIT. The caller holds a reference to stream. With a spot, the block goes there
 * or nowhere, and then address is left as it was. */
weir_status weir_comm_pool_alloc(weir_comm_pool *pool, const struct spot *spot, uint64_t size,
                                 struct stream *stream, weir_address *address);

#endif
