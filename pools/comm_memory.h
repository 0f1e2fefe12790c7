/* The communication pool's dealings with NCCL: segments coming and going, and the communicators that they are
 * registered with. */
#ifndef WEIR_POOLS_COMM_MEMORY_H
#define WEIR_POOLS_COMM_MEMORY_H

#include "pools/device.h"

/* Releases idle compute pages, waiting for them if it must, until a segment for a block of size bytes fits.
 */
weir_status weir_comm_pool_make_room(struct device *device, uint64_t size);

/* Adds that segment, and gives its one piece. The stock of pieces has been ensured. */
weir_status weir_comm_pool_grow(struct device *device, uint64_t size, struct piece **piece);

weir_status weir_comm_pool_trim(struct device *device);
weir_status weir_comm_pool_attach(struct device *device, weir_comm comm);
weir_status weir_comm_pool_detach(struct device *device, weir_comm comm);

/* Registers with an attached communicator the segments that it lacks. */
weir_status weir_comm_pool_register(struct device *device, weir_comm comm);

#endif
