/* What is a leak and what is one pass, in recordings with stacks. */
#include "tests/report/story.h"

#define TRAINER "lib/trainer.py:900 train < train.py:80 main"
#define LOSS(line) "train.py:" #line " compute_loss < " TRAINER
#define MODEL "lib/gpt.py:700 forward < " LOSS(30)
#define LAYER "lib/gpt.py:200 forward < " MODEL
#define BACKWARD "backward: MmBackward0"
#define LEAK_OF_LOSS "1. Leak: blocks with site train.py:31 compute_loss from train.py:80 main pile up"

static uint64_t weights;

static void begin(void)
{
    scratch_make();
    story_begin("job", 0);
    weights = make(20, 16 * MIB, "train.py:70 main");
}

/* Gives what it leaked. */
static uint64_t step(uint64_t leak, const char *stack)
{
    uint64_t batch = make(1, MIB, "lib/data.py:5 collate < " TRAINER), activations = make(4, 16 * MIB, LAYER);
    uint64_t leaked = leak ? make(1, leak, "%s", stack) : 0, gradients = make(2, 16 * MIB, BACKWARD);
    drop(activations, 4);
    drop(gradients, 2);
    drop(batch, 1);
    return leaked;
}

static void fail(void)
{
    WRITE_EVENT(&story, EVENT_OUT_OF_MEMORY, .size = 16 * MIB, .stream = 1, .site = story_site(LAYER));
}

/* The weights are still held at exit, as when they are part of a cycle. */
static const char *leak_to_death(unsigned steps)
{
    uint64_t leaked[64];
    for (unsigned i = 0; i < steps; i++)
        leaked[i] = step(128 * MIB, LOSS(31));
    make(2, 16 * MIB, LAYER);
    fail();
    for (unsigned i = 0; i < steps; i++)
        drop(leaked[i], 1);
    return story_report("job.weir")->out;
}

static void expect_no_growth(void)
{
    const char *out = story_report("job.weir --json")->out;
    expect_not_in(out, "\"kind\": \"leak\"");
    expect_not_in(out, "\"kind\": \"growth\"");
}

TestSuite(steps, .init = begin, .fini = scratch_remove);

Test(steps, a_leak_that_kills_a_short_job_comes_first_whatever_is_freed_at_exit)
{
    static const unsigned lengths[] = {5, 6, 7, 10, 13, 64};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        story_begin("job", 0);
        make(20, 16 * MIB, "train.py:70 main");
        const char *out = leak_to_death(lengths[i]);
        expect_in(out, LEAK_OF_LOSS);
        expect_in(out, "Memory then ran out. -> Find what keeps them");
        expect_in(out, "2. Out of memory: ");
        expect_in(out, "-> Stop the leak first");
    }
}

Test(steps, the_weights_may_be_most_of_a_short_jobs_allocations)
{
    make(300, MIB, "train.py:71 main");
    expect_in(leak_to_death(8), LEAK_OF_LOSS);
}

Test(steps, a_leak_that_begins_late_and_fills_the_card_comes_first)
{
    for (unsigned before = 30; before <= 270; before += 60) {
        story_begin("job", 0);
        for (unsigned i = 0; i < before; i++)
            step(0, NULL);
        expect_in(leak_to_death(30), LEAK_OF_LOSS);
    }
}

Test(steps, a_last_request_that_keeps_what_earlier_ones_freed_is_no_leak)
{
    for (int request = 0; request < 8; request++) {
        uint64_t cache[20];
        for (int i = 0; i < 20; i++)
            cache[i] = step(64 * MIB, MODEL);
        for (int i = 0; request < 7 && i < 20; i++)
            drop(cache[i], 1);
    }
    fail();
    expect_no_growth();
}

