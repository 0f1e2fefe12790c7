/* Memory in flight: blocks that have been freed, and that work on another stream still uses. Streams overlap
 * as long as in_flight buffers are on their way; any more only let the host run further ahead. */
#ifndef WEIR_POOLS_IN_FLIGHT_H
#define WEIR_POOLS_IN_FLIGHT_H

#include "pools/device.h"

static inline uint64_t held_bytes(const struct device *device)
{
    const weir_stats *stats = &device->stats[WEIR_POOL_COMPUTE];
    return stats_current(stats, WEIR_GAUGE_ACTIVE_BYTES) - stats_current(stats, WEIR_GAUGE_LIVE_BYTES);
}

/* How far past its peak the compute pool may grow for size bytes on stream, rather than wait. */
uint64_t weir_in_flight_allowance(const struct device *device, const struct stream *stream, uint64_t size);

/* Whether a buffer of about size bytes or more can be waited for, with enough newer ones left for overlap. */
bool weir_in_flight_surplus(const struct device *device, uint64_t size);

#endif
