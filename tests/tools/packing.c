/* How tightly the heap packs recorded and synthetic traces. The figures are the simulator's counts, the same
 * on every run. */
#include <inttypes.h>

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

/* Each of these traces has 14 steps after its set-up, so its first two thirds end within step 10. */
#define FIXED(job)                                                                                           \
    Test(packing, job##_makes_no_mapping_call_after_ten_steps)                                               \
    {                                                                                                        \
        const struct outcome *start =                                                                        \
            replay_output_of("gzip -dc " #job ".trace.gz | awk '{ line[NR] = $0 } "                          \
                             "END { for (i = 1; i <= NR * 2 / 3; i++) print line[i] }'");                    \
        uint64_t calls = member(start, "map_calls");                                                         \
        expect_calls(replay_output_of("gzip -dc " #job ".trace.gz"), calls);                                 \
    }

FIXED(resnet50)
FIXED(fsdp1)

Test(packing, growing_to_40_gib_takes_at_most_a_call_for_each_20_mib)
{
    const struct outcome *outcome = replay_output_of("seq 640 | awk '{ print \"a\", $1, 64 * 1048576 }'");
    expect_calls(outcome, 40 * GIB / (20 * MIB));
    expect_waste(outcome, 5, 64 * MIB);
}
