/* Finding a buffer, wording the pool's errors, and checking it. */
#ifndef WEIR_POOLS_HOST_INSPECT_H
#define WEIR_POOLS_HOST_INSPECT_H

#include "pools/host/pool.h"

/* The live buffer that holds address, or NULL. */
struct host_buffer *weir_host_pool_find(const struct host_pool *pool, const void *address);

/* Words why pointer is not the start of a live buffer, and returns WEIR_ERROR_INVALID_POINTER. pool may be
 * NULL. */
weir_status weir_host_pool_explain(const struct host_pool *pool, const void *pointer);

/* Counts a failed allocation, and words where every locked byte is. cause may be weir_last_error(). */
weir_status weir_host_pool_exhausted(struct host_pool *pool, uint64_t size, const char *cause);

weir_status weir_host_pool_check(const struct pool *base);

#endif
