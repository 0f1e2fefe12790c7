/* Gauges and counters. */
#include "behaviour.h"

#include <string.h>

SUITE(counters);

#define READING(pool, id, sizes, reading)                                                                    \
    read_gauge(weir, 0, pool, WEIR_GAUGE_##id, WEIR_SIZES_##sizes, WEIR_##reading)

static void follow_blocks(weir_pool pool, struct block (*take_block)(size_t, weir_stream))
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block small = take_block(100, stream);
    struct block large = take_block(2 * MIB, stream);
    CHECK_EQ(READING(pool, LIVE_BLOCKS, ALL, CURRENT), 2);
    CHECK_EQ(READING(pool, REQUESTED_BYTES, ALL, CURRENT), 2 * MIB + 100);
    CHECK_EQ(READING(pool, LIVE_BYTES, SMALL, CURRENT), WEIR_ALIGNMENT);
    CHECK_EQ(READING(pool, LIVE_BYTES, LARGE, CURRENT), 2 * MIB);
    CHECK_EQ(READING(pool, ACTIVE_BYTES, ALL, CURRENT), 2 * MIB + WEIR_ALIGNMENT);
    CHECK_EQ(READING(pool, RESERVED_BYTES, SMALL, CURRENT) + READING(pool, RESERVED_BYTES, LARGE, CURRENT),
             READING(pool, RESERVED_BYTES, ALL, CURRENT));
    give_back(large, stream);
    give_back(take_block(3 * MIB, stream), stream);
    CHECK_EQ(READING(pool, REQUESTED_BYTES, ALL, CURRENT), 100);
    CHECK_EQ(READING(pool, REQUESTED_BYTES, ALL, PEAK), 3 * MIB + 100);
    CHECK_EQ(READING(pool, REQUESTED_BYTES, ALL, ADDED), 5 * MIB + 100);
    CHECK_EQ(READING(pool, REQUESTED_BYTES, ALL, REMOVED), 5 * MIB);

    OK(weir_reset_peaks(weir, 0));
    CHECK_EQ(READING(pool, REQUESTED_BYTES, ALL, PEAK), 100);
    CHECK_EQ(READING(pool, LIVE_BLOCKS, ALL, ADDED), 3);
    OK(weir_reset_totals(weir, 0));
    give_back(small, stream);
    CHECK_EQ(READING(pool, LIVE_BLOCKS, ALL, ADDED), 0);
    CHECK_EQ(READING(pool, LIVE_BLOCKS, ALL, REMOVED), 1);
    CHECK_EQ(READING(pool, LIVE_BLOCKS, ALL, PEAK), 1);
    CHECK_EQ(COUNTER(MAP_CALLS), 0);
    finish();
}

BEHAVIOUR(counters, gauges_follow_the_blocks_of_each_pool_through_both_resets)
{
    follow_blocks(WEIR_POOL_COMPUTE, take);
    follow_blocks(WEIR_POOL_COMM, take_comm);
}

SIM_BEHAVIOUR(counters, they_agree_with_what_the_device_saw)
{
    start(NULL);
    weir_stream stream = plain_stream();
    struct block kept[3];
    make_holes(kept, LENGTH(kept), BIG, stream);
    give_back(take(2 * BIG, stream), stream);
    CHECK_EQ(PEAK(RESERVED_BYTES), weir_sim_peak_bytes(m->sim, 0));
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    take_comm(5 * MIB, stream);
    CHECK_EQ(GAUGE(RESERVED_BYTES) + COMM_GAUGE(RESERVED_BYTES), weir_sim_used_bytes(m->sim, 0));
    CHECK_EQ(GAUGE(HANDLES), weir_sim_calls(m->sim, "cuMemCreate") - weir_sim_calls(m->sim, "cuMemRelease"));
    CHECK_EQ(COUNTER(MAP_CALLS), weir_sim_calls(m->sim, "cuMemMap"));
    CHECK_EQ(COUNTER(MAP_CALLS), weir_sim_calls(m->sim, "cuMemCreate") + COUNTER(PAGE_MOVES));
    CHECK_EQ(COUNTER(UNMAP_CALLS), weir_sim_calls(m->sim, "cuMemUnmap"));
    CHECK_EQ(COUNTER(EVENT_RECORDS), weir_sim_calls(m->sim, "cuEventRecord"));
    CHECK_EQ(COMM_COUNTER(EVENT_RECORDS), COUNTER(EVENT_RECORDS));
    CHECK_EQ(COMM_COUNTER(EVENTS_CREATED), weir_sim_calls(m->sim, "cuEventCreate"));
}

BEHAVIOUR(counters, a_reading_is_a_copy_and_unknown_ids_read_as_zero)
{
    start(NULL);
    struct block block = take(MIB, NULL);
    weir_stats *stats = NULL;
    OK(weir_stats_read(weir, 0, WEIR_POOL_COMPUTE, &stats));
    give_back(block, NULL);
    CHECK_EQ(weir_stats_gauge(stats, WEIR_GAUGE_LIVE_BYTES, WEIR_SIZES_ALL, WEIR_CURRENT), MIB);
    CHECK_EQ(weir_stats_gauge(stats, WEIR_GAUGE_COUNT, WEIR_SIZES_ALL, WEIR_CURRENT), 0);
    CHECK_EQ(weir_stats_gauge(stats, WEIR_GAUGE_LIVE_BYTES, (weir_sizes)-1, WEIR_CURRENT), 0);
    CHECK_EQ(weir_stats_gauge(stats, WEIR_GAUGE_LIVE_BYTES, WEIR_SIZES_ALL, (weir_reading)4), 0);
    CHECK_EQ(weir_stats_counter(stats, WEIR_COUNTER_COUNT), 0);
    weir_stats_free(stats);
    CHECK(strcmp(weir_gauge_name(WEIR_GAUGE_LIVE_BYTES), "live_bytes") == 0);
    CHECK(strcmp(weir_counter_name(WEIR_COUNTER_PAGE_MOVES), "page_moves") == 0);
    CHECK(!weir_gauge_name(WEIR_GAUGE_COUNT) && !weir_counter_name(WEIR_COUNTER_COUNT));
}

static void churn(void *stream)
{
    for (int i = 0; i < 5000; i++) {
        void *pointer = NULL;
        OK(weir_alloc(weir, 0, MIB, stream, &pointer));
        OK(weir_free(weir, pointer, stream));
    }
}

BEHAVIOUR(counters, a_reading_is_from_one_moment_while_another_thread_allocates)
{
    start(NULL);
    struct helper helper;
    helper_start(&helper, churn, new_stream());
    while (!helper.finished) {
        weir_stats *stats = NULL;
        OK(weir_stats_read(weir, 0, WEIR_POOL_COMPUTE, &stats));
        uint64_t blocks = weir_stats_gauge(stats, WEIR_GAUGE_LIVE_BLOCKS, WEIR_SIZES_ALL, WEIR_ADDED);
        uint64_t bytes = weir_stats_gauge(stats, WEIR_GAUGE_LIVE_BYTES, WEIR_SIZES_ALL, WEIR_ADDED);
        weir_stats_free(stats);
        CHECK_EQ(bytes, blocks * MIB);
    }
    helper_join(&helper);
    CHECK_EQ(READING(WEIR_POOL_COMPUTE, LIVE_BLOCKS, ALL, REMOVED), 5000);
}
