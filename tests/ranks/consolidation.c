/* Replacing a pool's idle segments with one. */
#include "tests/ranks/layer.h"

enum {
    RANKS = 4
};

#define PEAK (200 * MIB)
#define BOUND (242 * MIB)

/* Leaves two idle segments, and their collectives still running. */
static void outgrow(void)
{
    sum_everywhere(PEAK / 2);
    sum_everywhere(PEAK);
}

static void start(void)
{
    world_start((struct world){.ranks = RANKS, .seed = 5});
    outgrow();
}

static void consolidate_everywhere(void)
{
    EACH_RANK (rank)
        OK(weir_comm_consolidate(rank->pool));
}

static void assert_reserved_everywhere(uint64_t segments, uint64_t bytes)
{
    EACH_RANK (rank) {
        cr_assert_eq(gauge_of(rank->pool, WEIR_GAUGE_HANDLES), segments);
        cr_assert_eq(weir_sim_used_bytes(sim, rank->index), bytes);
        cr_assert_eq(digest_of(rank->pool), digest_of(ranks->pool));
    }
}

Test(consolidation, leaves_one_segment_within_the_bound_and_collectives_stay_zero_copy)
{
    start();
    assert_reserved_everywhere(2, PEAK / 2 + PEAK);
    consolidate_everywhere();
    outgrow();
    assert_reserved_everywhere(1, BOUND);
    cr_assert_eq(weir_sim_peak_bytes(sim, 0), PEAK / 2 + PEAK, "the old segments should go first");
    cr_assert_eq(registrations_of(ranks->comm), 1);
    assert_zero_copy(ranks->comm, 4);
    world_finish();
}

Test(consolidation, does_nothing_to_a_pool_that_is_within_the_bound)
{
    world_start((struct world){.ranks = RANKS});
    consolidate_everywhere();
    sum_everywhere(PEAK);
    consolidate_everywhere();
    assert_reserved_everywhere(1, PEAK);
    cr_assert_eq(weir_sim_calls(sim, "ncclMemFree"), 0);
    world_finish();
}

/* The middle block splits a segment that is as large as the bound, though the peak is no higher. */
static void fragment(void)
{
    EACH_RANK (rank) {
        char *first = take(rank, rank->pool, 90 * MIB);
        char *middle = take(rank, rank->pool, 60 * MIB);
        give(rank, first);
        give(rank, take(rank, rank->pool, 140 * MIB));
        give(rank, middle);
    }
}

Test(consolidation, makes_room_for_the_holes_that_the_blocks_would_leave)
{
    start();
    consolidate_everywhere();
    fragment();
    assert_reserved_everywhere(2, BOUND + 140 * MIB);
    consolidate_everywhere();
    uint64_t size = weir_sim_used_bytes(sim, 0);
    cr_assert(size >= 290 * MIB && size <= 300 * MIB, "%" PRIu64 " MiB", size / MIB);
    fragment();
    outgrow();
    assert_reserved_everywhere(1, size);
    world_finish();
}

Test(consolidation, a_second_call_keeps_room_for_the_peak_of_the_first_until_a_trim)
{
    start();
    consolidate_everywhere();
    sum_everywhere(PEAK / 4);
    consolidate_everywhere();
    assert_reserved_everywhere(1, BOUND);
    EACH_RANK (rank)
        OK(weir_comm_trim(rank->pool));
    sum_everywhere(PEAK / 4);
    sum_everywhere(PEAK / 2);
    consolidate_everywhere();
    assert_reserved_everywhere(1, 136 * MIB);
    world_finish();
}

Test(consolidation, keeps_room_for_a_peak_and_a_block_from_many_thousands_of_calls_ago)
{
    start();
    EACH_RANK (rank) {
        char *old = take(rank, rank->pool, 10 * MIB);
        for (size_t i = 0; i < 10000; i++)
            give(rank, take(rank, rank->pool, (2 + i % 7) * MIB));
        give(rank, old);
    }
    consolidate_everywhere();
    outgrow();
    assert_reserved_everywhere(1, BOUND);
    world_finish();
}

Test(consolidation, keeps_the_segments_of_live_blocks_and_counts_them)
{
    char *kept[RANKS];
    world_start((struct world){.ranks = RANKS});
    EACH_RANK (rank) {
        kept[rank->index] = take(rank, rank->pool, 40 * MIB);
        OK(weir_sim_fill(sim, rank->compute, kept[rank->index], 40 * MIB, 7));
    }
    outgrow();
    consolidate_everywhere();
    outgrow();
    assert_reserved_everywhere(2, 284 * MIB);
    EACH_RANK (rank) {
        OK(weir_sim_expect(sim, rank->compute, kept[rank->index], 40 * MIB, 7));
        give(rank, kept[rank->index]);
    }
    assert_zero_copy(ranks->comm, 4);
    world_finish();
}

