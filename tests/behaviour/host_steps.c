#include "host_steps.h"

#include <stdio.h>

void start_host_simulated(weir_sim_config config, const char *conf)
{
    static unsigned runs;
    char both[256];
    /* With, without, without, with: the runner's streams change at every run. */
    bool without = ++runs / 2 % 2;
    snprintf(both, sizeof both, "%s,%s", without ? "jemalloc_library:none" : "", conf ? conf : "");
    start_simulated(config, both);
}

void start_host(const char *conf)
{
    start_host_simulated((weir_sim_config){0}, conf);
}

struct block pin(size_t size)
{
    static atomic_uint values = 0x40000000;
    struct block block = {.size = size / sizeof(uint32_t) * sizeof(uint32_t), .value = ++values};
    OK(weir_host_alloc(weir, size, &block.pointer));
    CHECK(block.pointer != NULL);
    CHECK_EQ((uintptr_t)block.pointer % WEIR_ALIGNMENT, 0);
    if (m->sim)
        OK(weir_sim_host_fill(m->sim, block.pointer, block.size, block.value));
    for (size_t i = 0; !m->sim && i < block.size / sizeof(uint32_t); i++)
        ((uint32_t *)block.pointer)[i] = block.value;
    return block;
}

void verify_on_host(struct block block)
{
    if (m->sim)
        OK(weir_sim_host_expect(m->sim, block.pointer, block.size, block.value));
    size_t wrong = 0;
    for (size_t i = 0; !m->sim && i < block.size / sizeof(uint32_t); i++)
        wrong += ((const uint32_t *)block.pointer)[i] != block.value;
    CHECK_EQ(wrong, 0);
}

void unpin(struct block block)
{
    verify_on_host(block);
    OK(weir_host_free_recorded(weir, block.pointer));
}

void stock_up(size_t count, size_t size)
{
    void *pointers[16];
    CHECK_LE(count, LENGTH(pointers));
    for (size_t i = 0; i < count; i++)
        OK(weir_host_alloc(weir, size, &pointers[i]));
    for (size_t i = 0; i < count; i++)
        OK(weir_host_free_recorded(weir, pointers[i]));
}

bool overlap(struct block a, struct block b)
{
    uintptr_t first = (uintptr_t)a.pointer;
    uintptr_t second = (uintptr_t)b.pointer;
    return first < second + b.size && second < first + a.size;
}

uint64_t read_host_gauge(weir_gauge gauge, weir_sizes sizes, weir_reading reading)
{
    weir_stats *stats = NULL;
    OK(weir_host_stats_read(weir, &stats));
    uint64_t value = weir_stats_gauge(stats, gauge, sizes, reading);
    weir_stats_free(stats);
    return value;
}

uint64_t read_host_counter(weir_counter counter)
{
    weir_stats *stats = NULL;
    OK(weir_host_stats_read(weir, &stats));
    uint64_t value = weir_stats_counter(stats, counter);
    weir_stats_free(stats);
    return value;
}
