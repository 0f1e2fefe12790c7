/* How much host memory the pinned pool locks, and how often. */
#include "behaviour.h"
#include "host_steps.h"

SUITE(host_budget);

#define TIGHT "host_slack:10%"

static void check_within_a_tenth(void)
{
    CHECK_LE(HOST_PEAK(RESERVED_BYTES), HOST_PEAK(ACTIVE_BYTES) + HOST_PEAK(ACTIVE_BYTES) / 10);
}

static uint64_t locking_calls(void)
{
    return HOST_COUNTER(MAP_CALLS) + HOST_COUNTER(UNMAP_CALLS);
}

static void free_somehow(struct block block, weir_stream stream, struct dice *dice)
{
    size_t way = roll(dice, 3);
    if (way)
        verify(block, stream);
    OK(way == 0   ? weir_host_free_recorded(weir, block.pointer)
       : way == 1 ? weir_host_free(weir, block.pointer, 0, stream)
                  : weir_host_free_unjoined(weir, block.pointer));
}

/* Each step fills or empties a random slot. */
static void churn(uint64_t seed, size_t slots, size_t steps, size_t (*next_size)(struct dice *))
{
    struct block blocks[64] = {0};
    struct dice dice = dice_from(seed);
    weir_stream stream = new_stream();
    for (size_t step = 0; step < steps + slots; step++) {
        struct block *block = &blocks[step < steps ? roll(&dice, slots) : step - steps];
        if (block->pointer)
            free_somehow(*block, stream, &dice);
        *block = block->pointer || step >= steps ? NO_BLOCK : pin(next_size(&dice));
    }
}

static size_t modest_size(struct dice *dice)
{
    return roll_size(dice, 23, 25);
}

static size_t wild_size(struct dice *dice)
{
    return roll_size(dice, 23, 31);
}

static size_t one_of_few_sizes(struct dice *dice)
{
    return (LARGE << roll(dice, 4)) + MIB;
}

static size_t any_size(struct dice *dice)
{
    return roll_size(dice, 2, 26);
}

BEHAVIOUR(host_budget, a_slack_of_a_tenth_holds_and_trim_returns_everything)
{
    start_host(TIGHT);
    churn(1, 6, 40, modest_size);
    check_within_a_tenth();
    CHECK_GE(HOST_COUNTER(UNMAP_CALLS), 1);
    OK(weir_host_trim(weir));
    CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), 0);
}

LONG_SIM_BEHAVIOUR(host_budget, the_tenth_holds_for_any_mix_of_sizes_and_lifetimes)
{
    for (uint64_t seed = 1; seed <= 12; seed++) {
        start_host(TIGHT);
        churn(seed, (size_t)2 << seed % 6, 1500, seed <= 6 ? wild_size : one_of_few_sizes);
        check_within_a_tenth();
        finish();
    }
}

SIM_BEHAVIOUR(host_budget, more_slack_buys_fewer_locking_calls)
{
    start_host(TIGHT);
    churn(1, 6, 1000, modest_size);
    uint64_t tight = locking_calls();
    finish();
    start_host("host_slack:100%");
    churn(1, 6, 1000, modest_size);
    CHECK_LE(locking_calls(), tight / 10);
    CHECK_LE(HOST_PEAK(RESERVED_BYTES), 2 * HOST_PEAK(ACTIVE_BYTES));
}

/* As when a launch's arguments are two temporaries. */
BEHAVIOUR(host_budget, a_freed_buffer_stays_locked_for_a_launch_that_comes_after_the_next_allocation)
{
    start_host(NULL);
    weir_stream stream = new_stream();
    struct block first = pin(LARGE);
    unpin(first);
    unpin(pin(4 * LARGE));
    verify(first, stream);
    m->stream_synchronize(m, stream);
    CHECK_EQ(HOST_COUNTER(UNMAP_CALLS), 0);
}

