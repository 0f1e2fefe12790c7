/* Registration over the life of communicators. */
#include "tests/ranks/layer.h"

enum {
    RANKS = 8,
    ROWS = 2,
    COLUMNS = 4
};

static uint64_t segments_of(weir_comm_pool *pool)
{
    return gauge_of(pool, WEIR_GAUGE_HANDLES);
}

static void attach_all(const weir_comm *comms)
{
    EACH_RANK (rank)
        OK(weir_comm_attach(rank->pool, comms[rank->index]));
}

static void retire_all(const weir_comm *comms)
{
    EACH_RANK (rank) {
        OK(weir_comm_detach(rank->pool, comms[rank->index]));
        cr_assert_eq(registrations_of(comms[rank->index]), 0);
        OK(weir_sim_comm_destroy(sim, comms[rank->index]));
    }
}

Test(lifetime, every_segment_is_on_every_live_communicator_and_the_calls_pair_up)
{
    weir_comm first[RANKS], second[RANKS];
    world_start((struct world){.ranks = RANKS});
    sum_everywhere(40 * MIB);
    sum_everywhere(100 * MIB);
    new_comm(0, 1, RANKS, 0, second);
    attach_all(second);
    cr_assert_geq(segments_of(ranks->pool), 2);
    EACH_RANK (rank) {
        cr_assert_eq(registrations_of(second[rank->index]), segments_of(rank->pool));
        cr_assert(same_registrations(second[rank->index], rank->comm));
        first[rank->index] = rank->comm;
        rank->comm = second[rank->index];
    }
    sum_everywhere(300 * MIB);
    sum_among(0, 1, RANKS, first, NULL, 300 * MIB);
    assert_zero_copy(first[0], 3);
    retire_all(first);
    sum_everywhere(700 * MIB);
    cr_assert_eq(registrations_of(second[0]), segments_of(ranks->pool));
    assert_zero_copy(second[0], 2);
    retire_all(second);
    cr_assert_eq(weir_sim_calls(sim, "ncclCommDeregister"), weir_sim_calls(sim, "ncclCommRegister"));
    EACH_RANK (rank)
        rank->comm = NULL;
    world_finish();
}

Test(lifetime, a_late_attach_covers_blocks_that_are_already_live)
{
    char *blocks[RANKS];
    world_start((struct world){.ranks = RANKS, .unattached = true});
    EACH_RANK (rank) {
        take(rank, rank->pool, 3 * KIB);
        blocks[rank->index] = take(rank, rank->pool, 50 * MIB);
    }
    cr_assert_eq(weir_sim_calls(sim, "ncclCommRegister"), 0);
    EACH_RANK (rank) {
        OK(weir_comm_attach(rank->pool, rank->comm));
        cr_assert_eq(registrations_of(rank->comm), segments_of(rank->pool));
        launch(rank, (struct call){.from = blocks[rank->index], .size = 50 * MIB});
    }
    assert_zero_copy(ranks->comm, 1);
    world_finish();
}

Test(lifetime, a_split_communicator_has_nothing_until_it_is_attached)
{
    weir_comm parents[RANKS], halves[RANKS];
    world_start((struct world){.ranks = RANKS});
    sum_everywhere(20 * MIB);
    EACH_RANK (rank)
        parents[rank->index] = rank->comm;
    OK(weir_sim_comm_split(sim, parents, RANKS / 2, halves));
    OK(weir_sim_comm_split(sim, parents + RANKS / 2, RANKS / 2, halves + RANKS / 2));
    cr_assert_eq(registrations_of(halves[0]), 0);
    weir_work work;
    weir_work_info info = describe(ranks, &(struct call){.comm = halves[0]}, (void *[2]){0});
    GIVES(weir_work_begin(ranks->allocator, &info, &work), WEIR_ERROR_INVALID_STATE);
    SAYS(weir_last_error(), "weir_comm_attach");
    attach_all(halves);
    sum_among(0, 1, RANKS / 2, halves, NULL, 90 * MIB);
    sum_among(RANKS / 2, 1, RANKS / 2, halves, NULL, 90 * MIB);
    sum_everywhere(90 * MIB);
    assert_zero_copy(halves[0], 1);
    assert_zero_copy(halves[RANKS - 1], 1);
    assert_zero_copy(ranks->comm, 2);
    retire_all(halves);
    world_finish();
}

