/* What all of a device's pools share: its limit, and the figures of their total. */
#include "behaviour.h"
#include "private_steps.h"

SUITE(totals);

BEHAVIOUR(totals, every_gauge_is_the_sum_of_the_three_pools)
{
    static const weir_reading readings[] = {WEIR_CURRENT, WEIR_ADDED, WEIR_REMOVED};
    start(NULL);
    weir_stream stream = new_stream();
    for (size_t size = 100; size < BIG; size *= 100) {
        weir_private_pool *pool = private_pool(WEIR_PRIVATE_TRIMMABLE);
        take(size, stream);
        give_back(take_comm(2 * size, stream), stream);
        take_private(pool, size, stream);
        give_back(take_private(pool, 3 * size, stream), stream);
    }
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(PRIVATE_GAUGE(REQUESTED_BYTES), 101010100);
    for (size_t i = 0; i < (size_t)WEIR_GAUGE_COUNT * 3 * LENGTH(readings); i++) {
        weir_gauge gauge = (weir_gauge)(i / 9);
        weir_sizes sizes = (weir_sizes)(i / 3 % 3);
        uint64_t sum = 0;
        for (weir_pool pool = WEIR_POOL_COMPUTE; pool < WEIR_POOL_ALL; pool++)
            sum += read_gauge(weir, 0, pool, gauge, sizes, readings[i % 3]);
        CHECK_EQ(read_gauge(weir, 0, WEIR_POOL_ALL, gauge, sizes, readings[i % 3]), sum);
    }
}

BEHAVIOUR(totals, the_peak_is_the_most_at_one_moment_not_a_sum_of_peaks)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block kept = take(BIG, stream);
    give_back(take_comm(2 * BIG, stream), stream);
    OK(weir_comm_trim(default_pool()));
    give_back(take_private(private_pool(WEIR_PRIVATE_TRIMMABLE), 3 * BIG, stream), stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    give_back(take(BIG, stream), stream);
    CHECK_EQ(TOTAL(LIVE_BYTES, PEAK), 4 * BIG);
    CHECK_EQ(TOTAL(LIVE_BLOCKS, PEAK), 2);
    CHECK(TOTAL(RESERVED_BYTES, PEAK) >= 4 * BIG && TOTAL(RESERVED_BYTES, PEAK) <= 4 * BIG + MARGIN);
    OK(weir_reset_peaks(weir, 0));
    OK(weir_reset_totals(weir, 0));
    CHECK_EQ(TOTAL(LIVE_BYTES, PEAK), BIG);
    CHECK_EQ(read_gauge(weir, 0, WEIR_POOL_PRIVATE, WEIR_GAUGE_LIVE_BYTES, WEIR_SIZES_ALL, WEIR_PEAK), 0);
    give_back(kept, stream);
    CHECK(TOTAL(LIVE_BYTES, ADDED) == 0 && TOTAL(LIVE_BYTES, REMOVED) == BIG);
}

static void refuse_in_every_pool(size_t size, weir_stream stream)
{
    void *pointer = NULL;
    REFUSED(weir_alloc(weir, 0, size, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    REFUSED(weir_comm_alloc(default_pool(), size, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    REFUSED(weir_private_alloc(private_pool(0), size, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "limit");
}

BEHAVIOUR(totals, counters_add_up_but_for_those_of_the_whole_device)
{
    start("limit:256MiB");
    weir_stream stream = plain_stream();
    give_back(take(MIB, stream), stream);
    refuse_in_every_pool(2 * BIG, stream);
    CHECK_EQ(read_counter(weir, 0, WEIR_POOL_ALL, WEIR_COUNTER_OUT_OF_MEMORY), 3);
    CHECK_GE(COUNTER(EVENT_RECORDS), 1);
    CHECK_EQ(read_counter(weir, 0, WEIR_POOL_ALL, WEIR_COUNTER_EVENT_RECORDS), COUNTER(EVENT_RECORDS));
    CHECK_EQ(PRIVATE_COUNTER(EVENT_RECORDS), COUNTER(EVENT_RECORDS));
}

BEHAVIOUR(totals, a_devices_limit_replaces_the_option_until_it_is_set_to_zero)
{
    start("limit:512MiB");
    weir_stream stream = new_stream();
    OK(weir_set_limit(weir, 0, BIG / 2));
    refuse_in_every_pool(BIG, stream);
    OK(weir_configure(weir, "limit:600MiB"));
    refuse_in_every_pool(BIG, stream);
    OK(weir_set_limit(weir, 0, GIB));
    give_back(take(3 * BIG, stream), stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    OK(weir_set_limit(weir, 0, 0));
    refuse_in_every_pool(3 * BIG, stream);
    give_back(take(2 * BIG, stream), stream);
}

BEHAVIOUR(totals, a_limit_below_what_is_live_keeps_the_blocks_and_stops_growth)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block block = take(2 * BIG, stream);
    OK(weir_set_limit(weir, 0, BIG));
    refuse_in_every_pool(BIG / 2, stream);
    give_back(block, stream);
    give_back(take_private(private_pool(0), BIG / 2, stream), stream);
    CHECK_LE(TOTAL(RESERVED_BYTES, CURRENT), BIG);
}

SIM_BEHAVIOUR(totals, a_limit_starts_its_device_and_binds_no_other)
{
    start_simulated((weir_sim_config){.devices = 2}, NULL);
    OK(weir_set_limit(weir, 1, BIG));
    REFUSED(weir_configure(weir, "comm_pool:off"), WEIR_ERROR_INVALID_STATE, "comm_pool");
    void *pointer = NULL;
    REFUSED(weir_alloc(weir, 1, 2 * BIG, NULL, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    give_back(take(2 * BIG, NULL), NULL);
}
