/* Private pools: segments that never move, each serving one stream.
 *
 * Sizes, best fit and splitting follow PyTorch's own allocator, so that a graph takes the memory that it
 * would there. The search is linear in the pool's free parts. A free is always an unjoined one, and a segment
 * leaves only after the fence over all streams of its last free and of its pool's release; private_memory.h
 * has that side. */
#ifndef WEIR_POOLS_PRIVATE_PARTS_H
#define WEIR_POOLS_PRIVATE_PARTS_H

#include <weir/private.h>

#include "pools/device.h"

struct weir_private_pool {
    struct list link;
    weir_allocator *allocator;
    struct device *device;
    weir_private_info info;
    struct list segments;
    struct list free_parts;
    uint32_t number; /* in a recording */
    bool released;
    size_t calls; /* to its source of segments, running without the lock */
};

struct private_segment {
    struct list link;
    weir_private_pool *pool;
    weir_address address;
    uint64_t size;
    struct stream *stream;
    struct fence fence;
    bool small;
    bool whole;              /* it has parts, and is counted; otherwise it is half made or half gone */
    bool mapped, has_handle; /* of one that the driver made */
    weir_handle handle;
    struct list parts; /* tile it */
};

struct part {
    struct list link;
    struct list in_free;
    struct private_segment *segment;
    weir_address address;
    uint64_t size;
    struct block *block; /* NULL if it is free */
};

static inline weir_private_pool *private_pool_of(struct list *link)
{
    return CONTAINER_OF(link, weir_private_pool, link);
}

static inline struct private_segment *private_segment_of(struct list *link)
{
    return CONTAINER_OF(link, struct private_segment, link);
}

static inline struct part *part_of(struct list *link)
{
    return CONTAINER_OF(link, struct part, link);
}

/* size is from 1 to BIN_SIZE_LIMIT. The caller holds a reference to stream. Without may_grow, *address may be
 * 0. */
weir_status weir_private_pool_alloc(weir_private_pool *pool, uint64_t size, struct stream *stream,
                                    bool may_grow, weir_address *address);
weir_status weir_private_pool_alloc_at(weir_private_pool *pool, weir_address address, uint64_t size,
                                       uint64_t requested);

/* Frees a part behind a fence of its segment's stream. */
void weir_part_free(struct part *part, struct fence fence);

/* Checks every invariant, and adds the bytes of the parts that are not free. */
weir_status weir_private_pool_check(const weir_private_pool *pool, uint64_t *used_bytes);

#endif