static void fail_once(const char *call, uint64_t skip, weir_status status)
{
    start();
    OK(weir_sim_fail(sim, call, skip, 1, status));
    GIVES(weir_comm_consolidate(ranks->pool), status);
    GIVES(weir_comm_alloc(ranks->pool, MIB, ranks->compute, &(void *){NULL}), WEIR_ERROR_INVALID_STATE);
    SAYS(weir_last_error(), "weir_comm_consolidate again");
    consolidate_everywhere();
    outgrow();
    assert_reserved_everywhere(1, BOUND);
    assert_zero_copy(ranks->comm, 4);
    world_finish();
}

Test(consolidation, a_rank_on_which_it_failed_agrees_with_the_others_after_calling_again)
{
    fail_once("ncclCommDeregister", 0, WEIR_ERROR_NCCL);
    fail_once("ncclCommDeregister", 1, WEIR_ERROR_NCCL);
    fail_once("ncclMemFree", 1, WEIR_ERROR_NCCL);
    fail_once("ncclMemAlloc", 0, WEIR_ERROR_OUT_OF_MEMORY);
}

Test(consolidation, a_rank_that_had_no_room_agrees_with_the_others_after_all_have_trimmed)
{
    start();
    OK(weir_sim_fail(sim, "ncclMemAlloc", 0, 1, WEIR_ERROR_OUT_OF_MEMORY));
    EACH_RANK (rank)
        GIVES(weir_comm_consolidate(rank->pool), rank == ranks ? WEIR_ERROR_OUT_OF_MEMORY : WEIR_OK);
    EACH_RANK (rank)
        OK(weir_comm_trim(rank->pool));
    sum_everywhere(PEAK / 2);
    consolidate_everywhere();
    assert_reserved_everywhere(1, PEAK / 2);
    assert_zero_copy(ranks->comm, 3);
    world_finish();
}

static void fail_on_the_first_rank_beside_live_blocks(char *kept[static RANKS])
{
    world_start((struct world){.ranks = RANKS});
    EACH_RANK (rank)
        kept[rank->index] = take(rank, rank->pool, 40 * MIB);
    outgrow();
    OK(weir_sim_fail(sim, "ncclMemAlloc", 0, 1, WEIR_ERROR_OUT_OF_MEMORY));
    EACH_RANK (rank)
        GIVES(weir_comm_consolidate(rank->pool), rank == ranks ? WEIR_ERROR_OUT_OF_MEMORY : WEIR_OK);
    GIVES(weir_comm_reserve(ranks->pool, MIB, NULL), WEIR_ERROR_INVALID_STATE);
    GIVES(weir_comm_release(ranks->pool, 0), WEIR_ERROR_INVALID_STATE);
    SAYS(weir_last_error(), "has not finished");
}

static void trim_everywhere(void)
{
    EACH_RANK (rank)
        OK(weir_comm_trim(rank->pool));
}

Test(consolidation, after_a_free_or_a_partial_trim_only_emptying_the_pool_brings_a_failed_rank_back)
{
    for (int trimmed = 0; trimmed < 2; trimmed++) {
        char *kept[RANKS];
        fail_on_the_first_rank_beside_live_blocks(kept);
        if (trimmed) {
            trim_everywhere();
            GIVES(weir_comm_consolidate(ranks->pool), WEIR_ERROR_INVALID_STATE);
        }
        EACH_RANK (rank)
            give(rank, kept[rank->index]);
        GIVES(weir_comm_consolidate(ranks->pool), WEIR_ERROR_INVALID_STATE);
        SAYS(weir_last_error(), "has changed");
        GIVES(weir_comm_alloc(ranks->pool, MIB, ranks->compute, &(void *){NULL}), WEIR_ERROR_INVALID_STATE);
        trim_everywhere();
        sum_everywhere(PEAK / 2);
        assert_reserved_everywhere(1, PEAK / 2);
        world_finish();
    }
}

Test(consolidation, a_symmetric_pool_refuses)
{
    world_start((struct world){.ranks = RANKS, .symmetric = true});
    GIVES(weir_comm_consolidate(ranks->pool), WEIR_ERROR_INVALID_ARGUMENT);
    SAYS(weir_last_error(), "symmetric");
    world_finish();
}

Test(consolidation, with_the_pool_off_it_does_nothing)
{
    world_start((struct world){.ranks = RANKS, .conf = "comm_pool:off"});
    outgrow();
    consolidate_everywhere();
    cr_assert_eq(weir_sim_calls(sim, "ncclMemAlloc"), 0);
    world_finish();
}
