/* Non-blocking communicators. The simulator refuses any call on one that the host has not seen ready. */
#include "sim/machine.h"
#include "tests/ranks/layer.h"

static void setup(void)
{
    world_start((struct world){
        .ranks = 2, .comm_flags = WEIR_SIM_COMM_NON_BLOCKING, .conf = "comm_timeout:2s", .unattached = true});
}

TestSuite(non_blocking, .init = setup, .fini = world_finish);

static void attach(void)
{
    EACH_RANK (rank)
        OK(weir_comm_attach(rank->pool, rank->comm));
}

/* Work that Weir is not told of, with no buffer. */
static void keep_busy(uint64_t nanoseconds)
{
    EACH_RANK (rank) {
        OK(weir_sim_comm_wait(sim, rank->comm));
        OK(weir_sim_comm_set_busy_time(sim, rank->comm, nanoseconds));
    }
    EACH_RANK (rank) {
        OK(weir_sim_all_reduce(sim, rank->comm, rank->network, NULL, NULL, 0));
        OK(weir_sim_comm_set_busy_time(sim, rank->comm, 0));
    }
}

Test(non_blocking, attach_waits_for_a_new_communicator)
{
    weir_sim_comm_state state;
    take(ranks, ranks->pool, MIB);
    OK(weir_sim_comm_query(sim, ranks->comm, &state));
    cr_assert_eq(state, WEIR_SIM_COMM_BUSY);
    attach();
    cr_assert_eq(registrations_of(ranks->comm), 1);
}

Test(non_blocking, begin_waits_before_it_registers_a_new_segment)
{
    attach();
    keep_busy(100 * MILLISECOND);
    sum_everywhere(8 * MIB);
    cr_assert_eq(counts_of(ranks->comm).eligible, 1);
}

Test(non_blocking, allocate_and_free_leave_a_busy_communicator_alone)
{
    attach();
    keep_busy(SECOND);
    uint64_t before = weir_sim_now(sim);
    give(ranks, take(ranks, ranks->pool, 64 * MIB));
    cr_assert_eq(weir_sim_now(sim), before);
}

/* A fence taken before the kernel is on its stream would let the successor's fill race with it. */
Test(non_blocking, the_fence_covers_a_kernel_that_reaches_its_stream_late)
{
    attach();
    EACH_RANK (rank) {
        OK(weir_comm_reserve(rank->pool, 8 * MIB, NULL));
        OK(weir_sim_comm_set_busy_time(sim, rank->comm, 10 * MILLISECOND));
        char *block = take(rank, rank->pool, 8 * MIB);
        launch(rank, (struct call){.from = block, .size = 8 * MIB});
        give(rank, block);
        cr_assert_eq(take(rank, rank->pool, 8 * MIB), block);
        OK(weir_sim_fill(sim, rank->compute, block, 8 * MIB, 7));
        OK(weir_sim_expect(sim, rank->compute, block, 8 * MIB, 7));
    }
    assert_zero_copy(ranks->comm, 1);
}

Test(non_blocking, trim_and_detach_wait_before_they_deregister)
{
    attach();
    sum_everywhere(8 * MIB);
    keep_busy(100 * MILLISECOND);
    EACH_RANK (rank)
        OK(weir_comm_trim(rank->pool));
    cr_assert_eq(registrations_of(ranks->comm), 0);
    sum_everywhere(8 * MIB);
    keep_busy(100 * MILLISECOND);
    OK(weir_comm_detach(ranks->pool, ranks->comm));
    cr_assert_eq(registrations_of(ranks->comm), 0);
    ranks->comm = NULL;
}

/* Gives the time from the answer to Weir's seeing it, and the number of polls. */
static uint64_t lateness(uint64_t busy, uint64_t *polls)
{
    keep_busy(busy);
    uint64_t ready = weir_sim_now(sim) + busy;
    *polls = weir_sim_calls(sim, "ncclCommGetAsyncError");
    OK(weir_comm_attach(ranks->pool, ranks->comm));
    *polls = weir_sim_calls(sim, "ncclCommGetAsyncError") - *polls;
    uint64_t late = weir_sim_now(sim) - ready;
    OK(weir_comm_detach(ranks->pool, ranks->comm));
    return late;
}

