/* What the entry points of every kind of pool share. */
#ifndef WEIR_API_MEMORY_H
#define WEIR_API_MEMORY_H

#include "api/allocator.h"

/* Allocates through a pool's table on a device that is locked, and unlocks it. The size may be 0. */
weir_status weir_allocate_and_leave(weir_allocator *allocator, struct pool *pool,
                                    const struct pool_request *request, void **pointer);

#endif
