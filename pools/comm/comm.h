/* Communication pools. Where a block goes is decided from the sequence of calls alone; what depends on
 * timing, such as whether the stream must wait for that memory, is settled afterwards. One rank alone may not
 * take anything back, so the table has neither reclaim nor trim.
 *
 *   segments.h       placement
 *   allocate.h       an allocation's steps
 *   ledger.h         the digest and the recent placements, which ranks compare
 *   memory.h         segments and windows, coming and going
 *   consolidation.h  replacing idle segments with one, whose size dry_run.h tries out
 *   communicators.h  attaching, detaching and waiting for communicators
 *   hooks.h          work items, joined with blocks and communicators */
#ifndef WEIR_POOLS_COMM_COMM_H
#define WEIR_POOLS_COMM_COMM_H

#include "pools/device.h"

/* Without the lock: gives the device this kind of pool, and its default one. */
weir_status weir_comm_open(struct device *device);

bool weir_comm_any_attached(const struct device *device);

/* The number in the trace of an attached communicator, or 0. */
uint32_t weir_comm_number(const struct device *device, weir_comm comm);

/* Applies reset to the figures that each pool keeps of its own. */
void weir_comm_reset_stats(struct device *device, void (*reset)(weir_stats *));

#endif
