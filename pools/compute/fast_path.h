/* The fast path through the compute pool, for the calls that make up nearly all of a job: a block of a
 * retained stream that a hole fits, and its free when nothing else uses it.
 *
 * Both do just what the pool's table would, or else change nothing and return false. They cannot fail,
 * and the only thing that they ask the driver is whether the stream is capturing. */
#ifndef WEIR_POOLS_COMPUTE_FAST_PATH_H
#define WEIR_POOLS_COMPUTE_FAST_PATH_H

#include "pools/device.h"

bool weir_fast_alloc(struct device *device, uint64_t size, weir_stream handle, weir_address *address);

/* Frees a block on *handle or, with handle NULL, unjoined. */
bool weir_fast_free(struct device *device, weir_address address, const weir_stream *handle);

#endif
