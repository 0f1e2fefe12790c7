#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>

weir_sim *sim;
weir_allocator *allocator;
weir_stream stream, other;

void fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s does not hold; the latest error is: %s\n", file, line, condition,
            weir_last_error());
    exit(EXIT_FAILURE);
}

void run_scene(void (*scene)(void))
{
    weir_sim_config config = {
        .struct_size = sizeof config, .seed = 1, .devices = 2, .device_bytes = CARD_BYTES};
    OK(weir_sim_create(&config, &sim));
    OK(weir_create_simulated(sim, NULL, &allocator));
    OK(weir_sim_stream_create(sim, 0, false, &stream));
    OK(weir_sim_stream_create(sim, 0, false, &other));
    scene();
    OK(weir_sim_synchronize(sim));
    OK(weir_check(allocator, 0));
    OK(weir_destroy(allocator));
    if (weir_sim_findings(sim, WEIR_SIM_ANY_FINDING))
        fail(__FILE__, __LINE__, weir_sim_finding_text(sim, 0));
    CHECK(weir_sim_resources(sim) == 0);
    weir_sim_destroy(sim);
}

void *new_block(size_t size)
{
    void *block;
    OK(weir_alloc(allocator, 0, size, stream, &block));
    CHECK(block && (uintptr_t)block % WEIR_ALIGNMENT == 0);
    return block;
}

uint64_t take_gauge(weir_stats *stats, weir_gauge gauge, weir_reading reading)
{
    uint64_t value = weir_stats_gauge(stats, gauge, WEIR_SIZES_ALL, reading);
    weir_stats_free(stats);
    return value;
}

uint64_t current(weir_pool pool, weir_gauge gauge)
{
    weir_stats *stats;
    OK(weir_stats_read(allocator, 0, pool, &stats));
    return take_gauge(stats, gauge, WEIR_CURRENT);
}
