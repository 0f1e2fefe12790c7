/* The compute pool: its blocks, its figures, looking at it, and sharing it. */
#include "fixture.h"

static void blocks_are_freed_in_every_way(void)
{
    void *joined = new_block(MIB), *unjoined = new_block(MIB), *recorded = new_block(MIB), *anywhere;
    OK(weir_alloc_any_stream(allocator, 0, MIB, &anywhere));
    OK(weir_retain_stream(allocator, 0, other));
    OK(weir_sim_fill(sim, other, anywhere, MIB, 1));
    OK(weir_record_stream(allocator, recorded, other));
    OK(weir_record_all_streams(allocator, (char *)unjoined + 4));
    OK(weir_free(allocator, joined, stream));
    GIVES(weir_free(allocator, joined, stream), WEIR_ERROR_INVALID_POINTER);
    OK(weir_free(allocator, recorded, stream));
    OK(weir_free_unjoined(allocator, unjoined));
    OK(weir_free_unjoined(allocator, anywhere));
    OK(weir_release_stream(allocator, 0, other));
    OK(weir_trim(allocator, 0, WEIR_TRIM_IDLE));
    CHECK(current(WEIR_POOL_COMPUTE, WEIR_GAUGE_RESERVED_BYTES) > 0);
    OK(weir_trim(allocator, 0, WEIR_TRIM_WAIT));
    CHECK(current(WEIR_POOL_ALL, WEIR_GAUGE_RESERVED_BYTES) == 0);
}

static bool free_spare(void *context, int device, size_t size)
{
    void **spare = context, *block = *spare;
    CHECK(device == 0 && size >= 48 * MIB);
    *spare = NULL;
    OK(weir_free(allocator, block, stream));
    return block;
}

static void a_limit_calls_for_help(void)
{
    static void *spare;
    void *refused;
    int count;
    OK(weir_device_count(allocator, &count));
    CHECK(count == 2);
    GIVES(weir_set_limit(allocator, count, MIB), WEIR_ERROR_INVALID_DEVICE);
    OK(weir_set_limit(allocator, 0, 64 * MIB));
    OK(weir_add_pressure_callback(allocator, free_spare, &spare));
    spare = new_block(48 * MIB);
    new_block(48 * MIB);
    CHECK(!spare);
    GIVES(weir_alloc(allocator, 0, 48 * MIB, stream, &refused), WEIR_ERROR_OUT_OF_MEMORY);
}

static void expect_figures(uint64_t peak, uint64_t added, uint64_t removed)
{
    const weir_gauge gauge = WEIR_GAUGE_REQUESTED_BYTES;
    weir_stats *stats;
    OK(weir_stats_read(allocator, 0, WEIR_POOL_COMPUTE, &stats));
    CHECK(weir_stats_gauge(stats, gauge, WEIR_SIZES_SMALL, WEIR_CURRENT) == 100);
    CHECK(weir_stats_gauge(stats, gauge, WEIR_SIZES_LARGE, WEIR_PEAK) == peak);
    CHECK(weir_stats_gauge(stats, gauge, WEIR_SIZES_ALL, WEIR_ADDED) == added);
    CHECK(weir_stats_gauge(stats, gauge, WEIR_SIZES_ALL, WEIR_REMOVED) == removed);
    CHECK((weir_stats_counter(stats, WEIR_COUNTER_MAP_CALLS) > 0) == (added > 0));
    weir_stats_free(stats);
}

static void figures_are_read_and_reset(void)
{
    new_block(100);
    OK(weir_free(allocator, new_block(3 * MIB), stream));
    expect_figures(3 * MIB, 3 * MIB + 100, 3 * MIB);
    OK(weir_reset_peaks(allocator, 0));
    OK(weir_reset_totals(allocator, 0));
    expect_figures(0, 0, 0);
}

struct walk {
    weir_extent latest[WEIR_EXTENT_FREE + 1];
};