/* Each row works on sizes of its own, as a pipeline stage would. The columns all do the same. */
static void run_mesh(const weir_comm *rows, const weir_comm *columns, weir_comm_pool *const *row_pools)
{
    uint64_t dice[ROWS] = {1, 2};
    for (size_t round = 1; round <= 10; round++) {
        for (int row = 0; row < ROWS; row++)
            sum_among(row * COLUMNS, 1, COLUMNS, rows, row_pools, 4 * (1 + roll(&dice[row], 32 * MIB)));
        for (int column = 0; column < COLUMNS; column++)
            sum_among(column, COLUMNS, ROWS, columns, NULL, round * 5 * MIB);
    }
}

static void make_mesh(weir_comm *rows, weir_comm *columns)
{
    world_start((struct world){.ranks = RANKS});
    for (int row = 0; row < ROWS; row++)
        new_comm(row * COLUMNS, 1, COLUMNS, 0, rows);
    for (int column = 0; column < COLUMNS; column++)
        new_comm(column, COLUMNS, ROWS, 0, columns);
    attach_all(columns);
}

Test(lifetime, a_mesh_with_a_pool_for_each_group_is_zero_copy_in_both_directions)
{
    weir_comm rows[RANKS], columns[RANKS];
    weir_comm_pool *pools[RANKS];
    make_mesh(rows, columns);
    EACH_RANK (rank) {
        OK(weir_comm_pool_create(rank->allocator, rank->index, WEIR_COMM_REGISTERED, &pools[rank->index]));
        OK(weir_comm_attach(pools[rank->index], rows[rank->index]));
    }
    run_mesh(rows, columns, pools);
    cr_assert_neq(digest_of(pools[0]), digest_of(pools[COLUMNS]));
    EACH_RANK (rank) {
        int i = rank->index;
        cr_assert_eq(digest_of(pools[i]), digest_of(pools[i / COLUMNS * COLUMNS]));
        cr_assert_eq(digest_of(rank->pool), digest_of(ranks->pool));
        cr_assert_eq(registrations_of(rows[i]), segments_of(pools[i]));
        cr_assert_eq(registrations_of(columns[i]), segments_of(rank->pool));
        assert_zero_copy(rows[i], 10);
        assert_zero_copy(columns[i], 10);
    }
    EACH_RANK (rank) {
        OK(weir_comm_detach(pools[rank->index], rows[rank->index]));
        OK(weir_comm_pool_destroy(pools[rank->index]));
        cr_assert_eq(weir_sim_used_bytes(sim, rank->index), gauge_of(rank->pool, WEIR_GAUGE_RESERVED_BYTES));
    }
    retire_all(columns);
    world_finish();
}

Test(lifetime, the_same_mesh_on_one_pool_loses_zero_copy_across_the_rows)
{
    weir_comm rows[RANKS], columns[RANKS];
    make_mesh(rows, columns);
    attach_all(rows);
    run_mesh(rows, columns, NULL);
    assert_zero_copy(rows[0], 10);
    cr_assert_lt(counts_of(columns[0]).eligible, 10);
    cr_assert_gt(weir_sim_findings(sim, WEIR_SIM_RANKS_DIFFER), 0);
    retire_all(rows);
    retire_all(columns);
    world_abandon();
}

