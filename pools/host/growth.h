/* Adding a segment. When the limit, the host or the driver has no room for one, idle segments are unlocked,
 * then pending frees are awaited without bound, then graphs lose their buffers, and only then does the
 * allocation fail. */
#ifndef WEIR_POOLS_HOST_GROWTH_H
#define WEIR_POOLS_HOST_GROWTH_H

#include "pools/host/pool.h"

/* Places a planned request in a new segment, unless it has a place. */
weir_status weir_host_grow(struct host_pool *pool, struct host_request *request);

#endif
