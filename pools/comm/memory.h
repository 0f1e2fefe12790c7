/* A communication pool's segments and windows, coming and going. Their sizes depend on the calls alone. */
#ifndef WEIR_POOLS_COMM_MEMORY_H
#define WEIR_POOLS_COMM_MEMORY_H

#include "pools/comm/pool.h"

/* Has the other pools make room for a segment of size bytes. */
weir_status weir_comm_pool_make_room(weir_comm_pool *pool, uint64_t size);

/* Adds a segment of size bytes, a multiple of the granule.  */
weir_status weir_comm_pool_grow(weir_comm_pool *pool, uint64_t size, enum block_class made_for,
                                struct segment **added);

weir_status weir_comm_pool_reserve(weir_comm_pool *pool, uint64_t size, uint64_t *number);

/* Releases one idle segment or, with number NULL, all of them. */
weir_status weir_comm_pool_release(weir_comm_pool *pool, const uint64_t *number);

#endif
