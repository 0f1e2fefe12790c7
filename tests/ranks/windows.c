/* Symmetric pools. */
#include "tests/ranks/layer.h"

#define WINDOW (64 * MIB)

enum {
    RANKS = 8
};

static void reserve_everywhere(size_t size, uint64_t *segment)
{
    EACH_RANK (rank)
        OK(weir_comm_reserve(rank->pool, size, segment));
}

static void gather_and_scatter(size_t share)
{
    size_t whole = share * (size_t)rank_count;
    EACH_RANK (rank) {
        char *part = take(rank, rank->pool, share);
        char *all = take(rank, rank->pool, whole);
        OK(weir_sim_fill(sim, rank->compute, part, share, (uint32_t)rank->index));
        launch(rank, (struct call){ALL_GATHER, .from = part, .to = all, .size = share});
        wait_for(rank, launch(rank, (struct call){REDUCE_SCATTER, .from = all, .to = part, .size = share}));
        OK(weir_sim_expect(sim, rank->compute, part, share, (uint32_t)(rank->index * rank_count)));
        give(rank, part);
        give(rank, all);
    }
}

static void use_windows(int count, uint32_t comm_flags)
{
    world_start((struct world){.ranks = count, .symmetric = true, .comm_flags = comm_flags});
    reserve_everywhere(WINDOW, NULL);
    reserve_everywhere(3 * MIB, NULL);
    sum_everywhere(4 * KIB);
    sum_everywhere(WINDOW);
    gather_and_scatter(64 * KIB);
    cr_assert_eq(counts_of(ranks->comm).symmetric, 4);
    cr_assert_eq(counter_of(ranks->pool, WEIR_COUNTER_WINDOWS), 2);
    cr_assert_eq(weir_sim_calls(sim, "ncclCommRegister"), 0);
    world_finish();
}

Test(windows, every_collective_runs_in_them)
{
    use_windows(RANKS, 0);
    use_windows(64, 0);
}

Test(windows, a_non_blocking_communicator_gives_them_late)
{
    use_windows(RANKS, WEIR_SIM_COMM_NON_BLOCKING);
}

static weir_status reserve_release_and_trim(struct rank *rank)
{
    uint64_t first;
    weir_status status = weir_comm_reserve(rank->pool, 2 * MIB, &first);
    if (status == WEIR_OK)
        status = weir_comm_reserve(rank->pool, 4 * MIB, NULL);
    if (status == WEIR_OK)
        status = weir_comm_release(rank->pool, first);
    if (status == WEIR_OK)
        status = weir_comm_trim(rank->pool);
    return status == WEIR_OK ? weir_comm_reserve(rank->pool, WINDOW, NULL) : status;
}

Test(windows, ranks_on_threads_of_their_own_meet_in_each_reserve)
{
    for (uint32_t flags = 0; flags <= WEIR_SIM_COMM_NON_BLOCKING; flags++) {
        struct outcome outcomes[RANKS];
        world_start(
            (struct world){.ranks = RANKS, .symmetric = true, .comm_flags = flags | WEIR_SIM_COMM_THREADED});
        on_threads(reserve_release_and_trim, outcomes);
        EACH_RANK (rank) {
            cr_assert_eq(outcomes[rank->index].status, WEIR_OK, "%s", outcomes[rank->index].text);
            cr_assert_eq(registrations_of(rank->comm), 1);
        }
        sum_everywhere(WINDOW);
        cr_assert_eq(counts_of(ranks->comm).symmetric, 1);
        world_finish();
    }
}

Test(windows, a_full_pool_refuses_and_does_not_grow)
{
    void *block;
    world_start((struct world){.ranks = RANKS, .symmetric = true});
    GIVES(weir_comm_alloc(ranks->pool, 4, ranks->compute, &block), WEIR_ERROR_OUT_OF_MEMORY);
    reserve_everywhere(WINDOW, NULL);
    EACH_RANK (rank) {
        char *whole = take(rank, rank->pool, WINDOW);
        if (rank->index % 2) {
            GIVES(weir_comm_alloc(rank->pool, 4, rank->compute, &block), WEIR_ERROR_OUT_OF_MEMORY);
            SAYS(weir_last_error(), "weir_comm_reserve");
        }
        give(rank, whole);
        cr_assert_eq(digest_of(rank->pool), digest_of(ranks->pool));
    }
    cr_assert_eq(weir_sim_calls(sim, "ncclMemAlloc"), RANKS);
    cr_assert_eq(weir_sim_calls(sim, "ncclCommWindowRegister"), RANKS);
    world_finish();
}

Test(windows, release_takes_one_that_is_idle_and_trim_takes_the_rest)
{
    uint64_t small, large;
    char *blocks[RANKS];
    world_start((struct world){.ranks = RANKS, .symmetric = true});
    reserve_everywhere(8 * MIB, &small);
    reserve_everywhere(WINDOW, &large);
    cr_assert_eq(large, small + 1);
    OK(weir_sim_delay(sim, ranks[3].network, SECOND));
    sum_everywhere(8 * MIB);
    sum_everywhere(WINDOW);
    EACH_RANK (rank) {
        blocks[rank->index] = take(rank, rank->pool, WINDOW);
        GIVES(weir_comm_release(rank->pool, large), WEIR_ERROR_INVALID_STATE);
        OK(weir_comm_release(rank->pool, small));
        GIVES(weir_comm_release(rank->pool, small), WEIR_ERROR_INVALID_ARGUMENT);
        OK(weir_comm_trim(rank->pool));
        cr_assert_eq(weir_sim_used_bytes(sim, rank->index), WINDOW);
    }
    EACH_RANK (rank) {
        give(rank, blocks[rank->index]);
        OK(weir_comm_trim(rank->pool));
        cr_assert_eq(weir_sim_used_bytes(sim, rank->index) + registrations_of(rank->comm), 0);
    }
    reserve_everywhere(WINDOW, NULL);
    sum_everywhere(MIB);
    cr_assert_eq(counts_of(ranks->comm).symmetric, 3);
    world_finish();
}

