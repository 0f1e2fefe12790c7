/* What NCCL would do, on H100s, with the calls that unchanged PyTorch jobs made under auto_comm:all. */
#include "tests/ranks/calls/playback.h"

#define PLAY(...) play_back((struct playback){.job = __VA_ARGS__})

/* GPT-2 XL's, after DDP has rebuilt them. */
enum {
    BUCKETS = 145
};

static struct tally finished(struct tally tally)
{
    playback_finish();
    return tally;
}

#define TALLY(...) finished(PLAY(__VA_ARGS__))

static void assert_zero_copy_by(struct tally tally, weir_sim_algorithm algorithm, int collectives)
{
    cr_assert(tally.by_path[WEIR_SIM_ZERO_COPY] == collectives && tally.by_algorithm[algorithm] == tally.all,
              "of %d collectives %d are zero-copy, not %d, and %d take algorithm %d", tally.all,
              tally.by_path[WEIR_SIM_ZERO_COPY], collectives, tally.by_algorithm[algorithm], algorithm);
}

Test(ddp, on_eight_ranks_every_bucket_is_zero_copy)
{
    struct tally tally = TALLY("ddp", .ranks = 8);
    cr_assert_eq(tally.all, BUCKETS);
    assert_zero_copy_by(tally, WEIR_SIM_NVLS, BUCKETS);
}

/* These buckets have 39 MiB or more. See tests/sim/routes.c for smaller ones. */
Test(ddp, on_five_hundred_and_twelve_ranks_every_bucket_is_zero_copy)
{
    struct tally tally = TALLY("ddp", .ranks = 512);
    cr_assert_eq(tally.all, BUCKETS);
    assert_zero_copy_by(tally, WEIR_SIM_NVLS_TREE, BUCKETS);
}

Test(ddp, a_pool_that_grew_bucket_by_bucket_would_run_out_of_slots)
{
    struct tally tally = TALLY("ddp", .ranks = 8, .no_reserve = true);
    cr_assert_gt(tally.by_path[WEIR_SIM_COPIES_WITHOUT_SLOT], 0);
}

Test(ddp, averaging_would_copy_every_bucket)
{
    assert_zero_copy_by(TALLY("ddp", .ranks = 8, .averages = true), WEIR_SIM_RING, 0);
}

/* The tiny unit has 8 KiB of gradients, and an LL kernel gathers it twice a step and reduces it once. */
static void assert_all_but_tiny_units_are_zero_copy(struct tally tally, int stages)
{
    cr_assert_gt(tally.all, 6 * stages);
    assert_zero_copy_by(tally, WEIR_SIM_SYMMETRIC, tally.all - 3 * stages);
    cr_assert_eq(tally.largest_copied, 8 * KIB);
}

Test(fsdp, on_eight_ranks_every_unit_but_a_tiny_one_is_zero_copy_in_every_release)
{
    static const int versions[] = {22809, 22902, 23003};
    for (size_t i = 0; i < LENGTH(versions); i++)
        assert_all_but_tiny_units_are_zero_copy(TALLY("fsdp", .ranks = 8, .nccl_version = versions[i]), 1);
}

/* The job asked for windows. Across hosts, from NCCL 2.29.2, Weir asks only where PyTorch's backend would
 * register the segment anyway. */
Test(fsdp, on_five_hundred_and_twelve_ranks_zero_copy_needs_a_release_with_kernels_for_the_network)
{
    assert_zero_copy_by(TALLY("fsdp", .ranks = 512, .nccl_version = 22809), WEIR_SIM_RING, 0);
    struct tally tally = TALLY("fsdp", .ranks = 512, .nccl_version = 23003);
    cr_assert_gt(tally.all, 0);
    assert_zero_copy_by(tally, WEIR_SIM_SYMMETRIC, tally.all);
}

Test(fsdp, without_windows_everything_would_take_the_ring)
{
    struct tally tally = TALLY("fsdp", .ranks = 8, .no_windows = true);
    cr_assert_eq(tally.by_algorithm[WEIR_SIM_RING], tally.all);
    cr_assert(tally.by_path[WEIR_SIM_COPIES_ANYWAY] && tally.by_path[WEIR_SIM_COPIES_LOW_LATENCY] > 3);
}

Test(fsdp, averaging_would_copy_in_older_releases)
{
    cr_assert_gt(TALLY("fsdp", .ranks = 8, .averages = true).largest_copied, 64 * MIB);
    assert_all_but_tiny_units_are_zero_copy(
        TALLY("fsdp", .ranks = 8, .averages = true, .nccl_version = 23003), 1);
}

Test(pipeline, on_eight_ranks_it_ends_under_any_schedule_and_is_zero_copy)
{
    for (uint64_t seed = 0; seed < 10; seed++)
        assert_all_but_tiny_units_are_zero_copy(TALLY("pipeline", .ranks = 8, .seed = seed), 2);
}

Test(pipeline, on_five_hundred_and_twelve_ranks_it_ends)
{
    cr_assert_gt(TALLY("pipeline", .ranks = 512).all, 0);
}

/* PyTorch's ordinary free is an unjoined one, after which a block changes stream only behind all streams. */
Test(pipeline, a_wait_over_all_streams_would_deadlock_behind_the_early_receive)
{
    PLAY("pipeline", .ranks = 8, .unjoined_frees = true);
    cr_assert_neq(weir_sim_synchronize(sim), WEIR_OK);
    cr_assert_eq(weir_sim_findings(sim, WEIR_SIM_DEADLOCK), 1);
    playback_abandon();
    TALLY("fsdp", .ranks = 8, .unjoined_frees = true);
}
