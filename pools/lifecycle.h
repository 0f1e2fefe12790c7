/* The steps of a block's life that are the same in every pool. It is live until it is freed, and active until
 * its memory is back in its pool; between the two it is held. */
#ifndef WEIR_POOLS_LIFECYCLE_H
#define WEIR_POOLS_LIFECYCLE_H

#include "pools/block.h"

/* The memory that a pool has found for a block. */
struct allotment {
    struct pool *pool;
    weir_stats *stats;
    void *place;
    weir_address address;
    uint64_t size, requested;
    weir_sizes sizes;
    struct stream *stream;
    struct fence fence; /* covers the memory's earlier life */
};

/* Makes sure that one block can be started, with a record from that slab. */
weir_status weir_block_prepare(struct device *device, struct slab *records);

/* Starts a block in a record. The pool then calls emit_allocated. */
void weir_block_start(struct block *block, const struct allotment *allotment);

/* Frees a block through its pool. On a lost device it is held for good instead. */
weir_status weir_block_free(struct block *block, const struct last_use *use);

/* The shared part of a pool's free, on last or, with that NULL, unjoined: takes the fences and ends the
 * block's life. give_back says whether the memory is back in the pool, and the record gone. */
weir_status weir_block_fence_and_end(struct block *block, struct stream *last,
                                     bool (*give_back)(struct block *block));

/* Ends a freed block's record, which its pool then disposes of. */
void weir_block_discard(struct block *block);

/* Ends and discards a block that has no uses, given its place in the index. It emits nothing. */
void weir_block_drop(struct device *device, struct index_entry **place);

void weir_block_use_everywhere(struct block *block);

#endif
