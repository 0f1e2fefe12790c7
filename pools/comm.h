/* The communication pool. Where a block goes is decided in segments.h, from the sequence of calls alone; what
 * depends on timing, such as whether the stream must wait for that memory, is settled afterwards. */
#ifndef WEIR_POOLS_COMM_H
#define WEIR_POOLS_COMM_H

#include "pools/segments.h"

struct device;
struct block;

struct comm_pool {
    struct segments segments;
    struct registry registry;
    struct list freed; /* blocks that have yet to become free pieces */
    uint64_t frees, digest;
    bool trimming;
};

void weir_comm_pool_init(struct device *device);

/* Releases every segment. Goes on past a failure, and returns it. */
weir_status weir_comm_pool_destroy(struct device *device);

/* size is from 1 to BIN_SIZE_LIMIT. The caller holds a reference to stream. */
weir_status weir_comm_pool_alloc(struct device *device, uint64_t size, struct stream *stream,
                                 weir_address *address);

/* Takes a block that has just been freed. */
void weir_comm_pool_take_back(struct device *device, struct block *block);

/* Makes free pieces of the freed blocks that no open work, send or receive blocks. */
weir_status weir_comm_pool_settle(struct device *device);

void weir_comm_pool_reset(struct device *device);

#endif
