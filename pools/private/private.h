/* Private pools, for graphs and scopes: segments that never move, each serving one stream. A free is always
 * an unjoined one, and a segment leaves only after the fence over all streams of its last free and of its
 * pool's release.
 *
 *   parts.h       placement
 *   free_parts.h  the search for the best fit
 *   memory.h      pools and their segments, coming and going */
#ifndef WEIR_POOLS_PRIVATE_PRIVATE_H
#define WEIR_POOLS_PRIVATE_PRIVATE_H

#include "pools/device.h"

/* Without the lock: gives the device this kind of pool. */
weir_status weir_private_open(struct device *device);

#endif