Test(lifetime, a_communicator_on_two_pools_keeps_one_when_it_leaves_the_other)
{
    weir_comm_pool *pools[RANKS];
    world_start((struct world){.ranks = RANKS});
    EACH_RANK (rank) {
        OK(weir_comm_pool_create(rank->allocator, rank->index, WEIR_COMM_REGISTERED, &pools[rank->index]));
        OK(weir_comm_attach(pools[rank->index], rank->comm));
    }
    sum_everywhere(10 * MIB);
    sum_among(0, 1, RANKS, NULL, pools, 70 * MIB);
    cr_assert_eq(registrations_of(ranks->comm), segments_of(ranks->pool) + segments_of(pools[0]));
    EACH_RANK (rank)
        OK(weir_comm_detach(pools[rank->index], rank->comm));
    cr_assert_eq(registrations_of(ranks->comm), segments_of(ranks->pool));
    sum_everywhere(10 * MIB);
    assert_zero_copy(ranks->comm, 3);
    world_finish();
}

/* The simulator refuses to deregister under a collective that the host has not seen end. */
static void detach_behind_slow_work(uint32_t flags, bool retained, bool no_context_fence)
{
    struct pending pending[2] = {0};
    world_start((struct world){.ranks = 2, .no_context_fence = no_context_fence});
    OK(weir_sim_delay(sim, ranks[1].compute, 5 * SECOND));
    EACH_RANK (rank) {
        if (retained)
            OK(weir_retain_stream(rank->allocator, rank->index, rank->compute));
        char *block = take(rank, rank->pool, 8 * MIB);
        pending[rank->index] = launch(rank, (struct call){.from = block, .size = 8 * MIB, .flags = flags});
    }
    cr_assert_not(has_ended(pending[0]));
    EACH_RANK (rank) {
        OK(weir_comm_detach(rank->pool, rank->comm));
        cr_assert(has_ended(pending[rank->index]));
        cr_assert_eq(registrations_of(rank->comm), 0);
        OK(weir_sim_comm_destroy(sim, rank->comm));
        rank->comm = NULL;
    }
    world_finish();
}

Test(lifetime, detach_waits_for_asynchronous_work)
{
    detach_behind_slow_work(0, false, false);
    detach_behind_slow_work(0, true, true);
}

Test(lifetime, detach_waits_for_work_on_the_current_stream)
{
    for (int variant = 0; variant < 4; variant++)
        detach_behind_slow_work(WEIR_WORK_ON_CURRENT_STREAM, variant & 1, variant & 2);
}

Test(lifetime, detach_does_not_wait_for_another_communicators_work)
{
    weir_comm others[2];
    world_start((struct world){.ranks = 2});
    new_comm(0, 1, 2, 0, others);
    attach_all(others);
    struct call call = {.from = take(ranks, ranks->pool, MIB), .size = MIB};
    struct pending lonely = launch(ranks, call);
    retire_all(others);
    cr_assert_not(has_ended(lonely));
    call.from = take(&ranks[1], ranks[1].pool, MIB);
    launch(&ranks[1], call);
    world_finish();
}

Test(lifetime, detach_refuses_inside_a_group_and_keeps_the_registrations)
{
    struct pending pending[2];
    world_start((struct world){.ranks = 2});
    OK(weir_sim_group_start(sim));
    EACH_RANK (rank) {
        struct call call = {.from = take(rank, rank->pool, MIB), .size = MIB};
        pending[rank->index] = begin(rank, call);
        OK(call_nccl(rank, call));
        GIVES(weir_comm_detach(rank->pool, rank->comm), WEIR_ERROR_INVALID_STATE);
    }
    OK(weir_sim_group_end(sim));
    EACH_RANK (rank)
        enqueued(rank, &pending[rank->index]);
    assert_zero_copy(ranks->comm, 1);
    world_finish();
}

