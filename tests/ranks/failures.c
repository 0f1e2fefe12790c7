/* Collectives that never end, aborts, and the way back. */
#include "tests/ranks/layer.h"

#define SIZE (8 * MIB)

enum {
    RANKS = 4
};

static void setup(void)
{
    world_start((struct world){.ranks = RANKS, .seed = 5});
}

TestSuite(failures, .init = setup, .fini = world_finish);

static void abort_on(struct rank *rank)
{
    OK(weir_sim_comm_abort(sim, rank->comm));
    OK(weir_comm_aborted(rank->allocator, rank->index, rank->comm));
    rank->comm = NULL;
}

static void assert_stopped(const struct rank *rank, weir_work_failure failure)
{
    void *block;
    weir_work_record record = latest_record(rank);
    cr_assert(record.state == WEIR_WORK_FAILED && record.failure == failure, "state %d, failure %d",
              record.state, record.failure);
    GIVES(weir_comm_alloc(rank->pool, SIZE, rank->compute, &block), WEIR_ERROR_WORK_FAILED);
    SAYS(weir_last_error(), "weir_comm_reset");
    OK(weir_alloc(rank->allocator, rank->index, SIZE, rank->compute, &block));
    give(rank, block);
}

/* Every rank has freed its blocks. */
static void recover(void)
{
    weir_comm comms[RANKS];
    EACH_RANK (rank)
        if (rank->comm)
            abort_on(rank);
    new_comm(0, 1, RANKS, 0, comms);
    EACH_RANK (rank) {
        OK(weir_comm_reset(rank->pool));
        OK(weir_comm_trim(rank->pool));
        cr_assert_eq(gauge_of(rank->pool, WEIR_GAUGE_RESERVED_BYTES), 0);
        rank->comm = comms[rank->index];
        OK(weir_comm_attach(rank->pool, rank->comm));
    }
    sum_everywhere(SIZE);
    sum_everywhere(20 * SIZE);
    assert_zero_copy(ranks->comm, 2);
    EACH_RANK (rank)
        cr_assert_eq(digest_of(rank->pool), digest_of(ranks->pool), "rank %d has another digest",
                     rank->index);
}

/* All but the last rank call a collective, and free its buffer. */
static void hang(struct pending *pending)
{
    for (int i = 0; i < RANKS - 1; i++) {
        char *block = take(&ranks[i], ranks[i].pool, SIZE);
        pending[i] = launch(&ranks[i], (struct call){.from = block, .size = SIZE});
        give(&ranks[i], block);
    }
    weir_sim_advance(sim, SECOND);
}

Test(failures, an_abort_with_work_in_flight_is_followed_by_no_deregistration)
{
    struct pending pending[RANKS];
    sum_everywhere(SIZE);
    hang(pending);
    for (int i = 0; i < RANKS - 1; i++) {
        cr_assert_not(has_ended(pending[i]));
        abort_on(&ranks[i]);
        assert_stopped(&ranks[i], WEIR_FAILURE_ABORTED);
    }
    recover();
    cr_assert_eq(weir_sim_calls(sim, "ncclCommDeregister"), 0);
}

Test(failures, each_kind_that_a_watchdog_reports_stops_the_pool_until_a_reset)
{
    static const weir_work_failure kinds[] = {WEIR_FAILURE_TIMEOUT, WEIR_FAILURE_NCCL, WEIR_FAILURE_REMOTE};
    struct pending pending[RANKS];
    hang(pending);
    for (int i = 0; i < RANKS - 1; i++) {
        OK(weir_work_failed(ranks[i].allocator, pending[i].work, kinds[i]));
        assert_stopped(&ranks[i], kinds[i]);
        abort_on(&ranks[i]);
        assert_stopped(&ranks[i], kinds[i]);
    }
    recover();
}

static void call_on_a_failed_communicator(const struct rank *rank)
{
    struct call call = {.from = take(rank, rank->pool, SIZE), .size = SIZE};
    struct pending pending = begin(rank, call);
    GIVES(call_nccl(rank, call), WEIR_ERROR_NCCL);
    enqueued(rank, &pending);
    give(rank, call.from);
}

Test(failures, the_enqueued_hook_finds_an_nccl_error_and_a_remote_one)
{
    sum_everywhere(SIZE);
    OK(weir_sim_synchronize(sim));
    OK(weir_sim_comm_fail(sim, ranks[0].comm));
    call_on_a_failed_communicator(&ranks[0]);
    assert_stopped(&ranks[0], WEIR_FAILURE_NCCL);
    abort_on(&ranks[0]);
    call_on_a_failed_communicator(&ranks[1]);
    assert_stopped(&ranks[1], WEIR_FAILURE_REMOTE);
    recover();
}

/* The aborted kernel is still behind other work, so whoever gets its memory must come after it. */
Test(failures, a_buffer_of_aborted_work_is_reused_only_behind_its_kernel)
{
    struct pending pending[RANKS];
    OK(weir_comm_reserve(ranks->pool, SIZE, NULL));
    OK(weir_sim_delay(sim, ranks->network, 10 * SECOND));
    char *block = take(ranks, ranks->pool, SIZE);
    pending[0] = launch(ranks, (struct call){.from = block, .size = SIZE});
    give(ranks, block);
    abort_on(ranks);
    OK(weir_comm_reset(ranks->pool));
    cr_assert_not(has_ended(pending[0]));
    for (int i = 0; i < 2; i++) {
        block = take(ranks, ranks->pool, SIZE);
        OK(weir_sim_fill(sim, ranks->compute, block, SIZE, 1));
        give(ranks, block);
    }
    OK(weir_comm_trim(ranks->pool));
    cr_assert(has_ended(pending[0]));
    cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
}

