/* The pools' records as the events of a recording. Each function does nothing unless the device's trace
 * buffer runs, except where it says so. */
#ifndef WEIR_POOLS_EVENTS_H
#define WEIR_POOLS_EVENTS_H

#include "pools/block.h"

/* These need a running trace buffer. The first defines the pool if need be: the default communication pool
 * stays out of a recording until it is used. */
uint32_t weir_comm_pool_number(weir_comm_pool *pool);
void weir_emit_allocation(struct device *device, const struct block *block, uint32_t flags);

/* For a block that is not held. stream is NULL if the free is unjoined. */
void weir_emit_free(struct device *device, weir_address address, const struct stream *stream);

/* After a private pool's flags have been set. */
void weir_emit_private_pool(weir_private_pool *pool);

/* kind is EVENT_MAP or EVENT_UNMAP. */
void weir_emit_comm_segment(enum event_kind kind, const struct segment *segment);
void weir_emit_private_segment(enum event_kind kind, const struct private_segment *segment);

/* Tells how a communicator's pools differ from those last told, or with pools 0 that it has none. */
void weir_emit_attachments(struct device *device, struct communicator *communicator, uint64_t pools,
                           bool aborted);

/* Both tell only a change. */
void weir_emit_options(struct device *device);
void weir_emit_outside(struct device *device);

/* Tells the thread's error text. It needs a running trace buffer. stream may be NULL. */
void weir_emit_out_of_memory(struct device *device, uint32_t pool, const struct stream *stream,
                             uint64_t size);

/* Starts the device's trace buffer. With earlier set, the device has been in use, and its state is told
 * first. */
void weir_device_start_trace(struct device *device, struct timebase timebase, bool earlier);

#endif