Test(lifetime, a_graphs_collective_is_zero_copy_at_each_launch_and_bars_detach_until_it_is_retired)
{
    weir_sim_graph *graphs[2];
    weir_work works[2];
    world_start((struct world){.ranks = 2});
    EACH_RANK (rank) {
        struct call call = {.from = take(rank, rank->pool, MIB), .size = MIB};
        weir_work_info info = describe(rank, &call, (void *[2]){0});
        OK(weir_sim_capture_begin(sim, rank->network));
        OK(weir_sim_fill(sim, rank->network, call.from, MIB, 4));
        OK(weir_work_begin(rank->allocator, &info, &works[rank->index]));
        OK(call_nccl(rank, call));
        OK(weir_work_enqueued(rank->allocator, works[rank->index]));
        OK(weir_sim_expect(sim, rank->network, call.from, MIB, 8));
        OK(weir_sim_capture_end_graph(sim, rank->network, &graphs[rank->index]));
        give(rank, call.from);
    }
    for (int i = 0; i < 3; i++) {
        EACH_RANK (rank)
            OK(weir_sim_graph_launch(sim, graphs[rank->index], rank->network));
        sum_everywhere(MIB);
    }
    EACH_RANK (rank) {
        OK(weir_comm_trim(rank->pool));
        GIVES(weir_comm_detach(rank->pool, rank->comm), WEIR_ERROR_INVALID_STATE);
        OK(weir_sim_graph_launch(sim, graphs[rank->index], rank->network));
        OK(weir_sim_graph_destroy(sim, graphs[rank->index]));
        OK(weir_work_retired(rank->allocator, works[rank->index], rank->network));
    }
    assert_zero_copy(ranks->comm, 7);
    EACH_RANK (rank) {
        OK(weir_comm_detach(rank->pool, rank->comm));
        rank->comm = NULL;
    }
    world_finish();
}

Test(lifetime, a_ring_of_grouped_sends_and_receives_keeps_the_ranks_alike)
{
    world_start((struct world){.ranks = RANKS});
    for (uint32_t round = 0; round < 5; round++) {
        EACH_RANK (rank) {
            int left = (rank->index + RANKS - 1) % RANKS;
            struct call send = {SEND, .from = take(rank, rank->pool, 3 * MIB), .size = 3 * MIB,
                                .peer = (rank->index + 1) % RANKS};
            struct call receive = {RECEIVE, .to = take(rank, rank->pool, 3 * MIB), .size = 3 * MIB,
                                   .peer = left};
            OK(weir_sim_fill(sim, rank->compute, send.from, send.size, round + (uint32_t)rank->index));
            OK(weir_sim_group_start(sim));
            struct pending sent = begin(rank, send);
            OK(call_nccl(rank, send));
            give(rank, send.from);
            struct pending received = begin(rank, receive);
            OK(call_nccl(rank, receive));
            OK(weir_sim_group_end(sim));
            enqueued(rank, &sent);
            enqueued(rank, &received);
            wait_for(rank, received);
            OK(weir_sim_expect(sim, rank->compute, receive.to, receive.size, round + (uint32_t)left));
            wait_for(rank, sent);
            give(rank, receive.to);
            weir_sim_advance(sim, roll(&rank->dice, 50 * MICROSECOND));
        }
        sum_everywhere(3 * MIB);
    }
    assert_zero_copy(ranks->comm, 5);
    world_finish();
}

Test(lifetime, each_supported_nccl_runs_zero_copy)
{
    for (int minor = 24; minor <= 30; minor++) {
        world_start((struct world){.ranks = 2, .unattached = true});
        OK(weir_sim_set_nccl(sim, 20000 + 100 * minor + 3, false));
        EACH_RANK (rank)
            OK(weir_comm_attach(rank->pool, rank->comm));
        sum_everywhere(8 * MIB);
        assert_zero_copy(ranks->comm, 1);
        world_finish();
    }
}

Test(lifetime, an_nccl_that_is_too_old_is_named_and_spares_the_compute_pool)
{
    void *block;
    world_start((struct world){.ranks = 1, .unattached = true});
    OK(weir_sim_set_nccl(sim, 22304, false));
    GIVES(weir_comm_attach(ranks->pool, ranks->comm), WEIR_ERROR_NO_NCCL);
    SAYS(weir_last_error(), "2.23.4");
    GIVES(weir_comm_alloc(ranks->pool, MIB, ranks->compute, &block), WEIR_ERROR_NO_NCCL);
    SAYS(weir_last_error(), "2.24");
    OK(weir_alloc(ranks->allocator, 0, MIB, ranks->compute, &block));
    ranks->comm = NULL;
    world_finish();
}
