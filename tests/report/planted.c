/* Faults planted in a real program, recorded by the real recorder. */
#include "tests/report/jobs.h"
#include "tests/report/scratch.h"

TestSuite(planted, .init = scratch_make, .fini = scratch_remove);

Test(planted, the_healthy_twin_has_no_finding)
{
    run_job(4, NO_FAULT, 0);
    const char *out = report(".")->out;
    expect_in(out, "4 ranks");
    expect_in(out, "No findings.");
    expect_in(out, "4 blocks tag \"activations\"");
    expect_in(out, "Recorded on the simulator");
}

Test(planted, a_job_that_idles_before_it_exits_has_not_stalled)
{
    run_job(4, IDLE_END, 0);
    expect_in(report(".")->out, "No findings.");
}

Test(planted, a_buffer_freed_in_flight_is_charged_to_its_collective)
{
    run_job(2, UNREGISTERED, 0);
    const char *out = report(".")->out;
    expect_in(out, "No findings.");
    expect_in(out, "8.00 MiB by work \"all_reduce\" on stream 2");
    expect_in(out, "40 blocks");
}

Test(planted, a_leak_is_named_although_the_job_frees_it_as_it_ends)
{
    run_job(4, LEAK, 1);
    const char *out = report(".")->out;
    expect_in(out, "1. Leak on rank 1: blocks with tag \"losses\" pile up");
    expect_not_in(out, " 2. ");
    uint64_t rate = member(report(". --json"), "bytes_per_second");
    cr_assert(rate > 150 * KIB && rate < 170 * KIB, "%zu", (size_t)rate);
}

Test(planted, a_stalled_collective_is_named_with_the_rank_that_never_began_it)
{
    run_job(4, ABSENCE, 2);
    const char *out = report(".")->out;
    expect_in(out, "1. Stalled collective on ranks 0, 1, 3.");
    expect_in(out, "\"all_reduce\", sequence number 31, of 8.00 MiB");
    expect_in(out, "was not seen to end in the last 30.0 s. 8.00 MiB of freed blocks is held");
    expect_in(out, "rank 2 never began it");
    expect_not_in(out, "diverge");
}

Test(planted, a_collective_that_timed_out_is_named)
{
    run_job(3, TIMEOUT, 0);
    const struct outcome *outcome = report(". --json");
    expect_in(outcome->out, "\"state\": \"failed\", \"failure\": \"timeout\", \"name\": \"all_reduce\"");
    expect_in(outcome->out, "\"never_began\": [\"rank 0\"]");
    cr_assert_eq(member(outcome, "sequence"), 31);
}

Test(planted, a_diverging_rank_is_named_even_if_it_is_read_first)
{
    run_job(4, EXTRA_BUFFER, 0);
    const char *out = report(".")->out;
    expect_in(out, "1. Ranks diverge: rank 0 first differs from the majority at allocation 21");
    expect_in(out, "rank 0 put 1,048,576 bytes");
    expect_in(out, "with tag \"metrics\"; ranks 1-3 put 8,388,608 bytes");
    expect_in(out, "with tag \"gradients\"");
}

Test(planted, two_ranks_that_diverge_are_both_named)
{
    run_job(2, EXTRA_BUFFER, 1);
    const char *out = report(". --json")->out;
    expect_in(out, "\"kind\": \"divergence\", \"label\": \"rank 1\"");
    expect_in(out, "\"others\": [\"rank 0\"], \"majority\": false");
}
