#include "sim/ranges.h"

#include <stdlib.h>

#define WINDOW_BYTES ((uint64_t)1 << 48)

enum {
    MOST_FIRST_GAP = 4096
}; /* granules */

void weir_sim_ranges_seed(weir_sim *sim, uint64_t seed)
{
    for (int i = 0; i < sim->device_count; i++) {
        struct sim_device *device = &sim->devices[i];
        device->descending = (seed + (uint64_t)i) & 1;
        device->address_random = sim_random(&sim->random);
        device->addresses_taken = sim_random(&device->address_random) % MOST_FIRST_GAP * SIM_GRANULARITY;
    }
}

static struct sim_range *take_spare(struct sim_device *device, uint64_t size)
{
    struct sim_range *range = weir_table_remove(&device->spare_ranges, size);
    if (range && range->next_spare)
        weir_table_put(&device->spare_ranges, size, range->next_spare);
    return range;
}

static weir_status take_fresh(weir_sim *sim, struct sim_device *device, uint64_t size,
                              struct sim_range **range)
{
    uint64_t offset = device->addresses_taken;
    if (size > excess(WINDOW_BYTES, offset))
        return WEIR_FAIL(WEIR_ERROR_OUT_OF_MEMORY, "simulated device %d has no free range of %s of addresses",
                         device->index, BYTES_TEXT(size));
    *range = weir_sim_calloc(sim, sizeof **range);
    if (!*range)
        return WEIR_FAIL_HOST_MEMORY();
    device->addresses_taken += size + sim_random(&device->address_random) % 2 * SIM_GRANULARITY;
    uint64_t window = ((uint64_t)device->index + 1) * WINDOW_BYTES;
    uint64_t start = window + (device->descending ? WINDOW_BYTES - offset - size : offset);
    (*range)->span = (struct sim_span){start, start + size};
    return WEIR_OK;
}

weir_status weir_sim_range_take(weir_sim *sim, struct sim_device *device, uint64_t size,
                                struct sim_range **range)
{
    struct sim_range *taken = take_spare(device, size);
    if (!taken)
        WEIR_TRY(take_fresh(sim, device, size, &taken));
    *taken = (struct sim_range){.span = taken->span, .device = device};
    if (!spans_insert(sim, &sim->ranges, &taken->span)) {
        free(taken);
        return WEIR_FAIL_HOST_MEMORY();
    }
    *range = taken;
    return WEIR_OK;
}

void weir_sim_range_give_back(weir_sim *sim, struct sim_range *range)
{
    struct table *spares = &range->device->spare_ranges;
    spans_remove(&sim->ranges, &range->span);
    if (weir_table_make_room(spares) != WEIR_OK) {
        free(range);
        return;
    }
    range->next_spare = weir_table_remove(spares, span_size(range->span));
    weir_table_put(spares, span_size(range->span), range);
}

static void free_spares(void *first)
{
    for (struct sim_range *range = first, *next; range; range = next) {
        next = range->next_spare;
        free(range);
    }
}

void weir_sim_ranges_destroy(weir_sim *sim)
{
    tdestroy(sim->ranges, free);
    for (int i = 0; i < sim->device_count; i++)
        weir_sim_table_drain(&sim->devices[i].spare_ranges, free_spares);
}
