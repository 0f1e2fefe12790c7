/* Reserved address ranges.
 *
 * Each device has a window of its own, and fills it upwards or downwards: neighbouring devices go opposite
 * ways, and the seed's lowest bit turns them all. Some ranges touch and some do not. A freed range is given
 * to the next request of its size. The machine's lock is held. */
#ifndef WEIR_SIM_RANGES_H
#define WEIR_SIM_RANGES_H

#include "sim/spans.h"

struct sim_range {
    struct sim_span span;
    struct sim_device *device;
    size_t mappings;
    bool segment;
    struct sim_range *next_spare;
};

weir_status weir_sim_range_take(weir_sim *sim, struct sim_device *device, uint64_t size,
                                struct sim_range **range);
void weir_sim_range_give_back(weir_sim *sim, struct sim_range *range);

void weir_sim_ranges_seed(weir_sim *sim, uint64_t seed);
void weir_sim_ranges_destroy(weir_sim *sim);

#endif
