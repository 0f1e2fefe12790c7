/* The work hooks, on blocks of the compute pool. */
#include "behaviour.h"

SUITE(work_hooks);

struct flight {
    weir_work work;
    machine_gate *gate;
};

/* Enqueues work on side that reads a new block of compute's from behind a gate, and frees the block. */
static struct flight free_in_flight(weir_stream compute, weir_stream side)
{
    struct block block = take(BIG, compute);
    struct flight flight = {.work = begin_work(WEIR_WORK_COLLECTIVE, side, NULL, block)};
    join(side, compute);
    flight.gate = stall(side);
    verify(block, side);
    OK(weir_work_enqueued(weir, flight.work));
    give_back(block, compute);
    return flight;
}

BEHAVIOUR(work_hooks, a_buffer_freed_in_flight_is_held)
{
    start(HASTY);
    weir_stream compute = new_stream();
    free_in_flight(compute, new_stream());
    CHECK_EQ(GAUGE(LIVE_BLOCKS), 0);
    CHECK_EQ(GAUGE(ACTIVE_BLOCKS), 1);
    CHECK_EQ(GAUGE(ACTIVE_BYTES), BIG);
    take(BIG, compute);
    m->stream_synchronize(m, compute);
    CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
}

BEHAVIOUR(work_hooks, a_buffer_freed_inside_an_open_group_is_held_and_fenced_when_enqueued)
{
    start(HASTY);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block block = take(BIG, compute);
    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, side, NULL, block);
    give_back(block, compute);
    settle();
    take(BIG, compute);
    take(BIG, side);
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    stall(side);
    verify(block, side);
    OK(weir_work_enqueued(weir, work));
    take(BIG, compute);
    m->stream_synchronize(m, compute);
    CHECK_GE(GAUGE(RESERVED_BYTES), 4 * BIG);
}

