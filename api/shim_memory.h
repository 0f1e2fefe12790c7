/* The library's answers to the driver shim's questions about memory, for all of the process's allocators.
 *
 * Handles are opened by the default allocator, since it outlasts the others. A readers' lock guards the list
 * of allocators. It is taken before a device's, and keeps them from being destroyed while they answer. */
#ifndef WEIR_API_SHIM_MEMORY_H
#define WEIR_API_SHIM_MEMORY_H

#include "api/allocator.h"
#include "device/shim_memory.h"

extern const struct shim_memory_hooks weir_shim_memory_hooks;

/* With no lock held. An allocator that has not joined may leave too. */
void weir_shim_memory_join(weir_allocator *allocator);
void weir_shim_memory_leave(weir_allocator *allocator);

/* Visits those that have joined, or none while one is joining or leaving. It never waits. */
void weir_try_each_allocator(void (*visit)(weir_allocator *allocator, const void *context),
                             const void *context);

#endif
