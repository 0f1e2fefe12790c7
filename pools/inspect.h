/* The pools' records as public extents: for the observer, and for walks. */
#ifndef WEIR_POOLS_INSPECT_H
#define WEIR_POOLS_INSPECT_H

#include "pools/block.h"

void weir_notify_block(struct device *device, weir_change change, const struct block *block);

static inline void notify_block(struct device *device, weir_change change, const struct block *block)
{
    if (device->observer.call)
        weir_notify_block(device, change, block);
}

void weir_notify_comm_segment(weir_change change, const struct segment *segment);
void weir_notify_private_segment(weir_change change, const struct private_segment *segment);

/* Tells what the device's plan has done, if it was carried out. */
void weir_notify_pages(struct device *device);

/* A walk that was copied under the lock, to be replayed without it. Zeroed, it is empty. */
struct walk {
    struct walk_step {
        weir_extent_kind kind;
        weir_extent extent;
    } * steps;
    size_t count, capacity;
};

weir_status weir_walk_device(struct device *device, const void *owner, struct walk *walk);
weir_status weir_walk_block(struct device *device, const struct block *block, struct walk *walk);

#endif