static uint64_t compute_active_blocks(const struct rank *rank)
{
    weir_stats *stats;
    OK(weir_work_poll(rank->allocator, rank->index));
    OK(weir_stats_read(rank->allocator, rank->index, WEIR_POOL_COMPUTE, &stats));
    uint64_t blocks = weir_stats_gauge(stats, WEIR_GAUGE_ACTIVE_BLOCKS, WEIR_SIZES_ALL, WEIR_CURRENT);
    weir_stats_free(stats);
    return blocks;
}

/* Its own kernel has ended, but a peer that timed out may still write. */
Test(failures, a_compute_buffer_of_failed_work_is_held_until_the_abort)
{
    struct pending pending[RANKS] = {0};
    void *blocks[RANKS] = {0}, *next;
    EACH_RANK (rank) {
        OK(weir_alloc(rank->allocator, rank->index, SIZE, rank->compute, &blocks[rank->index]));
        pending[rank->index] = launch(rank, (struct call){.from = blocks[rank->index], .size = SIZE});
    }
    OK(weir_work_failed(ranks->allocator, pending[0].work, WEIR_FAILURE_REMOTE));
    wait_for(ranks, pending[0]);
    give(ranks, blocks[0]);
    OK(weir_sim_synchronize(sim));
    cr_assert_eq(compute_active_blocks(ranks), 1);
    OK(weir_alloc(ranks->allocator, 0, SIZE, ranks->compute, &next));
    cr_assert_not(overlap(next, SIZE, blocks[0], SIZE));
    give(ranks, next);
    abort_on(ranks);
    cr_assert_eq(compute_active_blocks(ranks), 0);
}

Test(failures, detach_refuses_to_wait_for_failed_work)
{
    struct pending pending[RANKS];
    hang(pending);
    OK(weir_work_failed(ranks->allocator, pending[0].work, WEIR_FAILURE_TIMEOUT));
    GIVES(weir_comm_detach(ranks->pool, ranks->comm), WEIR_ERROR_WORK_FAILED);
    SAYS(weir_last_error(), "weir_comm_aborted");
    recover();
}

Test(failures, ranks_that_diverged_agree_again_after_each_frees_resets_and_trims)
{
    struct pending pending[RANKS];
    EACH_RANK (rank)
        for (int i = 0; i <= rank->index; i++)
            give(rank, take(rank, rank->pool, (size_t)(rank->index + 1) * 50 * MIB << i));
    cr_assert_neq(digest_of(ranks[0].pool), digest_of(ranks[1].pool));
    char *block = take(ranks, ranks->pool, SIZE);
    pending[0] = launch(ranks, (struct call){.from = block, .size = SIZE});
    OK(weir_work_failed(ranks->allocator, pending[0].work, WEIR_FAILURE_TIMEOUT));
    give(ranks, block);
    recover();
}

Test(failures, an_abort_spares_the_pools_and_communicators_of_other_groups)
{
    weir_comm pair[RANKS];
    weir_comm_pool *pools[RANKS];
    new_comm(0, 1, 2, 0, pair);
    for (int i = 0; i < 2; i++) {
        OK(weir_comm_pool_create(ranks[i].allocator, i, WEIR_COMM_REGISTERED, &pools[i]));
        OK(weir_comm_attach(pools[i], pair[i]));
    }
    sum_everywhere(SIZE);
    launch(ranks, (struct call){.from = take(ranks, pools[0], SIZE), .size = SIZE, .comm = pair[0]});
    for (int i = 0; i < 2; i++) {
        OK(weir_sim_comm_abort(sim, pair[i]));
        OK(weir_comm_aborted(ranks[i].allocator, i, pair[i]));
    }
    void *block;
    GIVES(weir_comm_alloc(pools[0], SIZE, ranks->compute, &block), WEIR_ERROR_WORK_FAILED);
    sum_everywhere(10 * SIZE);
    assert_zero_copy(ranks->comm, 2);
}

Test(failures, an_abort_with_no_work_in_flight_leaves_the_pool_usable)
{
    sum_everywhere(SIZE);
    OK(weir_sim_synchronize(sim));
    EACH_RANK (rank) {
        OK(weir_work_poll(rank->allocator, rank->index));
        abort_on(rank);
        give(rank, take(rank, rank->pool, SIZE));
        OK(weir_comm_trim(rank->pool));
    }
    cr_assert_eq(weir_sim_calls(sim, "ncclCommDeregister"), 0);
}

Test(failures, a_registration_that_fails_on_one_rank_stops_its_work_and_can_be_tried_again)
{
    weir_work work;
    EACH_RANK (rank) {
        struct call call = {.from = take(rank, rank->pool, SIZE), .size = SIZE};
        if (rank->index == 2) {
            weir_work_info info = describe(rank, &call, (void *[2]){0});
            OK(weir_sim_fail(sim, "ncclCommRegister", 0, 1, WEIR_ERROR_NCCL));
            GIVES(weir_work_begin(rank->allocator, &info, &work), WEIR_ERROR_NCCL);
        }
        launch(rank, call);
    }
    assert_zero_copy(ranks->comm, 1);
}
