/* Short words for the steps of the pinned host pool's behaviours. */
#ifndef WEIR_TESTS_HOST_STEPS_H
#define WEIR_TESTS_HOST_STEPS_H

#include "dice.h"
#include "fixture.h"

#define LARGE WEIR_HOST_LARGE

/* Like start and start_simulated. A behaviour's runs take turns with jemalloc, if it can be loaded, and
 * without. */
void start_host(const char *conf);
void start_host_simulated(weir_sim_config config, const char *conf);

/* Allocates, and has the host write a value that was never used before. */
struct block pin(size_t size);

/* The host reads it. */
void verify_on_host(struct block block);

/* Frees a buffer that only the host has touched. */
void unpin(struct block block);

/* Leaves count idle buffers of that size, so that no memory is locked while a gate is closed. */
void stock_up(size_t count, size_t size);

bool overlap(struct block a, struct block b);

uint64_t read_host_gauge(weir_gauge gauge, weir_sizes sizes, weir_reading reading);
uint64_t read_host_counter(weir_counter counter);

#define HOST_GAUGE(id) read_host_gauge(WEIR_GAUGE_##id, WEIR_SIZES_ALL, WEIR_CURRENT)
#define HOST_PEAK(id) read_host_gauge(WEIR_GAUGE_##id, WEIR_SIZES_ALL, WEIR_PEAK)
#define HOST_COUNTER(id) read_host_counter(WEIR_COUNTER_##id)

#endif
