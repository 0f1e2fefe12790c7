/* Small buffers that are ready for reuse, by size class, newest first. */
#ifndef WEIR_POOLS_HOST_CACHE_H
#define WEIR_POOLS_HOST_CACHE_H

#include "pools/host/pool.h"

/* size is at most HOST_MOST_SHARED. The second gives NULL if its class has none. */
uint64_t weir_host_class_size(uint64_t size);
struct host_buffer *weir_host_take_cached(struct host_pool *pool, uint64_t size);

/* Takes back a freed buffer that nothing can touch any more. A large one goes to its segment. */
void weir_host_pool_recycle(struct host_pool *pool, struct host_buffer *buffer);

/* Gives the cached buffers back to their segments. */
void weir_host_empty_caches(struct host_pool *pool);

#endif
