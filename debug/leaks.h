/* The debug_leaks option: a device's live blocks, listed by tag as warnings, at exit or when it is closed. */
#ifndef WEIR_DEBUG_LEAKS_H
#define WEIR_DEBUG_LEAKS_H

#include "base/at_exit.h"
#include "pools/device.h"

/* Both are called without the lock, and the task is zeroed at first. Listing waits for it only so long: at
 * exit, another thread may hold it for good. */
void weir_leaks_watch(struct exit_task *task, struct device *device);
void weir_leaks_end(struct exit_task *task);

#endif