Test(non_blocking, a_near_answer_is_seen_at_once_and_a_far_one_costs_few_polls)
{
    uint64_t polls;
    cr_assert_leq(lateness(20 * MICROSECOND, &polls), 5 * MICROSECOND);
    cr_assert_leq(lateness(SECOND, &polls), MILLISECOND);
    cr_assert_leq(polls, 2000);
    attach();
}

Test(non_blocking, an_attach_that_times_out_can_be_tried_again)
{
    take(ranks, ranks->pool, MIB);
    keep_busy(3 * SECOND);
    uint64_t start = weir_sim_now(sim);
    GIVES(weir_comm_attach(ranks->pool, ranks->comm), WEIR_ERROR_TIMEOUT);
    SAYS(weir_last_error(), "comm_timeout");
    cr_assert(weir_sim_now(sim) - start >= 2 * SECOND && weir_sim_now(sim) - start < 3 * SECOND);
    cr_assert_eq(registrations_of(ranks->comm), 0);
    attach();
    cr_assert_eq(registrations_of(ranks->comm), 1);
}

Test(non_blocking, a_begin_that_times_out_holds_nothing)
{
    weir_work work;
    attach();
    keep_busy(3 * SECOND);
    struct call call = {.from = take(ranks, ranks->pool, MIB), .size = MIB};
    weir_work_info info = describe(ranks, &call, (void *[2]){0});
    GIVES(weir_work_begin(ranks->allocator, &info, &work), WEIR_ERROR_TIMEOUT);
    give(ranks, call.from);
    cr_assert_eq(gauge_of(ranks->pool, WEIR_GAUGE_ACTIVE_BLOCKS), 0);
}

Test(non_blocking, work_whose_enqueued_hook_times_out_keeps_its_buffer_until_a_retry)
{
    attach();
    EACH_RANK (rank) {
        struct call call = {.from = take(rank, rank->pool, 8 * MIB), .size = 8 * MIB};
        OK(weir_sim_comm_set_busy_time(sim, rank->comm, 3 * SECOND));
        struct pending pending = begin(rank, call);
        OK(call_nccl(rank, call));
        GIVES(weir_work_enqueued(rank->allocator, pending.work), WEIR_ERROR_TIMEOUT);
        give(rank, call.from);
        cr_assert_not(overlap(take(rank, rank->pool, 8 * MIB), 8 * MIB, call.from, 8 * MIB));
        enqueued(rank, &pending);
    }
    assert_zero_copy(ranks->comm, 1);
}

static weir_work doomed;

static void fail_as_a_watchdog(bool stuck)
{
    (void)stuck;
    sim->yield = NULL;
    OK(weir_work_failed(ranks->allocator, doomed, WEIR_FAILURE_TIMEOUT));
}

Test(non_blocking, other_work_that_fails_ends_the_wait_of_the_enqueued_hook_which_can_be_repeated)
{
    attach();
    weir_work_info info = {.struct_size = sizeof info, .stream = ranks->compute};
    OK(weir_work_begin(ranks->allocator, &info, &doomed));
    OK(weir_work_enqueued(ranks->allocator, doomed));
    sim->yield = fail_as_a_watchdog;
    EACH_RANK (rank) {
        struct call call = {.from = take(rank, rank->pool, 8 * MIB), .size = 8 * MIB};
        OK(weir_sim_comm_set_busy_time(sim, rank->comm, SECOND));
        struct pending pending = begin(rank, call);
        OK(call_nccl(rank, call));
        GIVES(weir_work_enqueued(rank->allocator, pending.work),
              rank == ranks ? WEIR_ERROR_WORK_FAILED : WEIR_OK);
        if (rank == ranks)
            enqueued(rank, &pending);
    }
    assert_zero_copy(ranks->comm, 1);
}
