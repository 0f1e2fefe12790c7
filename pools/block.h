/* A block's record, and its life in the gauges: live until it is freed, active until its memory is back in
 * its pool. */
#ifndef WEIR_POOLS_BLOCK_H
#define WEIR_POOLS_BLOCK_H

#include "pools/private/parts.h"

struct block {
    union {
        struct index_entry entry;
        weir_address address; /* the entry's key */
    };
    struct span *span; /* in the compute pool, where the record lies in the span's room */
    struct buffer buffer;
    uint64_t requested;
    struct labels labels;
    bool held;           /* its free did not return it */
    bool wants_poison;   /* once it is released */
    uint64_t share_key;  /* 0 until it is exported */
    struct piece *piece; /* in a communication pool */
    struct part *part;   /* in a private pool */
};

/* One of the three. */
struct home {
    struct span *span;
    struct piece *piece;
    struct part *part;
    uint32_t flags; /* of its EVENT_ALLOCATE */
};

static inline struct block *block_of(struct buffer *buffer)
{
    return CONTAINER_OF(buffer, struct block, buffer);
}

static inline struct block *block_in_index(struct index_entry *entry)
{
    return CONTAINER_OF(entry, struct block, entry);
}

/* The live block that starts at address, or NULL. */
static inline struct block *device_block(const struct device *device, weir_address address)
{
    struct index_entry **place = index_find(&device->blocks, address);
    return place ? block_in_index(*place) : NULL;
}

static inline weir_comm_pool *block_pool(const struct block *block)
{
    return block->piece->segment->pool;
}

/* A private block may be larger than its request, and is counted with its segment. */
static inline weir_sizes block_sizes(const struct block *block)
{
    if (block->part)
        return block->part->segment->small ? WEIR_SIZES_SMALL : WEIR_SIZES_LARGE;
    return sizes_of(block->buffer.size);
}

/* Whether address lies in an arena or a segment of the device. */
bool weir_device_owns(const struct device *device, weir_address address);

/* Makes sure that one block can be started. */
weir_status weir_block_prepare(struct device *device);

/* Starts a block. fence covers the memory's earlier life. */
struct block *weir_block_start(struct device *device, struct home home, uint64_t requested,
                               struct stream *stream, struct fence fence);

/* These two tell neither the observer nor a recording. The second takes the block's place in the index, and
 * is weir_block_end and weir_block_discard in one, for the compute pool. */
struct block *weir_block_open(struct device *device, struct home home, uint64_t requested,
                              struct stream *stream, struct fence fence);
void weir_block_close(struct device *device, struct index_entry **place);

/* Walks the live blocks, starting with NULL and ending with it. */
struct block *weir_block_next(const struct device *device, const struct block *block);

/* Ends a live block's life, and then a freed block's record. */
void weir_block_end(struct device *device, struct block *block);
void weir_block_discard(struct device *device, struct block *block);

/* Gives a freed block's memory back to the heap or to its private pool. Needs one prepared stamp. */
void weir_block_give_back(struct device *device, struct block *block);

void weir_block_use_everywhere(struct device *device, struct block *block);

/* Frees a block on *handle or, with handle NULL, unjoined. */
weir_status weir_block_free(struct device *device, struct block *block, const weir_stream *handle);

/* The live block that holds address, or NULL. Only its start is found in constant time. */
struct block *weir_block_around(const struct device *device, weir_address address);

/* If address lies in this device's memory, words why it is not a live block and returns true. */
bool weir_block_explain(struct device *device, weir_address address);

#endif