Test(windows, a_symmetric_and_a_registered_pool_share_a_communicator)
{
    weir_comm_pool *plain[RANKS];
    world_start((struct world){.ranks = RANKS, .symmetric = true});
    EACH_RANK (rank) {
        OK(weir_comm_pool_default(rank->allocator, rank->index, &plain[rank->index]));
        OK(weir_comm_attach(plain[rank->index], rank->comm));
    }
    reserve_everywhere(WINDOW, NULL);
    sum_among(0, 1, RANKS, NULL, plain, MIB);
    sum_everywhere(MIB);
    assert_zero_copy(ranks->comm, 2);
    cr_assert_eq(counts_of(ranks->comm).symmetric, 1);
    EACH_RANK (rank)
        OK(weir_comm_detach(plain[rank->index], rank->comm));
    world_finish();
}

Test(windows, a_second_communicator_is_refused)
{
    weir_comm others[2];
    world_start((struct world){.ranks = 2, .symmetric = true});
    new_comm(0, 1, 2, 0, others);
    reserve_everywhere(WINDOW, NULL);
    GIVES(weir_comm_attach(ranks->pool, others[0]), WEIR_ERROR_INVALID_STATE);
    EACH_RANK (rank) {
        OK(weir_comm_detach(rank->pool, rank->comm));
        rank->comm = others[rank->index];
        GIVES(weir_comm_attach(rank->pool, rank->comm), WEIR_ERROR_INVALID_STATE);
        OK(weir_comm_trim(rank->pool));
        OK(weir_comm_attach(rank->pool, rank->comm));
    }
    reserve_everywhere(WINDOW, NULL);
    sum_everywhere(MIB);
    cr_assert_eq(counts_of(others[0]).symmetric, 1);
    world_finish();
}

Test(windows, an_nccl_without_them_is_named_and_nothing_is_kept)
{
    world_start((struct world){.ranks = 2, .symmetric = true});
    OK(weir_sim_set_nccl(sim, 22605, true));
    uint64_t digest = digest_of(ranks->pool);
    GIVES(weir_comm_reserve(ranks->pool, WINDOW, NULL), WEIR_ERROR_NO_NCCL);
    SAYS(weir_last_error(), "2.27");
    cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
    cr_assert_eq(digest_of(ranks->pool), digest);
    world_finish();
}

Test(windows, where_they_are_unsupported_the_segment_is_still_registered)
{
    static const int versions[] = {22703, 22809, 22907, 23007};
    for (size_t i = 0; i < 2 * LENGTH(versions); i++) {
        world_start((struct world){
            .ranks = 2, .symmetric = true, .comm_flags = i % 2 ? WEIR_SIM_COMM_NON_BLOCKING : 0});
        OK(weir_sim_set_nccl(sim, versions[i / 2], false));
        reserve_everywhere(WINDOW, NULL);
        sum_everywhere(MIB);
        assert_zero_copy(ranks->comm, 1);
        cr_assert_eq(counts_of(ranks->comm).symmetric, 0);
        cr_assert_eq(registrations_of(ranks->comm), 1);
        world_finish();
    }
}

Test(windows, a_reserve_that_fails_on_one_rank_can_be_tried_again_and_the_ranks_agree)
{
    static const char *const names[] = {"ncclMemAlloc", "ncclCommWindowRegister"};
    for (size_t i = 0; i < LENGTH(names); i++) {
        uint64_t segments[2] = {0};
        world_start((struct world){.ranks = 2, .symmetric = true});
        OK(weir_sim_fail(sim, names[i], 0, 1, WEIR_ERROR_NCCL));
        GIVES(weir_comm_reserve(ranks->pool, WINDOW, NULL), WEIR_ERROR_NCCL);
        cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
        EACH_RANK (rank)
            OK(weir_comm_reserve(rank->pool, WINDOW, &segments[rank->index]));
        sum_everywhere(MIB);
        cr_expect_eq(segments[0], segments[1], "after a failed %s", names[i]);
        cr_expect_eq(digest_of(ranks[0].pool), digest_of(ranks[1].pool), "after a failed %s", names[i]);
        world_finish();
    }
}

Test(windows, a_reserve_that_times_out_keeps_its_memory_until_the_abort)
{
    void *block;
    world_start((struct world){
        .ranks = 2, .symmetric = true, .comm_flags = WEIR_SIM_COMM_NON_BLOCKING, .conf = "comm_timeout:1s"});
    OK(weir_sim_comm_set_busy_time(sim, ranks->comm, 10 * SECOND));
    GIVES(weir_comm_reserve(ranks->pool, WINDOW, NULL), WEIR_ERROR_TIMEOUT);
    GIVES(weir_comm_alloc(ranks->pool, MIB, ranks->compute, &block), WEIR_ERROR_WORK_FAILED);
    cr_assert_eq(weir_sim_used_bytes(sim, 0), WINDOW);
    OK(weir_sim_comm_abort(sim, ranks->comm));
    OK(weir_comm_aborted(ranks->allocator, 0, ranks->comm));
    ranks->comm = NULL;
    OK(weir_comm_reset(ranks->pool));
    OK(weir_comm_trim(ranks->pool));
    cr_assert_eq(weir_sim_used_bytes(sim, 0), 0);
    world_finish();
}
