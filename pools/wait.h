/* Taking back memory whose work has ended, and waiting for that. A wait polls, with the lock let go between
 * polls, so it follows whichever fence passes first and never depends on one stalled stream. */
#ifndef WEIR_POOLS_WAIT_H
#define WEIR_POOLS_WAIT_H

#include "pools/device.h"

#define WAIT_FOREVER UINT64_MAX

/* Polls every fence, and returns to the heap whatever they have let go. Never waits. */
weir_status weir_reclaim(struct device *device);

/* Returns released blocks to the heap. */
weir_status weir_collect(struct device *device);

/* Waits until a fence passes or a block is freed or released, or until timeout nanoseconds after start. */
weir_status weir_wait_for_change(struct device *device, uint64_t start, uint64_t timeout, bool *timed_out);

/* Waits for a marked fence. The caller holds a reference to stream. */
weir_status weir_wait_for_fence(struct device *device, const struct stream *stream, struct fence fence);

/* Waits for the fences taken so far, but for those that a capture keeps from being marked. */
weir_status weir_wait_for_all_fences(struct device *device);

#endif
