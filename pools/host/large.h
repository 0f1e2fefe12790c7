/* The budget of large buffers: their peak requested bytes, and the slack over that.
 *
 * A live buffer holds its whole segment locked, so one takes only a segment that it fills to within the
 * slack. The segments in use are then always within the budget, whatever the sizes and lifetimes. Before it
 * grows past the budget, an allocation waits for pending buffers, and then gives idle segments back.
 * Unlocking waits for the devices, so it first sees them drain. Both waits are bounded, and need
 * fences that have events: otherwise the pool grows. Only the process's main thread unlocks for the budget's
 * sake.
 *
 * A job that repeats must not lock and unlock for ever. A digest of the latest 32 sizes tells where a job is,
 * and the misses at each such point are counted. To regroup is to replace the idle segments by one that takes
 * the whole budget, and is split among the requests of points seen before. That is done soon if the job's
 * buffers, each stacked on the youngest active one, would stay within the budget. Otherwise it may strand
 * memory, so it waits for many misses, and after a few more the budget widens. The pool's lock is held, and
 * is let go around waits. */
#ifndef WEIR_POOLS_HOST_LARGE_H
#define WEIR_POOLS_HOST_LARGE_H

#include "pools/host/pool.h"

/* Places the request, or makes room for a segment and chooses its kind and size. */
weir_status weir_host_large_plan(struct host_pool *pool, struct host_request *request);

/* Places the request if that strands no more than it may. */
weir_status weir_host_large_place(struct host_pool *pool, struct host_request *request);

/* Learns from a request that has been placed, and is about to be handed out. */
void weir_host_large_note(struct host_pool *pool, const struct host_request *request);

/* Forgets the peak, the widening and the counts. */
void weir_host_large_reset(struct host_pool *pool);

#endif
