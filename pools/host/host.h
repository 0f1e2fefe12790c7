/* The pinned host pool, which all of an allocator's devices share.
 *
 * Buffers lie in segments, each one call to the driver (segments.h). A freed buffer is pending until its
 * fences pass (fences.h). A small one then goes to a cache of its size class, from which the next
 * allocation takes it in constant time (cache.h); a large one goes back to its segment (large.h).
 *
 * One lock guards the pool. It is taken after the allocator's and before a device's, and is let go around
 * every wait and every call that locks or unlocks memory. Every function in this folder is called with it
 * held, unless it says otherwise. */
#ifndef WEIR_POOLS_HOST_HOST_H
#define WEIR_POOLS_HOST_HOST_H

#include "pools/host/pool.h"

/* Both are called without the lock. The pool's allocate needs some device to have started. */
weir_status weir_host_pool_open(weir_driver *driver, struct device *_Atomic *devices, int device_count,
                                const struct weir_options *options, struct host_pool **opened);
void weir_host_pool_configure(struct host_pool *pool, const struct weir_options *options);

weir_status weir_host_pool_reclaim_unjoined(struct host_pool *pool);

#endif
