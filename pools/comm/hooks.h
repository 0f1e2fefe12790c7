/* The work hooks that need the lock: work items, joined with blocks and communicators. Waiting for a
 * communicator lets the lock go, and looking up a stream may let items go, so an item is looked up again
 * after either. */
#ifndef WEIR_POOLS_COMM_HOOKS_H
#define WEIR_POOLS_COMM_HOOKS_H

#include "pools/comm/pool.h"

/* If a buffer is not a live block of this device, gives it in *stranger, with WEIR_ERROR_INVALID_POINTER and
 * no text. */
weir_status weir_hook_begin(struct device *device, const weir_work_info *info, weir_work *handle,
                            const void **stranger);

/* slot is the one that handle names. */
weir_status weir_hook_enqueued(struct device *device, struct work *slot, weir_work handle);
weir_status weir_hook_waited(struct device *device, struct work *slot, weir_work handle, weir_stream waiter);
weir_status weir_hook_retired(struct device *device, struct work *slot, weir_work handle, weir_stream after);

#endif
