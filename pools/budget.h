/* The memory that the pools share: the card's, or the limit option if that is less. */
#ifndef WEIR_POOLS_BUDGET_H
#define WEIR_POOLS_BUDGET_H

#include "pools/device.h"

/* How much more the pools can reserve now. Asks the driver. */
weir_status weir_budget_room(struct device *device, uint64_t *room);

/* The same, less a headroom on the card. It seldom asks the driver. */
weir_status weir_budget_estimate(struct device *device, uint64_t headroom, uint64_t *room);

/* Says that the card had less room than expected. */
void weir_budget_doubt(struct device *device);

/* Runs the pressure callbacks, without the lock. */
void weir_budget_relieve(struct device *device, uint64_t size);

/* Counts the failure in stats, which are the pool's or an owner's, words where every byte of the card is, and
 * returns WEIR_ERROR_OUT_OF_MEMORY. */
weir_status weir_budget_exhausted(struct pool *pool, weir_stats *stats, uint64_t size);

#endif
