/* What an allocation tries while the card has room: safe memory, growth, a bounded wait, and growth again. */
#include "behaviour.h"

SUITE(ladder);

/* Allocates on compute, and frees on side after using it there. */
static void hand_over(weir_stream compute, weir_stream side, uint64_t delay)
{
    struct block block = take(BIG, compute);
    join(side, compute);
    m->delay(m, side, delay);
    give_back(block, side);
}

BEHAVIOUR(ladder, a_stream_reuses_its_own_pending_frees_at_once)
{
    start(PATIENT);
    weir_stream stream = new_stream();
    free_behind_gate(BIG, stream);
    for (int i = 0; i < 20; i++)
        give_back(take(BIG, stream), stream);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(ladder, another_stream_reuses_a_block_whose_fence_has_passed_rather_than_grow)
{
    start("slack:100%,max_slack:100%");
    weir_stream first = plain_stream();
    weir_stream second = new_stream();
    give_back(take(BIG, first), first);
    settle();
    give_back(take(BIG, second), second);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(ladder, about_two_buffers_may_be_in_flight_before_an_allocation_waits)
{
    start("in_flight:2,wait_timeout:2ms");
    weir_stream side = new_stream();
    weir_stream compute = new_stream();
    stall(side);
    for (int i = 0; i < 2; i++)
        hand_over(compute, side, 0);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
    for (int i = 0; i < 2; i++)
        hand_over(compute, side, 0);
    CHECK_EQ(COUNTER(HOST_WAITS), 1);
}

BEHAVIOUR(ladder, on_a_crowded_card_the_host_waits_for_another_stream_instead_of_growing)
{
    start_crowded(1, PATIENT);
    weir_stream side = new_stream();
    weir_stream compute = new_stream();
    free_behind_delay(BIG, side);
    give_back(take(BIG, compute), compute);
    CHECK_EQ(COUNTER(HOST_WAITS), 1);
    CHECK_GE(COUNTER(HOST_WAIT_NS), 1);
    CHECK_EQ(COUNTER(WAIT_TIMEOUTS), 0);
    CHECK_EQ(COUNTER(STREAM_WAITS), 0);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(ladder, the_wait_is_for_the_oldest_fence_not_the_best_fit)
{
    start_crowded(4, FRUGAL ",wait_timeout:2s");
    weir_stream early = plain_stream();
    weir_stream late = plain_stream();
    weir_stream compute = new_stream();
    struct block roomy = take(2 * BIG, early);
    take(BIG, compute);
    struct block exact = take(BIG, late);
    m->delay(m, early, A_WHILE);
    give_back(roomy, early);
    stall(late);
    give_back(exact, late);
    give_back(take(BIG, compute), compute);
    CHECK_EQ(COUNTER(WAIT_TIMEOUTS), 0);
    CHECK_PEAK_FITS(4);
}

BEHAVIOUR(ladder, there_is_no_wait_for_a_fence_that_would_not_suffice)
{
    start_crowded(1, FRUGAL ",wait_timeout:2s");
    weir_stream side = plain_stream();
    weir_stream compute = new_stream();
    free_behind_gate(2 * MIB, side);
    give_back(take(4 * BIG, compute), compute);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
}

BEHAVIOUR(ladder, a_fence_that_holds_most_of_a_block_is_waited_for_and_the_pool_grows_by_the_rest)
{
    start_crowded(3, FRUGAL ",wait_timeout:2s");
    free_behind_delay(3 * BIG, new_stream());
    take(4 * BIG, new_stream());
    CHECK_EQ(COUNTER(WAIT_TIMEOUTS), 0);
    CHECK_PEAK_FITS(4);
}

SIM_BEHAVIOUR(ladder, a_block_that_needs_many_fences_has_the_timeout_for_each)
{
    start_crowded(6, FRUGAL ",wait_timeout:40ms");
    weir_stream side = plain_stream();
    struct block blocks[6];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = take(BIG, side);
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        m->delay(m, side, 25 * MS);
        give_back(blocks[i], side);
    }
    take(LENGTH(blocks) * BIG, new_stream());
    CHECK_EQ(COUNTER(WAIT_TIMEOUTS), 0);
    CHECK_PEAK_FITS(LENGTH(blocks));
}

SIM_BEHAVIOUR(ladder, a_trickle_of_tiny_blocks_does_not_prolong_the_wait_for_a_stalled_one)
{
    start_crowded(1, FRUGAL ",wait_timeout:40ms");
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block tiny[100];
    for (size_t i = 0; i < LENGTH(tiny); i++)
        tiny[i] = take(KIB, compute);
    free_behind_gate(BIG, new_stream());
    for (size_t i = 0; i < LENGTH(tiny); i++) {
        m->delay(m, side, 25 * MS);
        OK(weir_record_stream(weir, tiny[i].pointer, side));
        give_back(tiny[i], compute);
    }
    take(BIG, compute);
    CHECK_EQ(COUNTER(WAIT_TIMEOUTS), 1);
    CHECK_LE(COUNTER(HOST_WAIT_NS), 80 * MS);
}

BEHAVIOUR(ladder, a_wait_that_times_out_ends_in_growth_and_inserts_no_stream_wait)
{
    start_crowded(1, HASTY);
    weir_stream side = new_stream();
    weir_stream compute = new_stream();
    free_behind_gate(BIG, side);
    give_back(take(BIG, compute), compute);
    m->stream_synchronize(m, compute);
    CHECK_EQ(COUNTER(HOST_WAITS), 1);
    CHECK_EQ(COUNTER(WAIT_TIMEOUTS), 1);
    CHECK_EQ(COUNTER(STREAM_WAITS), 0);
    CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
}

SIM_BEHAVIOUR(ladder, a_bounded_wait_lasts_as_long_as_the_option_says)
{
    start_crowded(1, FRUGAL ",wait_timeout:40ms");
    free_behind_gate(BIG, new_stream());
    uint64_t began = weir_sim_now(m->sim);
    take(BIG, new_stream());
    CHECK_GE(weir_sim_now(m->sim) - began, 40 * MS);
    CHECK_LE(weir_sim_now(m->sim) - began, 42 * MS);
    CHECK_EQ(weir_sim_calls(m->sim, "cuStreamWaitEvent"), 0);
}

BEHAVIOUR(ladder, frees_behind_a_receive_that_needs_later_work_cost_one_stall_and_no_deadlock)
{
    start(HASTY);
    weir_stream receiver = new_stream();
    weir_stream compute = new_stream();
    machine_gate *sender = stall(receiver);
    for (int i = 0; i < 10; i++)
        hand_over(compute, receiver, 0);
    m->stream_synchronize(m, compute);
    resume(sender);
    CHECK_EQ(COUNTER(HOST_WAITS), 1);
    CHECK_EQ(COUNTER(WAIT_TIMEOUTS), 1);
}

BEHAVIOUR(ladder, a_stalled_stream_is_waited_for_again_once_it_advances)
{
    start(HASTY);
    weir_stream side = new_stream();
    weir_stream compute = new_stream();
    machine_gate *gate = send_behind_gate(BIG, compute, side);
    hand_over(compute, side, 0);
    CHECK_EQ(COUNTER(WAIT_TIMEOUTS), 1);
    resume(gate);
    settle();
    OK(weir_configure(weir, PATIENT));
    for (int i = 0; i < 10; i++)
        hand_over(compute, side, 10 * MS);
    CHECK_PEAK_FITS(2);
}

BEHAVIOUR(ladder, a_stalled_stream_does_not_hold_up_blocks_that_another_freed_later)
{
    start(HASTY);
    weir_stream stalled = new_stream();
    weir_stream side = new_stream();
    weir_stream compute = new_stream();
    send_behind_gate(BIG, compute, stalled);
    hand_over(compute, side, 0);
    OK(weir_configure(weir, "wait_timeout:2s"));
    for (int i = 0; i < 20; i++)
        hand_over(compute, side, MS);
    CHECK_EQ(COUNTER(WAIT_TIMEOUTS), 1);
    CHECK_PEAK_FITS(3); /* the timeout has allowed one more in flight */
}

BEHAVIOUR(ladder, a_new_fence_does_not_hide_an_old_neighbour)
{
    start_crowded(3, HASTY);
    weir_stream side = plain_stream();
    weir_stream compute = new_stream();
    struct block before = take(BIG, side);
    struct block old = take(BIG, side);
    struct block after = take(BIG, side);
    give_back(old, side);
    m->stream_synchronize(m, side);
    stall(side);
    give_back(before, side);
    give_back(after, side);
    give_back(take(BIG - MARGIN, compute), compute);
    m->stream_synchronize(m, compute);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    CHECK_PEAK_FITS(3);
}

BEHAVIOUR(ladder, a_block_made_of_two_streams_frees_is_safe_from_both)
{
    start_crowded(2, PATIENT);
    weir_stream slow = new_stream();
    weir_stream quick = new_stream();
    struct block left = take(BIG, slow);
    struct block right = take(BIG, quick);
    m->delay(m, slow, A_WHILE);
    give_back(left, slow);
    give_back(right, quick);
    give_back(take(2 * BIG, quick), quick);
    CHECK_PEAK_FITS(2);
}

/* Gives the peak. The host waits for the side stream every so many steps. */
static uint64_t feed_a_slow_side_stream(int lead)
{
    start("wait_timeout:10s");
    weir_stream side = new_stream();
    weir_stream compute = new_stream();
    for (int step = 1; step <= 1000; step++) {
        hand_over(compute, side, MS / 5);
        if (step % lead == 0)
            m->stream_synchronize(m, side);
    }
    CHECK_PEAK_FITS(4);
    uint64_t peak = PEAK(RESERVED_BYTES);
    finish();
    return peak;
}

BEHAVIOUR(ladder, a_slow_side_stream_costs_a_few_buffers_however_far_ahead_the_host_is)
{
    feed_a_slow_side_stream(1);
    feed_a_slow_side_stream(50);
}

/* A real stream may keep up with the shorter lead. */
SIM_BEHAVIOUR(ladder, a_longer_lead_over_a_slow_side_stream_costs_nothing_more)
{
    uint64_t peak = feed_a_slow_side_stream(5);
    CHECK_LE(feed_a_slow_side_stream(50), peak + MARGIN);
}

/* Gathers buffers of several sizes on one stream for another, with the host far ahead of both. */
static void prefetch_step(weir_stream link, weir_stream compute)
{
    for (size_t i = 0; i < 24; i++) {
        struct block weights = take((192 + 16 * (i * 5 % 9)) * MIB, link);
        m->delay(m, link, 2 * MS);
        join(compute, link);
        OK(weir_record_stream(weir, weights.pointer, compute));
        struct block product = take(weights.size, compute);
        m->delay(m, compute, 4 * MS);
        verify(weights, compute);
        give_back(take(BIG / 2, compute), compute);
        give_back(product, compute);
        OK(weir_free_unjoined(weir, weights.pointer));
    }
}

LONG_SIM_BEHAVIOUR(ladder, a_stream_that_feeds_another_waits_for_old_buffers_and_stops_moving_pages)
{
    start(NULL);
    weir_stream link = retained_stream();
    weir_stream compute = retained_stream();
    take(GIB, compute);
    for (int step = 0; step < 20; step++) {
        if (step == 10)
            OK(weir_reset_totals(weir, 0));
        prefetch_step(link, compute);
    }
    CHECK_EQ(COUNTER(MAP_CALLS), 0);
    CHECK_EQ(COUNTER(WAIT_TIMEOUTS), 0);
    CHECK_LE(PEAK(RESERVED_BYTES), PEAK(LIVE_BYTES) + 4 * BIG);
}

/* The card has 600 MiB left: no room, but enough for a second buffer. */
SIM_BEHAVIOUR(ladder, a_stream_within_its_allowance_grows_into_the_headroom_rather_than_wait)
{
    start("slack:0%");
    weir_stream link = new_stream(), compute = new_stream();
    struct block sent = take(BIG, link);
    join(compute, link);
    machine_gate *gate = stall(compute);
    OK(weir_record_stream(weir, sent.pointer, compute));
    give_back(sent, link);
    give_back(take(BIG, compute), compute);
    leave_room(600 * MIB);
    give_back(take(BIG, link), link);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    resume(gate);
}

SIM_BEHAVIOUR(ladder, among_streams_a_wide_block_gets_large_pages_while_the_card_has_plenty_of_room)
{
    start(NULL);
    weir_stream stream = retained_stream(), other = retained_stream();
    for (int i = 0; i < 100; i++)
        take(8 * MIB, stream);
    give_back(take(KIB, other), other);
    uint64_t calls = COUNTER(MAP_CALLS);
    take(2 * GIB, stream);
    CHECK_LE(COUNTER(MAP_CALLS) - calls, 32);
}

static void take_one(void *stream)
{
    give_back(take(BIG, stream), stream);
}

BEHAVIOUR(ladder, frees_and_allocations_go_on_while_another_thread_waits)
{
    start_crowded(1, PATIENT);
    weir_stream side = new_stream();
    weir_stream compute = new_stream();
    weir_stream waiting = new_stream();
    struct block spare = take(4 * KIB, compute);
    struct block unjoined = take(4 * KIB, compute);
    machine_gate *gate = free_behind_gate(BIG, side);
    struct helper waiter;
    helper_start(&waiter, take_one, waiting);
    await_host_wait(&waiter);
    give_back(spare, compute);
    give_back(take(4 * KIB, compute), compute);
    OK(weir_free_unjoined(weir, unjoined.pointer));
    CHECK_EQ(GAUGE(LIVE_BLOCKS), 0);
    CHECK(!waiter.finished);
    resume(gate);
    helper_join(&waiter);
    CHECK_PEAK_FITS(1);
}
