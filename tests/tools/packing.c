/* How tightly the heap packs recorded and synthetic traces. The figures are the simulator's counts, the same
 * on every run. */
#include <inttypes.h>
#include <stdio.h>

#include "base/bytes.h"
#include "tests/tools/command.h"

static const struct outcome *replay_output_of(const char *command)
{
    const struct outcome *outcome = shell("cd \"$TRACES\" && %s | weir replay - --json", command);
    expect_status(outcome, 0);
    cr_assert_gt(member(outcome, "peak_live_bytes"), GIB);
    return outcome;
}

static void expect_waste(const struct outcome *outcome, uint64_t thousandths, uint64_t margin)
{
    uint64_t live = member(outcome, "peak_live_bytes"), reserved = member(outcome, "peak_reserved_bytes");
    uint64_t bound = live + live * thousandths / 1000 + margin;
    cr_assert(live <= reserved && reserved <= bound, "the bound is %" PRIu64 ": %s", bound, outcome->out);
}

static void expect_calls(const struct outcome *outcome, uint64_t most)
{
    cr_assert_leq(member(outcome, "map_calls"), most, "the bound is %" PRIu64 ": %s", most, outcome->out);
}

#define RECORDED(job)                                                                                        \
    Test(packing, job##_reserves_little_more_than_is_live_in_few_calls)                                      \
    {                                                                                                        \
        const struct outcome *outcome = replay_output_of("gzip -dc " #job ".trace.gz");                      \
        expect_waste(outcome, 5, 64 * MIB);                                                                  \
        expect_calls(outcome, 1500 + 200 * member(outcome, "peak_live_bytes") / GIB);                        \
    }

RECORDED(resnet50)
RECORDED(gpt2_varlen)
RECORDED(llama_recompute)
RECORDED(llama_generate)
RECORDED(fsdp1)
RECORDED(fsdp2)

Test(packing, large_blocks_take_over_the_memory_of_freed_small_ones)
{
    expect_waste(replay_output_of("python3 synthetic.py small_then_large"), 10, 96 * MIB);
}

Test(packing, a_growing_cache_causes_no_storm_of_mapping_calls)
{
    const struct outcome *outcome = replay_output_of("python3 synthetic.py kv_concat");
    expect_calls(outcome, 5000);
    expect_waste(outcome, 20, 96 * MIB);
}

Test(packing, a_job_with_fixed_shapes_makes_no_mapping_call_after_ten_steps)
{
    uint64_t calls = member(replay_output_of("python3 synthetic.py loop 10"), "map_calls");
    const struct outcome *outcome = replay_output_of("python3 synthetic.py loop 200");
    expect_calls(outcome, calls);
    expect_waste(outcome, 20, 96 * MIB);
}

/* Each of these has 14 steps after its set-up, so its first two thirds end within step 10. */
#define FIXED(job, file, unit, count)                                                                        \
    Test(packing, job##_makes_no_mapping_call_after_ten_steps)                                               \
    {                                                                                                        \
        const struct outcome *start = replay_output_of("head " unit " $(($(gzip -dc " file " | wc " count    \
                                                       ") * 2 / 3)) <(gzip -dc " file ")");                  \
        uint64_t calls = member(start, "map_calls");                                                         \
        expect_calls(replay_output_of("gzip -dc " file), calls);                                             \
    }

FIXED(resnet50, "resnet50.trace.gz", "-n", "-l")
FIXED(fsdp1_with_its_streams, "fsdp1.weir.gz", "-c", "-c")

/* Its activations are the large blocks whose sizes 7 x 7 divides. Line 16,587 is within step 10. */
Test(packing, nor_does_resnet50_with_other_batch_sizes)
{
    for (int batch = 48; batch <= 192; batch += 16) {
        char trace[160], start[200];
        snprintf(trace, sizeof trace,
                 "gzip -dc resnet50.trace.gz | awk '$3 > 1e6 && $3 %% 49 == 0 {$3 = int($3 / 128) * %d} 1'",
                 batch);
        snprintf(start, sizeof start, "%s | sed -n 1,16587p", trace);
        uint64_t calls = member(replay_output_of(start), "map_calls");
        expect_calls(replay_output_of(trace), calls);
    }
}

/* The bounds are what expandable segments reserved for these jobs on a GPU, and 3.5 GiB for prefetch. */
#define WITH_STREAMS(job, most_mib, most_calls)                                                              \
    Test(packing, job##_as_it_ran_on_a_gpu_takes_little_memory_and_few_calls)                                \
    {                                                                                                        \
        const struct outcome *outcome = shell("gzip -dc $TRACES/" #job ".weir.gz | weir replay - --json");   \
        expect_status(outcome, 0);                                                                           \
        cr_assert_leq(member(outcome, "peak_reserved_bytes"), (most_mib)*MIB, "%s", outcome->out);           \
        expect_calls(outcome, most_calls);                                                                   \
    }

WITH_STREAMS(fsdp1, 10666, 3000)
WITH_STREAMS(fsdp2, 8620, 3000)
WITH_STREAMS(prefetch, 3584, 1200)
WITH_STREAMS(few_large_blocks, 9782, 200)
WITH_STREAMS(towers_on_four_streams, 648, 100)

/* The benchmark's room is 1.01 times the live bytes and 128 MiB, most of which kernels take. */
#define IN_ITS_ROOM(job, live_mib, most_calls)                                                               \
    Test(packing, job##_fits_a_crowded_card_with_few_calls)                                                  \
    {                                                                                                        \
        const struct outcome *outcome =                                                                      \
            shell("gzip -dc $TRACES/" #job ".weir.gz | weir replay - --json --outside 0 --capacity %dMiB",   \
                  (live_mib)*101 / 100 + 48);                                                                \
        expect_status(outcome, 0);                                                                           \
        expect_calls(outcome, most_calls);                                                                   \
    }

IN_ITS_ROOM(fsdp1, 8290, 4400)
IN_ITS_ROOM(fsdp2, 7074, 4400)

Test(packing, a_handful_of_growing_blocks_take_few_calls_and_a_modest_slack)
{
    const struct outcome *outcome = replay_output_of("python3 synthetic.py scales");
    expect_calls(outcome, 2000);
    expect_waste(outcome, 250, 0);
}

Test(packing, growing_to_40_gib_takes_at_most_a_call_for_each_20_mib)
{
    const struct outcome *outcome = replay_output_of("python3 synthetic.py weights");
    expect_calls(outcome, 40 * GIB / (20 * MIB));
    expect_waste(outcome, 5, 64 * MIB);
}