Test(steps, a_ring_shows_the_leak_too)
{
    WRITE_EVENT(&story, EVENT_FACT, .id = FACT_RING, .value = 1);
    uint32_t site = story_site(LOSS(31));
    for (uint64_t id = 1; id <= 200; id++)
        WRITE_EVENT(&story, EVENT_ALLOCATE, .id = id << 32, .size = 8 * MIB, .stream = 1, .site = site,
                    .flags = EVENT_EARLIER);
    for (int i = 0; i < 10; i++)
        step(8 * MIB, LOSS(31));
    fail();
    expect_in(story_report("job.weir")->out, LEAK_OF_LOSS);
}

Test(steps, a_job_that_catches_the_error_and_goes_on_has_still_leaked)
{
    for (int i = 0; i < 20; i++)
        step(64 * MIB, LOSS(31));
    for (int i = 0; i < 100; i++) {
        uint64_t activations = make(2, 16 * MIB, LAYER);
        fail();
        drop(activations, 2);
    }
    expect_in(story_report("job.weir")->out, LEAK_OF_LOSS);
}

Test(steps, a_leak_in_a_library_names_the_users_line)
{
    for (int i = 0; i < 10; i++)
        step(MIB, MODEL);
    const char *out = story_report("job.weir --json")->out;
    expect_in(out, "Leak: blocks with site lib/gpt.py:700 forward from train.py:30 compute_loss");
    expect_in(out, "\"site\": \"lib/gpt.py:700 forward\", \"user_site\": \"train.py:30 compute_loss\"");
}

Test(steps, a_leak_of_small_blocks_is_found_and_is_not_blamed_for_a_large_request)
{
    for (int i = 0; i < 300; i++)
        step(512, LOSS(31));
    fail();
    const char *out = story_report("job.weir")->out;
    expect_in(out, LEAK_OF_LOSS);
    expect_not_in(out, "Stop the leak first");
}

Test(steps, a_leak_through_a_helper_names_the_caller_that_leaks)
{
    for (int round = 0; round < 3; round++) {
        uint64_t cache = make(30, 64 * MIB, "util.py:9 new < util.py:17 zeros < cache.py:4 fill");
        for (int i = 0; i < 30; i++)
            step(MIB, "util.py:9 new < util.py:17 zeros < log.py:44 add");
        drop(cache, 30);
    }
    const char *out = story_report("job.weir")->out;
    expect_in(out,
              "1. Leak: blocks with site util.py:9 new from util.py:17 zeros from log.py:44 add pile up");
    expect_not_in(out, " 2. ");
}

Test(steps, two_callers_that_leak_through_one_helper_are_two_findings)
{
    for (int i = 0; i < 60; i++)
        step(i % 2 ? 2 * MIB : MIB, i % 2 ? "util.py:9 new < a.py:1 f" : "util.py:9 new < b.py:2 g");
    const char *out = story_report("job.weir")->out;
    expect_in(out, "1. Leak: blocks with site util.py:9 new from a.py:1 f pile up");
    expect_in(out, "2. Leak: blocks with site util.py:9 new from b.py:2 g pile up");
    expect_in(out, "With the other leaks, memory runs out in");
}

Test(steps, a_script_with_no_model_that_leaks_to_death_is_found)
{
    for (int i = 0; i < 10; i++) {
        uint64_t work = make(3, 64 * MIB, "toy.py:5 work < toy.py:9 <module>");
        make(1, 64 * MIB, "toy.py:10 <module>");
        drop(work, 3);
    }
    fail();
    expect_in(story_report("job.weir")->out, "1. Leak: blocks with site toy.py:10 <module>");
}

Test(steps, accumulated_gradients_and_the_optimizers_first_step_are_no_leak)
{
    make(20, 16 * MIB, BACKWARD);
    for (int i = 0; i < 8; i++)
        step(0, NULL);
    for (int i = 0; i < 200; i++) {
        make(2, 4 * MIB, "train.py:90 main");
        drop(make(2, 4 * MIB, "train.py:90 main"), 2);
    }
    fail();
    expect_no_growth();
}