static void keep_extent(void *context, weir_extent_kind kind, const weir_extent *extent)
{
    CHECK(kind <= WEIR_EXTENT_FREE);
    ((struct walk *)context)->latest[kind] = *extent;
}

static void extents_are_walked(void)
{
    struct walk all = {0}, one = {0};
    void *live = new_block(1000), *held = new_block(512);
    OK(weir_sim_delay(sim, other, 1000));
    OK(weir_record_stream(allocator, held, other));
    OK(weir_free(allocator, held, stream));
    OK(weir_walk(allocator, 0, NULL, keep_extent, &all));
    CHECK(all.latest[WEIR_EXTENT_HELD].pointer == held);
    CHECK(all.latest[WEIR_EXTENT_FREE].size > 0);
    CHECK(all.latest[WEIR_EXTENT_SEGMENT].size > all.latest[WEIR_EXTENT_FREE].size);
    OK(weir_describe(allocator, live, keep_extent, &one));
    const weir_extent *block = &one.latest[WEIR_EXTENT_LIVE];
    CHECK(block->pointer == live && block->size == 1024 && block->requested == 1000);
    CHECK(block->stream == stream && block->device == 0 && block->pool == WEIR_POOL_COMPUTE);
    CHECK(!block->owner && block->small);
}

static void note_change(void *context, weir_change change, const weir_extent *extent)
{
    CHECK(extent->size > 0);
    *(unsigned *)context |= 1U << change;
}

static void changes_are_observed(void)
{
    unsigned seen = 0;
    weir_comm_pool *pool;
    OK(weir_set_observer(allocator, note_change, &seen));
    void *block = new_block(4 * MIB);
    CHECK(seen == (1U << WEIR_PAGES_MAPPED | 1U << WEIR_BLOCK_ALLOCATED));
    seen = 0;
    OK(weir_free(allocator, block, stream));
    OK(weir_trim(allocator, 0, WEIR_TRIM_WAIT));
    CHECK(seen == (1U << WEIR_BLOCK_FREED | 1U << WEIR_BLOCK_RETURNED | 1U << WEIR_PAGES_UNMAPPED));
    seen = 0;
    OK(weir_comm_pool_default(allocator, 0, &pool));
    OK(weir_comm_reserve(pool, MIB, NULL));
    OK(weir_comm_consolidate(pool));
    OK(weir_comm_trim(pool));
    CHECK(seen == (1U << WEIR_SEGMENT_ADDED | 1U << WEIR_SEGMENT_REMOVING));
    OK(weir_set_observer(allocator, NULL, NULL));
}

static void a_block_is_shared(void)
{
    weir_ticket ticket;
    weir_import *import;
    void *block = new_block(MIB), *view;
    OK(weir_export(allocator, block, &ticket));
    CHECK(ticket.kind == WEIR_TICKET_MAPPED);
    OK(weir_import_open(allocator, 0, &ticket, &import, &view));
    OK(weir_sim_fill(sim, stream, block, MIB, 7));
    OK(weir_sim_expect(sim, stream, view, MIB, 7));
    OK(weir_import_close(import));

    weir_stream far = weir_sim_legacy_stream(sim, 1);
    OK(weir_enable_peer_access(allocator, 0, 1));
    OK(weir_sim_expect(sim, far, block, MIB, 7));
    OK(weir_record_peer_stream(allocator, block, 1, far));
    OK(weir_free(allocator, block, stream));
    CHECK(current(WEIR_POOL_COMPUTE, WEIR_GAUGE_ACTIVE_BLOCKS) == 1);
}

void run_memory_scenes(void)
{
    run_scene(blocks_are_freed_in_every_way);
    run_scene(a_limit_calls_for_help);
    run_scene(figures_are_read_and_reset);
    run_scene(extents_are_walked);
    run_scene(changes_are_observed);
    run_scene(a_block_is_shared);
}