/* The simulated host has 128 GiB. */
SIM_BEHAVIOUR(host_budget, rounding_gives_way_on_a_host_that_fills_and_then_an_allocation_fails)
{
    start_host(NULL);
    void *pointer = NULL;
    for (int i = 0; i < 100; i++)
        pin(GIB + MIB);
    REFUSED(weir_host_alloc(weir, 30 * GIB, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "the host can spare");
    OK(weir_configure(weir, "host_limit:200GiB"));
    pin(30 * GIB);
}

SIM_BEHAVIOUR(host_budget, idle_memory_takes_no_more_of_the_host_than_it_leaves)
{
    start_host(NULL);
    struct block blocks[100];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = pin(GIB);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        unpin(blocks[i]);
    pin(2 * GIB);
    CHECK_LE(HOST_GAUGE(RESERVED_BYTES), 76 * GIB);
}

BEHAVIOUR(host_budget, near_the_limit_an_idle_segment_is_split_and_joined_again)
{
    start_host("host_limit:96MiB");
    struct block blocks[5];
    unpin(pin(8 * LARGE));
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = pin(12 * MIB);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        unpin(blocks[i]);
    unpin(pin(8 * LARGE));
    CHECK_EQ(locking_calls(), 1);
}

static void pin_fixed_sizes(void *unused)
{
    (void)unused;
    for (int step = 0; step < 50; step++) {
        struct block first = pin(3 * MIB), second = pin(20 * MIB);
        unpin(first);
        unpin(second);
    }
}

SIM_BEHAVIOUR(host_budget, each_thread_locks_no_more_than_its_own_buffers)
{
    start_host(NULL);
    struct helper helpers[3];
    for (size_t i = 0; i < LENGTH(helpers); i++)
        helper_start(&helpers[i], pin_fixed_sizes, NULL);
    for (size_t i = 0; i < LENGTH(helpers); i++)
        helper_join(&helpers[i]);
    CHECK_LE(HOST_PEAK(RESERVED_BYTES), LENGTH(helpers) * 36 * MIB);
    CHECK_LE(locking_calls(), LENGTH(helpers) * 2);
}

SIM_BEHAVIOUR(host_budget, a_host_that_runs_ahead_keeps_a_few_buffers_in_flight)
{
    start_host(TIGHT);
    weir_stream stream = new_stream();
    for (int step = 0; step < 200; step++) {
        struct block block = pin(BIG);
        m->delay(m, stream, 5 * MS);
        verify(block, stream);
        OK(weir_host_free(weir, block.pointer, 0, stream));
    }
    CHECK_EQ(HOST_PEAK(RESERVED_BYTES), 3 * BIG);
    CHECK_EQ(locking_calls(), 3);
}

SIM_BEHAVIOUR(host_budget, a_buffer_behind_long_work_is_awaited_no_longer_than_locking_would_take)
{
    start_host(NULL);
    weir_stream stream = new_stream();
    stall(stream);
    for (int i = 0; i < 10; i++)
        OK(weir_host_free(weir, pin(LARGE).pointer, 0, stream));
    CHECK_EQ(HOST_COUNTER(HOST_WAITS), 7);
    CHECK_LE(HOST_COUNTER(HOST_WAIT_NS), 7 * 5 * MS);
}

SIM_BEHAVIOUR(host_budget, work_that_waits_for_this_thread_makes_the_pool_grow_after_one_timeout)
{
    start_host(TIGHT ",wait_timeout:2ms");
    unpin(pin(LARGE));
    stall(plain_stream());
    for (size_t i = 2; i < 6; i++)
        unpin(pin(i * LARGE));
    CHECK_EQ(HOST_COUNTER(UNMAP_CALLS), 0);
    CHECK_EQ(HOST_COUNTER(WAIT_TIMEOUTS), 1);
}

SIM_BEHAVIOUR(host_budget, an_old_driver_never_unlocks_behind_a_stream_that_weir_has_not_seen)
{
    start_host_simulated((weir_sim_config){.no_context_fence = true}, TIGHT);
    unpin(pin(2 * LARGE));
    stall(plain_stream());
    unpin(pin(4 * LARGE));
    CHECK_EQ(HOST_COUNTER(UNMAP_CALLS), 0);
}

BEHAVIOUR(host_budget, without_the_context_fence_an_unseen_capture_is_safe)
{
    start_host(TIGHT ",context_fence:off");
    weir_stream capturing = plain_stream();
    unpin(pin(LARGE));
    m->capture_begin(m, capturing);
    unpin(pin(2 * LARGE));
    CHECK(m->capture_end(m, capturing));
}

BEHAVIOUR(host_budget, small_buffers_share_locking_calls_and_a_live_one_holds_only_its_segment)
{
    start_host(NULL);
    static struct block blocks[2000];
    struct dice dice = dice_from(1);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = pin(roll_size(&dice, 2, 16));
    CHECK_LE(HOST_COUNTER(MAP_CALLS), LENGTH(blocks) / 50);
    CHECK_LE(HOST_GAUGE(RESERVED_BYTES), 2 * HOST_GAUGE(LIVE_BYTES));
    for (size_t i = 1; i < LENGTH(blocks); i++)
        unpin(blocks[i]);
    OK(weir_host_trim(weir));
    CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), 256 * KIB);
    unpin(blocks[0]);
    OK(weir_host_trim(weir));
    CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), 0);
}