Test(steps, weights_that_are_converted_until_memory_runs_out_are_no_leak)
{
    for (int i = 0; i < 200; i++) {
        drop(make(4, 64 * MIB, "train.py:75 main"), 4);
        make(1, 16 * MIB, "train.py:75 main");
    }
    fail();
    expect_no_growth();
}

Test(steps, sites_with_no_callers_show_steps_as_forward_and_backward_take_turns)
{
    story_begin("job", 0);
    for (int i = 0; i < 10; i++) {
        uint64_t activations = make(4, 16 * MIB, "net.py:40 forward");
        make(1, 64 * MIB, "net.py:41 forward");
        drop(make(1, 16 * MIB, BACKWARD), 1);
        drop(activations, 4);
    }
    WRITE_EVENT(&story, EVENT_OUT_OF_MEMORY, .size = 16 * MIB, .stream = 1);
    expect_in(story_report("job.weir")->out, "1. Leak: blocks with site net.py:41 forward");
}

static void pass_over_layers(unsigned layers, const char *kept)
{
    for (unsigned i = 0; i < layers; i++) {
        drop(make(16, 16 * MIB, "lib/gpt.py:100 forward < " LAYER), 16);
        make(2, 4 * MIB, "%s", kept);
    }
}

Test(steps, a_long_prompts_cache_is_no_leak)
{
    pass_over_layers(120, "lib/cache.py:9 update < " LAYER);
    expect_no_growth();
}

Test(steps, the_little_that_one_pass_keeps_of_each_layer_is_no_leak)
{
    for (int layer = 0; layer < 200; layer++) {
        drop(make(4, 256 * MIB, "net.py:31 forward < train.py:80 main"), 4);
        make(1, 64 * KIB, "net.py:32 forward < train.py:80 main");
    }
    expect_no_growth();
}

Test(steps, a_loop_that_allocates_only_inside_the_model_can_leak)
{
    for (int i = 0; i < 10; i++) {
        uint64_t work = make(16, 16 * MIB, LAYER);
        make(1, 64 * MIB, MODEL);
        drop(work, 16);
    }
    fail();
    expect_in(story_report("job.weir")->out, "1. Leak: blocks with site lib/gpt.py:700 forward");
}

Test(steps, gradients_that_are_kept_from_every_step_are_a_leak)
{
    for (int i = 0; i < 10; i++)
        step(MIB, "backward: AddBackward0");
    expect_in(story_report("job.weir")->out, "1. Leak: blocks with site backward: AddBackward0");
}

Test(steps, a_forward_pass_that_runs_out_of_memory_is_no_leak)
{
    pass_over_layers(40, LAYER);
    fail();
    drop(weights, 20);
    expect_no_growth();
}

Test(steps, the_gradients_of_a_backward_pass_that_recomputes_are_no_leak)
{
    uint64_t inputs = make(80, 4 * MIB, LAYER);
    for (unsigned layer = 80; layer-- > 0;) {
        uint64_t recomputed = make(16, 16 * MIB, "lib/gpt.py:200 forward");
        drop(make(1, MIB, "lib/shard.py:3 hook"), 1);
        make(3, 8 * MIB, BACKWARD);
        drop(recomputed, 16);
        drop(inputs + layer, 1);
    }
    expect_no_growth();
}

Test(steps, a_cache_that_is_copied_until_memory_runs_out_is_growth)
{
    uint64_t cache = make(4, MIB, "lib/cache.py:9 update < " LAYER);
    for (unsigned token = 2; token < 200; token++) {
        step(0, NULL);
        uint64_t longer = make(4, token * MIB, "lib/cache.py:9 update < " LAYER);
        drop(cache, 4);
        cache = longer;
    }
    fail();
    drop(cache, 4);
    const char *out = story_report("job.weir")->out;
    expect_in(out, "Steady growth: blocks keep giving way to larger ones, lately with site lib/cache.py:9 "
                   "update from train.py:30 compute_loss");
    expect_not_in(out, "Leak");
}
