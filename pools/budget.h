/* The memory that the pools share: the card's, or the limit option if that is less. */
#ifndef WEIR_POOLS_BUDGET_H
#define WEIR_POOLS_BUDGET_H

#include "pools/device.h"

/* How much more the pools can reserve now. Asks the driver. */
weir_status weir_budget_room(struct device *device, uint64_t *room);

/* How much they may reserve merely for speed. It leaves other libraries a little, and seldom asks the driver.
 */
weir_status weir_budget_spare_room(struct device *device, uint64_t *room);

/* Says that the card had less room than expected. */
void weir_budget_doubt(struct device *device);

/* Runs the pressure callbacks, without the lock. */
void weir_budget_relieve(struct device *device, uint64_t size);

/* Counts the failure, words where every byte of the card is, and returns WEIR_ERROR_OUT_OF_MEMORY. */
weir_status weir_budget_exhausted(struct device *device, weir_stats *pool, uint64_t size);

#endif