SIM_BEHAVIOUR(host_budget, memory_of_one_small_size_goes_on_to_serve_others)
{
    start_host(NULL);
    static struct block blocks[1024];
    for (size_t size = 4 * KIB; size <= 64 * KIB; size *= 2) {
        for (size_t i = 0; i < 4 * MIB / size; i++)
            blocks[i] = pin(size);
        for (size_t i = 0; i < 4 * MIB / size; i++)
            unpin(blocks[i]);
    }
    CHECK_LE(HOST_PEAK(RESERVED_BYTES), 3 * HOST_PEAK(REQUESTED_BYTES));
}

BEHAVIOUR(host_budget, at_the_limit_idle_memory_goes_first_and_then_pending_frees_are_awaited)
{
    start_host("host_limit:16MiB,wait_timeout:0");
    weir_stream stream = new_stream();
    unpin(pin(KIB));
    struct block whole = pin(16 * MIB);
    CHECK_EQ(HOST_COUNTER(HOST_WAITS), 0);
    m->delay(m, stream, A_WHILE);
    verify(whole, stream);
    OK(weir_host_free(weir, whole.pointer, 0, stream));
    unpin(pin(KIB));
    CHECK_EQ(HOST_COUNTER(HOST_WAITS), 1);
    CHECK_EQ(HOST_PEAK(RESERVED_BYTES), 16 * MIB);
}

