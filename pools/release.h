/* Getting memory out of the compute pool when the card is full or the caller asks: releasing idle pages, and
 * the unbounded waits. Those wait only for fences that hold freed memory, since any other may be behind a
 * receive. */
#ifndef WEIR_POOLS_RELEASE_H
#define WEIR_POOLS_RELEASE_H

#include "alloc/outlook.h"
#include "pools/device.h"

/* Releases about this many bytes of the pages whose work has ended. */
weir_status weir_compute_release(struct device *device, uint64_t bytes);

weir_status weir_compute_trim(struct device *device, weir_trim_mode mode);

/* What the pool could offer once the work behind its freed blocks has ended. */
struct outlook weir_compute_outlook(struct device *device);

/* Waits for a change that may free memory for stream, or with stream NULL for release; or clears *hopeful if
 * none can come. It also returns now and then, since room can appear outside Weir. */
weir_status weir_compute_await(struct device *device, struct stream *stream, uint64_t start, bool *hopeful);

#endif
