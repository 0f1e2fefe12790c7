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

static void expect_tight_packing(const char *command)
{
    const struct outcome *outcome = replay_output_of(command);
    uint64_t live = member(outcome, "peak_live_bytes"), reserved = member(outcome, "peak_reserved_bytes");
    uint64_t bound = live + live / 100 + 96 * MIB;
    cr_assert(live <= reserved && reserved <= bound, "the bound is %" PRIu64 ": %s", bound, outcome->out);
}

#define RECORDED(job)                                                                                        \
    Test(packing, job##_reserves_little_more_than_is_live)                                                   \
    {                                                                                                        \
        expect_tight_packing("gzip -dc " #job ".trace.gz");                                                  \
    }

RECORDED(resnet50)
RECORDED(gpt2_varlen)
RECORDED(llama_recompute)
RECORDED(llama_generate)
RECORDED(fsdp1)
RECORDED(fsdp2)

Test(packing, large_blocks_take_over_the_memory_of_freed_small_ones)
{
    expect_tight_packing("python3 synthetic.py small_then_large");
}

Test(packing, a_growing_cache_causes_no_storm_of_mapping_calls)
{
    const struct outcome *outcome = replay_output_of("python3 synthetic.py kv_concat");
    cr_assert_leq(member(outcome, "map_calls"), 5000, "%s", outcome->out);
}

Test(packing, a_job_with_fixed_shapes_settles_at_no_mapping_calls)
{
    uint64_t calls = member(replay_output_of("python3 synthetic.py loop 100"), "map_calls");
    const struct outcome *outcome = replay_output_of("python3 synthetic.py loop 200");
    cr_assert_eq(member(outcome, "map_calls"), calls, "100 steps took %" PRIu64 " calls, and 200: %s", calls,
                 outcome->out);
}