BEHAVIOUR(host_budget, past_the_limit_the_report_says_where_the_memory_is)
{
    start_host("host_limit:12MiB");
    void *pointer = NULL;
    struct block large = pin(LARGE);
    struct block rest = pin(4 * MIB);
    REFUSED(weir_host_alloc(weir, 1, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "12.00 MiB in 2 live buffers");
    CHECK_MENTIONS(weir_last_error(), "host_limit");
    REFUSED(weir_host_alloc(weir, GIB, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "host_limit");
    CHECK_EQ(HOST_COUNTER(OUT_OF_MEMORY), 2);
    OK(weir_configure(weir, "host_limit:0"));
    unpin(pin(1));
    unpin(large);
    unpin(rest);
}

SIM_BEHAVIOUR(host_budget, at_the_limit_a_capture_gets_memory_back_and_stays_valid)
{
    start_host("host_limit:16MiB");
    weir_stream capturing = retained_stream();
    unpin(pin(16 * MIB));
    m->capture_begin(m, capturing);
    OK(weir_host_free_unjoined(weir, pin(LARGE).pointer));
    unpin(pin(KIB));
    CHECK(m->capture_end(m, capturing));
}

static void pin_at_the_limit(void *unused)
{
    (void)unused;
    unpin(pin(LARGE));
}

SIM_BEHAVIOUR(host_budget, a_free_goes_ahead_while_another_thread_waits)
{
    start_host("host_limit:16MiB,wait_timeout:0");
    weir_stream stream = new_stream();
    struct block pending = pin(LARGE);
    struct block live = pin(LARGE);
    struct helper waiter;
    stall(stream);
    OK(weir_host_free(weir, pending.pointer, 0, stream));
    expect_another_thread();
    helper_start(&waiter, pin_at_the_limit, NULL);
    while (!HOST_COUNTER(HOST_WAITS) && !waiter.finished)
        m->nap(m, 100);
    unpin(live);
    helper_join(&waiter);
    CHECK_EQ(HOST_COUNTER(HOST_WAITS), 1);
}

static weir_status use_the_pool(weir_stream stream)
{
    static const size_t sizes[] = {KIB, LARGE, 2 * LARGE, MIB, LARGE};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        void *pointer = NULL;
        weir_status status = weir_host_alloc(weir, sizes[i], &pointer);
        if (status == WEIR_OK)
            status =
                i % 2 ? weir_host_free(weir, pointer, 0, stream) : weir_host_free_unjoined(weir, pointer);
        if (status != WEIR_OK) {
            OK(weir_host_free_recorded(weir, pointer));
            return status;
        }
    }
    return weir_host_trim(weir);
}

LONG_SIM_BEHAVIOUR(host_budget, a_failure_of_any_driver_call_leaves_the_pool_whole)
{
    for (uint64_t skip = 0, calls = 1; skip < calls; skip++) {
        start_host(TIGHT);
        weir_stream stream = new_stream();
        OK(weir_sim_fail(m->sim, NULL, skip, 1, skip % 3 ? WEIR_ERROR_CUDA : WEIR_ERROR_OUT_OF_MEMORY));
        (void)use_the_pool(stream);
        OK(weir_sim_fail(m->sim, NULL, 0, 0, WEIR_OK));
        OK(weir_check(weir, 0));
        OK(use_the_pool(stream));
        CHECK_EQ(weir_sim_locked_bytes(m->sim), 0);
        calls = skip ? calls : weir_sim_calls(m->sim, NULL);
        finish();
    }
}

SIM_BEHAVIOUR(host_budget, when_the_driver_can_lock_no_more_idle_memory_makes_room)
{
    start_host(NULL);
    void *pointer = NULL;
    unpin(pin(KIB));
    OK(weir_sim_fail(m->sim, "cuMemHostAlloc", 0, 1, WEIR_ERROR_OUT_OF_MEMORY));
    pin(LARGE);
    CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), LARGE);
    OK(weir_sim_fail(m->sim, "cuMemHostAlloc", 0, 100, WEIR_ERROR_OUT_OF_MEMORY));
    REFUSED(weir_host_alloc(weir, KIB, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "cuMemHostAlloc");
}

static void churn_and_check(void *seed)
{
    for (uint64_t round = 0; round < 4; round++) {
        churn(*(uint64_t *)seed + round, 8, m->sim ? 150 : 10, any_size);
        OK(weir_check(weir, 0));
        OK(weir_host_trim(weir));
    }
}

BEHAVIOUR(host_budget, threads_allocate_free_and_trim_at_once)
{
    start_host(NULL);
    struct helper helpers[3];
    uint64_t seeds[] = {100, 200, 300};
    for (size_t i = 0; i < LENGTH(helpers); i++)
        helper_start(&helpers[i], churn_and_check, &seeds[i]);
    for (size_t i = 0; i < LENGTH(helpers); i++)
        helper_join(&helpers[i]);
    OK(weir_host_trim(weir));
    CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), 0);
}

static void pin_a_new_size(void *unused)
{
    (void)unused;
    unpin(pin(2 * LARGE));
}

/* As a data loader's thread does, whose batch the receive's sender is waiting for. */
SIM_BEHAVIOUR(host_budget, a_side_thread_is_not_held_by_a_receive_that_is_posted_while_it_allocates)
{
    start_host(TIGHT ",wait_timeout:86400s");
    unpin(pin(LARGE));
    struct helper loader;
    machine_gate *step = stall(plain_stream());
    expect_another_thread();
    helper_start(&loader, pin_a_new_size, NULL);
    while (!HOST_COUNTER(HOST_WAITS) && !loader.finished)
        m->nap(m, 100);
    stall(plain_stream());
    resume(step);
    helper_join(&loader);
    CHECK_EQ(HOST_COUNTER(UNMAP_CALLS), 0);
}

/* As batches sorted by length do. */
SIM_BEHAVIOUR(host_budget, where_nothing_may_be_unlocked_rising_sizes_lock_a_few_times_the_largest)
{
    start_host(TIGHT ",context_fence:off");
    for (size_t size = LARGE; size <= BIG; size += 2 * MIB)
        unpin(pin(size));
    CHECK_LE(HOST_PEAK(RESERVED_BYTES), 4 * BIG);
}
