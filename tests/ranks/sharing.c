/* The pools of one device share its memory. */
#include "tests/ranks/layer.h"

static void setup(void)
{
    world_start((struct world){.ranks = 2, .device_bytes = 80 * GIB});
}

TestSuite(sharing, .init = setup, .fini = world_finish);

static void use_compute(const struct rank *rank, size_t size)
{
    void *block;
    OK(weir_alloc(rank->allocator, rank->index, size, rank->compute, &block));
    OK(weir_sim_delay(sim, rank->compute, SECOND));
    OK(weir_sim_fill(sim, rank->compute, block, size, 1));
    give(rank, block);
}

Test(sharing, what_the_compute_pool_freed_goes_to_a_larger_compute_block)
{
    use_compute(ranks, 60 * GIB);
    use_compute(ranks, 70 * GIB);
}

Test(sharing, what_the_compute_pool_freed_on_one_rank_goes_to_a_segment)
{
    use_compute(&ranks[1], 60 * GIB);
    sum_everywhere(70 * GIB);
    assert_zero_copy(ranks->comm, 1);
}

Test(sharing, an_idle_segment_goes_to_the_compute_pool_after_a_trim_which_the_error_advises)
{
    void *block;
    sum_everywhere(60 * GIB);
    GIVES(weir_alloc(ranks->allocator, 0, 70 * GIB, ranks->compute, &block), WEIR_ERROR_OUT_OF_MEMORY);
    SAYS(weir_last_error(), "weir_comm_trim");
    cr_assert(same_registrations(ranks[0].comm, ranks[1].comm), "one rank's need dropped a segment");
    EACH_RANK (rank) {
        OK(weir_comm_trim(rank->pool));
        use_compute(rank, 70 * GIB);
    }
}

Test(sharing, an_idle_segment_goes_to_a_larger_one_after_a_trim)
{
    void *block;
    sum_everywhere(60 * GIB);
    GIVES(weir_comm_alloc(ranks->pool, 70 * GIB, ranks->compute, &block), WEIR_ERROR_OUT_OF_MEMORY);
    SAYS(weir_last_error(), "weir_comm_trim");
    cr_assert_eq(digest_of(ranks[0].pool), digest_of(ranks[1].pool));
    EACH_RANK (rank)
        OK(weir_comm_trim(rank->pool));
    sum_everywhere(70 * GIB);
    assert_zero_copy(ranks->comm, 2);
}

Test(sharing, an_idle_segment_goes_to_another_communication_pool_after_a_trim)
{
    weir_comm_pool *pools[2];
    sum_everywhere(60 * GIB);
    EACH_RANK (rank) {
        OK(weir_comm_pool_create(rank->allocator, rank->index, WEIR_COMM_REGISTERED, &pools[rank->index]));
        OK(weir_comm_attach(pools[rank->index], rank->comm));
        OK(weir_comm_trim(rank->pool));
    }
    sum_among(0, 1, 2, NULL, pools, 70 * GIB);
    assert_zero_copy(ranks->comm, 2);
    EACH_RANK (rank)
        OK(weir_comm_detach(pools[rank->index], rank->comm));
}

Test(sharing, a_rank_with_no_room_gets_an_error_and_agrees_again_once_it_has_room)
{
    void *block;
    OK(weir_sim_set_ballast(sim, 1, 80 * GIB - 100 * MIB));
    GIVES(weir_comm_alloc(ranks[1].pool, GIB, ranks[1].compute, &block), WEIR_ERROR_OUT_OF_MEMORY);
    OK(weir_sim_set_ballast(sim, 1, 0));
    sum_everywhere(GIB);
    cr_assert_eq(digest_of(ranks[0].pool), digest_of(ranks[1].pool));
    assert_zero_copy(ranks->comm, 1);
}

Test(sharing, a_rank_with_just_enough_room_takes_the_same_segments_as_the_others)
{
    OK(weir_sim_set_ballast(sim, 1, 80 * GIB - GIB - GIB / 20 - 32 * MIB));
    sum_everywhere(GIB);
    cr_assert(same_registrations(ranks[0].comm, ranks[1].comm));
    assert_zero_copy(ranks->comm, 1);
}