BEHAVIOUR(work_hooks, a_stream_that_waited_reuses_the_buffer_at_once)
{
    start(PATIENT);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct flight flight = free_in_flight(compute, side);
    join(compute, side);
    OK(weir_work_waited(weir, flight.work, compute));
    give_back(take(BIG, compute), compute);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(work_hooks, a_buffer_freed_after_the_wait_is_reused_at_once)
{
    start(PATIENT);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    stall(side);
    for (int i = 0; i < 10; i++) {
        struct block block = take(BIG, compute);
        weir_work work = begin_work(WEIR_WORK_COLLECTIVE, side, NULL, block);
        join(side, compute);
        block = paint(block.pointer, BIG, side);
        OK(weir_work_enqueued(weir, work));
        join(compute, side);
        OK(weir_work_waited(weir, work, compute));
        give_back(block, compute);
    }
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    CHECK_EQ(COUNTER(WORK_ITEMS), 10);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(work_hooks, a_wait_discharges_the_fence_for_the_waiting_stream_only)
{
    start(HASTY);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    weir_stream waiter = new_stream();
    struct flight flight = free_in_flight(compute, side);
    join(waiter, side);
    OK(weir_work_waited(weir, flight.work, waiter));
    take(BIG, compute);
    m->stream_synchronize(m, compute);
    CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
}

BEHAVIOUR(work_hooks, a_wait_by_one_stream_does_not_release_a_buffer_that_another_frees_later)
{
    start(HASTY);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    weir_stream waiter = new_stream();
    struct block block = take(BIG, compute);
    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, side, NULL, block);
    join(side, compute);
    stall(side);
    verify(block, side);
    OK(weir_work_enqueued(weir, work));
    join(waiter, side);
    OK(weir_work_waited(weir, work, waiter));
    give_back(block, compute);
    take(BIG, compute);
    m->stream_synchronize(m, compute);
    CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
}

BEHAVIOUR(work_hooks, a_wait_discharges_no_later_work_of_the_same_stream)
{
    start(HASTY);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct flight first = free_in_flight(compute, side);
    machine_event *first_done = m->event_create(m, 0);
    m->event_record(m, first_done, side);
    free_in_flight(compute, side);
    m->event_wait(m, compute, first_done);
    OK(weir_work_waited(weir, first.work, compute));
    take(BIG, compute);
    CHECK_PEAK_FITS(2);
    take(BIG, compute);
    CHECK_GE(GAUGE(RESERVED_BYTES), 3 * BIG);
    resume(first.gate);
    m->stream_synchronize(m, compute);
}

BEHAVIOUR(work_hooks, a_buffer_of_two_work_items_is_held_until_both_are_discharged)
{
    start(HASTY);
    weir_stream compute = new_stream();
    weir_stream sides[2] = {new_stream(), new_stream()};
    weir_work works[2];
    struct block block = take(BIG, compute);
    for (size_t i = 0; i < LENGTH(works); i++) {
        works[i] = begin_work(WEIR_WORK_COLLECTIVE, sides[i], NULL, block);
        join(sides[i], compute);
        stall(sides[i]);
        verify(block, sides[i]);
        OK(weir_work_enqueued(weir, works[i]));
    }
    give_back(block, compute);
    for (size_t i = 0; i < LENGTH(works); i++) {
        join(compute, sides[i]);
        OK(weir_work_waited(weir, works[i], compute));
        take(BIG, compute);
        CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
    }
    CHECK_PEAK_FITS(2);
}

static void start_collectives_that_nobody_waits_for(struct block (*take_buffer)(size_t, weir_stream))
{
    start("wait_timeout:10s");
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    machine_event *ready = m->event_create(m, 0);
    for (int i = 0; i < 10000; i++) {
        struct block block = take_buffer(16 * MIB, compute);
        weir_work work = begin_work(WEIR_WORK_COLLECTIVE, side, NULL, block);
        m->event_record(m, ready, compute);
        m->event_wait(m, side, ready);
        m->delay(m, side, MS / 50);
        verify(block, side);
        OK(weir_work_enqueued(weir, work));
        OK(weir_free(weir, block.pointer, compute));
    }
    CHECK_LE(PEAK(RESERVED_BYTES) + COMM_GAUGE(RESERVED_BYTES), 4 * (16 * MIB) + MARGIN);
    finish();
}

LONG_BEHAVIOUR(work_hooks, ten_thousand_collectives_that_nobody_waits_for_use_bounded_memory)
{
    start_collectives_that_nobody_waits_for(take);
    start_collectives_that_nobody_waits_for(take_comm);
}

BEHAVIOUR(work_hooks, completed_work_releases_its_buffers_and_later_hooks_on_it_are_harmless)
{
    start(PATIENT);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct flight old = free_in_flight(compute, side);
    resume(old.gate);
    settle();
    OK(weir_work_completed(weir, old.work));
    free_in_flight(compute, side);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    CHECK_PEAK_FITS(1);

    OK(weir_work_completed(weir, old.work));
    OK(weir_work_waited(weir, old.work, compute));
    OK(weir_configure(weir, HASTY));
    take(BIG, compute);
    m->stream_synchronize(m, compute);
    CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
}

BEHAVIOUR(work_hooks, failed_work_holds_its_buffers_until_its_fence_passes)
{
    start(HASTY);
    weir_stream compute = new_stream();
    struct flight flight = free_in_flight(compute, new_stream());
    OK(weir_work_failed(weir, flight.work, WEIR_FAILURE_TIMEOUT));
    take(BIG, compute);
    m->stream_synchronize(m, compute);
    CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
    OK(weir_comm_reset(default_pool()));
    resume(flight.gate);
    settle();
    take(BIG, compute);
    CHECK_PEAK_FITS(2);
}

BEHAVIOUR(work_hooks, the_stream_of_work_in_flight_may_be_destroyed)
{
    start(PATIENT);
    weir_stream compute = new_stream();
    weir_stream side = plain_stream();
    struct block block = take(BIG, compute);
    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, side, NULL, block);
    join(side, compute);
    m->delay(m, side, A_WHILE);
    verify(block, side);
    OK(weir_work_enqueued(weir, work));
    destroy_stream(side);
    give_back(block, compute);
    give_back(take(BIG, compute), compute);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(work_hooks, work_may_name_many_buffers_of_both_pools_with_gaps_and_repeats)
{
    start(HASTY);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block blocks[40];
    void *buffers[LENGTH(blocks) + 2] = {0};
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        blocks[i] = i % 2 ? take(MIB, compute) : take_comm(MIB, compute);
        buffers[i + 1] = blocks[i].pointer;
    }
    buffers[LENGTH(blocks) + 1] = blocks[1].pointer;
    weir_work_info info = {
        .struct_size = sizeof info, .stream = side, .buffers = buffers, .buffer_count = LENGTH(buffers)};
    weir_work work;
    OK(weir_work_begin(weir, &info, &work));
    join(side, compute);
    stall(side);
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        verify(blocks[i], side);
        give_back(blocks[i], compute);
    }
    OK(weir_work_enqueued(weir, work));
    CHECK_EQ(GAUGE(ACTIVE_BLOCKS), LENGTH(blocks) / 2);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        (i % 2 ? take : take_comm)(MIB, compute);
}

SIM_BEHAVIOUR(work_hooks, the_completion_hooks_make_no_driver_call)
{
    start(HASTY);
    weir_stream compute = new_stream();
    struct flight done = free_in_flight(compute, new_stream());
    struct flight failed = free_in_flight(compute, new_stream());
    resume(done.gate);
    resume(failed.gate);
    settle();
    uint64_t calls = weir_sim_calls(m->sim, NULL);
    OK(weir_work_completed(weir, done.work));
    OK(weir_work_failed(weir, failed.work, WEIR_FAILURE_TIMEOUT));
    CHECK_EQ(weir_sim_calls(m->sim, NULL), calls);
}

static void take_one(void *stream)
{
    give_back(take(BIG, stream), stream);
}

BEHAVIOUR(work_hooks, every_hook_goes_on_while_another_thread_waits_for_memory)
{
    start_crowded(1, PATIENT);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    weir_stream waiting = new_stream();
    struct block block = take(4 * KIB, compute);
    struct flight flight = free_in_flight(compute, side);
    struct helper waiter;
    helper_start(&waiter, take_one, waiting);
    await_host_wait(&waiter);

    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, compute, NULL, block);
    OK(weir_work_enqueued(weir, work));
    OK(weir_work_waited(weir, work, compute));
    m->stream_synchronize(m, compute);
    OK(weir_work_completed(weir, work));
    OK(weir_work_failed(weir, flight.work, WEIR_FAILURE_TIMEOUT));
    OK(weir_comm_reset(default_pool()));
    CHECK(!waiter.finished);
    resume(flight.gate);
    helper_join(&waiter);
    CHECK_PEAK_FITS(1);
}
