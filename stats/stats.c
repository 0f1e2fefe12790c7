#include "stats/stats.h"

#include <stdlib.h>
#include <string.h>

void weir_stats_reserve(weir_stats *stats, weir_sizes sizes, uint64_t size)
{
    for (; stats; stats = stats->total) {
        stats_raise(stats, WEIR_GAUGE_RESERVED_BYTES, sizes, size);
        stats_raise(stats, WEIR_GAUGE_HANDLES, sizes, 1);
    }
}

void weir_stats_unreserve(weir_stats *stats, weir_sizes sizes, uint64_t size)
{
    for (; stats; stats = stats->total) {
        stats_lower(stats, WEIR_GAUGE_RESERVED_BYTES, sizes, size);
        stats_lower(stats, WEIR_GAUGE_HANDLES, sizes, 1);
    }
}

void weir_stats_reassign(weir_stats *stats, weir_sizes from, weir_sizes to, uint64_t size)
{
    for (; stats && from != to; stats = stats->total) {
        stats->gauges[from][WEIR_GAUGE_RESERVED_BYTES].current -= size;
        stats->gauges[from][WEIR_GAUGE_HANDLES].current--;
        gauge_raise(&stats->gauges[to][WEIR_GAUGE_RESERVED_BYTES], size);
        gauge_raise(&stats->gauges[to][WEIR_GAUGE_HANDLES], 1);
    }
}

void weir_stats_reset_peaks(weir_stats *stats)
{
    for (int sizes = 0; sizes <= WEIR_SIZES_LARGE; sizes++)
        for (int id = 0; id < WEIR_GAUGE_COUNT; id++)
            stats->gauges[sizes][id].peak = stats->gauges[sizes][id].current;
}

void weir_stats_reset_totals(weir_stats *stats)
{
    for (int sizes = 0; sizes <= WEIR_SIZES_LARGE; sizes++) {
        for (int id = 0; id < WEIR_GAUGE_COUNT; id++) {
            stats->gauges[sizes][id].base = stats->gauges[sizes][id].current;
            stats->gauges[sizes][id].added = 0;
        }
    }
    memset(stats->counters, 0, sizeof stats->counters);
}

void weir_stats_free(weir_stats *stats)
{
    free(stats);
}

uint64_t weir_stats_gauge(const weir_stats *stats, weir_gauge gauge, weir_sizes sizes, weir_reading reading)
{
    if (!stats || (unsigned)gauge >= WEIR_GAUGE_COUNT || (unsigned)sizes > WEIR_SIZES_LARGE)
        return 0;
    const struct gauge *values = &stats->gauges[sizes][gauge];
    switch (reading) {
    case WEIR_CURRENT:
        return values->current;
    case WEIR_PEAK:
        return values->peak;
    case WEIR_ADDED:
        return values->added;
    case WEIR_REMOVED:
        return values->base + values->added - values->current;
    }
    return 0;
}

uint64_t weir_stats_counter(const weir_stats *stats, weir_counter counter)
{
    return stats && (unsigned)counter < WEIR_COUNTER_COUNT ? stats->counters[counter] : 0;
}

#define NAME(id, name, help) #name,

const char *weir_gauge_name(weir_gauge gauge)
{
    static const char *const names[] = {WEIR_GAUGES(NAME)};
    return (unsigned)gauge < WEIR_GAUGE_COUNT ? names[gauge] : NULL;
}

const char *weir_counter_name(weir_counter counter)
{
    static const char *const names[] = {WEIR_COUNTERS(NAME)};
    return (unsigned)counter < WEIR_COUNTER_COUNT ? names[counter] : NULL;
}
