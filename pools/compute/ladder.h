/* An allocation in the compute pool climbs a ladder, and starts again from the bottom after every wait:
 *
 *   1. a hole that is safe on its stream;
 *   2. a new mapping: of new pages within the slack or the allowance for memory in flight, else of idle
 *      pages. It waits instead if more buffers are in flight than overlap needs, and a move that recurs is
 *      made in a view;
 *   3. a bounded host wait, if fences that are not stalled hold enough to matter; then growth beyond the
 *      slack;
 *   4. on a full card: the pressure callbacks, idle private segments, then a host wait for as long as fences
 *      hold enough;
 *   5. out of memory.
 *
 * policy.h makes each choice. It never makes a stream wait. */
#ifndef WEIR_POOLS_COMPUTE_LADDER_H
#define WEIR_POOLS_COMPUTE_LADDER_H

#include "pools/compute/pool.h"

/* size is from 1 to BIN_SIZE_LIMIT. The caller holds a reference to stream. */
weir_status weir_compute_alloc(struct compute_pool *pool, uint64_t size, struct stream *stream,
                               weir_address *address);

#endif
