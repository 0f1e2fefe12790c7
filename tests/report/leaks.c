/* What is a leak and what is not, in text traces. */
#include "tests/report/scratch.h"

static FILE *trace;
static unsigned ids;

static unsigned allocate(uint64_t size)
{
    fprintf(trace, "a %u %zu\n", ids, (size_t)size);
    return ids++;
}

static void release(unsigned first, unsigned count)
{
    while (count-- > 0)
        fprintf(trace, "f %u\n", first + count);
}

static void begin(void)
{
    scratch_make();
    cr_assert((trace = fopen("job.trace", "w")));
    for (int i = 0; i < 8; i++)
        allocate(128 * MIB);
}

static void sawtooth(unsigned blocks, uint64_t size)
{
    unsigned first = ids;
    for (unsigned i = 0; i < blocks; i++)
        allocate(size);
    release(first, blocks);
}

static uint64_t varied(unsigned step)
{
    return 1 + mix_bits(step + 1) % 64;
}

static const struct outcome *verdict(void)
{
    cr_assert_eq(fclose(trace), 0);
    return report("job.trace --json");
}

static void expect_no_finding(void)
{
    expect_in(verdict()->out, "\"findings\": []");
}

TestSuite(leaks, .init = begin, .fini = scratch_remove);

Test(leaks, a_small_leak_is_named_beneath_a_large_uneven_sawtooth)
{
    for (unsigned step = 0; step < 200; step++) {
        sawtooth(12, varied(step) * 16 * MIB);
        allocate(4096);
    }
    const struct outcome *outcome = verdict();
    expect_in(outcome->out, "\"kind\": \"leak\"");
    cr_assert_eq(member(outcome, "size"), 4096);
    cr_assert_float_eq((double)member(outcome, "bytes_per_1000_events"), 4096.0 * 1000 / 25, 4096);
}

Test(leaks, a_leak_of_changing_sizes_is_found)
{
    for (unsigned step = 0; step < 200; step++) {
        sawtooth(12, 64 * MIB);
        allocate(MIB + step * 512);
    }
    expect_in(verdict()->out, "Leak: blocks with no one tag, site or size");
}

Test(leaks, a_leak_that_begins_late_is_found)
{
    for (unsigned step = 0; step < 200; step++) {
        sawtooth(12, 64 * MIB);
        if (step > 80)
            allocate(MIB);
    }
    cr_assert_eq(member(verdict(), "size"), MIB);
}

Test(leaks, five_long_steps_are_enough)
{
    for (unsigned step = 0; step < 5; step++) {
        sawtooth(400, 8 * MIB);
        allocate(3 * MIB);
    }
    cr_assert_eq(member(verdict(), "size"), 3 * MIB);
}

Test(leaks, a_history_that_is_extended_by_copying_is_growth)
{
    unsigned history = allocate(MIB);
    for (unsigned step = 0; step < 500; step++) {
        sawtooth(4, 64 * MIB);
        unsigned longer = allocate((step + 2) * MIB);
        release(history, 1);
        history = longer;
    }
    const char *out = verdict()->out;
    expect_in(out, "\"kind\": \"growth\"");
    expect_not_in(out, "\"kind\": \"leak\"");
}

Test(leaks, a_cache_that_fills_and_then_stays_is_warm_up)
{
    for (unsigned step = 0; step < 200; step++) {
        sawtooth(12, 64 * MIB);
        if (step < 130)
            allocate(MIB);
    }
    expect_no_finding();
}

Test(leaks, a_cache_that_fills_ever_more_slowly_is_warm_up)
{
    for (unsigned step = 1; step < 200; step++) {
        sawtooth(12, 64 * MIB);
        allocate(4 * GIB / step / step);
    }
    expect_no_finding();
}

Test(leaks, optimizer_state_at_the_end_of_one_step_is_no_leak)
{
    sawtooth(100, 64 * MIB);
    for (unsigned i = 0; i < 300; i++) {
        allocate(4 * MIB);
        allocate(4 * MIB);
        sawtooth(2, 4 * MIB);
    }
    expect_no_finding();
}

Test(leaks, one_long_forward_pass_gets_only_a_note)
{
    for (unsigned layer = 0; layer < 1000; layer++) {
        sawtooth(2, 8 * MIB);
        allocate(8 * MIB);
    }
    const char *out = verdict()->out;
    expect_in(out, "\"findings\": []");
    expect_in(out, "\"kind\": \"still_rising\"");
}

Test(leaks, layers_with_many_temporaries_are_no_steps_if_each_can_have_its_weights)
{
    for (unsigned layer = 0; layer < 48; layer++)
        allocate(16 * MIB);
    for (unsigned layer = 0; layer < 48; layer++) {
        unsigned first = ids;
        for (int i = 0; i < 14; i++)
            allocate(32 * MIB);
        allocate(8 * MIB);
        release(first, 14);
    }
    const char *out = verdict()->out;
    expect_in(out, "\"findings\": []");
    expect_in(out, "\"kind\": \"still_rising\"");
}

Test(leaks, a_queue_that_reaches_its_bound_late_is_no_leak)
{
    unsigned queue[100];
    for (unsigned step = 0; step < 100; step++) {
        sawtooth(20, 64 * MIB);
        queue[step] = allocate(MIB);
        if (step >= 87)
            release(queue[step - 87], 1);
    }
    expect_no_finding();
}

Test(leaks, variable_lengths_with_a_buffer_that_follows_them_are_no_leak)
{
    unsigned batch = allocate(MIB);
    for (unsigned step = 0; step < 200; step++) {
        unsigned next = allocate(varied(step) * 8 * MIB);
        release(batch, 1);
        batch = next;
        sawtooth(12, varied(step) * 16 * MIB);
    }
    expect_no_finding();
}

static void grow_cache(unsigned steps, bool drop)
{
    unsigned first = ids;
    for (unsigned step = 0; step < steps; step++) {
        allocate(MIB);
        sawtooth(3, 64 * MIB);
    }
    for (unsigned step = 0; drop && step < steps; step++)
        release(first + 4 * step, 1);
}

Test(leaks, a_cache_that_is_dropped_at_the_very_end_is_no_leak)
{
    grow_cache(400, true);
    expect_no_finding();
}

Test(leaks, a_cache_that_was_dropped_once_is_no_leak_while_it_grows_again)
{
    grow_cache(300, true);
    grow_cache(400, false);
    expect_no_finding();
}

Test(leaks, the_same_cache_is_a_leak_if_it_is_never_dropped)
{
    grow_cache(400, false);
    cr_assert_eq(member(verdict(), "size"), MIB);
}

Test(leaks, the_benchmark_jobs_have_no_finding)
{
    fclose(trace);
    const struct outcome *outcome = shell(
        "for trace in \"$TRACES\"/*.trace.gz; do zcat $trace | weir report - | grep -c 'No findings'; done");
    cr_assert_str_eq(outcome->out, "1\n1\n1\n1\n1\n1\n");
}
