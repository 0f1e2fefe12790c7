/* Buffers that take a segment of their own.
 *
 * While there is room, a segment is the buffer's size rounded up to a power of two, serves only that class,
 * and stays locked. So the pool locks what PyTorch's allocator would, at the same calls. Any thrift could do
 * worse: a buffer that borrows a larger segment may outlive the next request for it, and a segment cut to fit
 * is too small for the rest of its class.
 *
 * Once the unused bytes are a good part of the room that is left, on the host or under the limit, idle
 * segments are split and new ones are cut to fit. Past the budget, which is host_slack over the peak or else
 * what the host can spare, idle ones are unlocked. That waits for the devices, so the pool first sees them
 * drain, on the main thread and for a bounded time, and otherwise grows. A live buffer holds its whole
 * segment locked, so under host_slack one takes only a segment that it fills to within the slack.
 *
 * The pool's lock is held, and is let go around waits. */
#ifndef WEIR_POOLS_HOST_LARGE_H
#define WEIR_POOLS_HOST_LARGE_H

#include "pools/host/pool.h"

/* Places the request, or makes room for a segment and chooses its kind and size. */
weir_status weir_host_large_plan(struct host_pool *pool, struct host_request *request);

/* Places the request if that strands no more than it may. */
weir_status weir_host_large_place(struct host_pool *pool, struct host_request *request);

#endif
