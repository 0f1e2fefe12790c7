/* Looking through all of a device's pools: walks, and the whole-heap check. */
#ifndef WEIR_POOLS_INSPECT_H
#define WEIR_POOLS_INSPECT_H

#include "pools/block.h"

/* A walk that was copied under the lock, to be replayed without it. Zeroed, it is empty. */
struct walk {
    struct walk_step {
        weir_extent_kind kind;
        weir_extent extent;
    } * steps;
    size_t count, capacity;
};

weir_status weir_walk_device(struct device *device, const void *owner, struct walk *walk);
weir_status weir_walk_block(const struct block *block, struct walk *walk);

weir_status weir_device_check(struct device *device);

/* For a pool's check: that the bytes which it found in what, such as "used spans", are its active bytes. */
weir_status weir_check_active_bytes(const struct pool *pool, const char *what, uint64_t found);

/* Words a check's failure. */
weir_status weir_block_unsound(const struct block *block, const char *how);

#endif
