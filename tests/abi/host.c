/* The pinned host pool. */
#include "fixture.h"

static uint64_t host_reading(weir_gauge gauge, weir_reading reading)
{
    weir_stats *stats;
    OK(weir_host_stats_read(allocator, &stats));
    return take_gauge(stats, gauge, reading);
}

static void buffers_are_freed_in_every_way(void)
{
    const char *jemalloc = "";
    void *joined, *recorded, *unjoined, *found;
    size_t size;
    OK(weir_configure(allocator, "jemalloc_library:none"));
    OK(weir_host_jemalloc(allocator, &jemalloc));
    CHECK(!jemalloc);
    OK(weir_host_alloc(allocator, WEIR_HOST_LARGE, &joined));
    OK(weir_host_alloc(allocator, 1000, &recorded));
    OK(weir_host_alloc(allocator, 1000, &unjoined));
    OK(weir_host_find(allocator, (char *)recorded + 999, &found, &size));
    CHECK(found == recorded && size == 1000);
    CHECK(weir_sim_locked_bytes(sim) == host_reading(WEIR_GAUGE_RESERVED_BYTES, WEIR_CURRENT));

    OK(weir_sim_host_fill(sim, joined, 1000, 3));
    OK(weir_sim_copy(sim, stream, recorded, joined, 1000));
    OK(weir_sim_stream_synchronize(sim, stream));
    OK(weir_sim_host_expect(sim, recorded, 1000, 3));
    OK(weir_host_record_stream(allocator, recorded, 0, stream));
    OK(weir_host_free(allocator, joined, 0, stream));
    OK(weir_host_free_recorded(allocator, recorded));
    OK(weir_host_free_unjoined(allocator, unjoined));
    OK(weir_host_trim_idle(allocator));
    OK(weir_host_trim(allocator));
    CHECK(weir_sim_locked_bytes(sim) == 0);

    CHECK(host_reading(WEIR_GAUGE_LIVE_BLOCKS, WEIR_PEAK) == 3);
    OK(weir_host_reset_peaks(allocator));
    CHECK(host_reading(WEIR_GAUGE_LIVE_BLOCKS, WEIR_PEAK) == 0);
    OK(weir_host_reset_totals(allocator));
    CHECK(host_reading(WEIR_GAUGE_LIVE_BLOCKS, WEIR_ADDED) == 0);
}

void run_host_scenes(void)
{
    run_scene(buffers_are_freed_in_every_way);
}
