/* What may be said of PyTorch's snapshots. */
#include "tests/report/story.h"

static const char *report_on(const char *name, const char *options)
{
    expect_status(shell("python3 '%s' %s > $SCRATCH/job.pickle", SNAPSHOTS_SCRIPT, name), 0);
    char arguments[64];
    snprintf(arguments, sizeof arguments, "job.pickle %s", options);
    return report(arguments)->out;
}

TestSuite(snapshots, .init = scratch_make, .fini = scratch_remove);

Test(snapshots, one_steps_gradients_are_no_leak)
{
    expect_in(report_on("one_adapter_step", ""), "No findings.");
}

Test(snapshots, as_little_from_each_of_many_steps_is_one)
{
    expect_in(report_on("adapter_steps", ""), "1. Leak: blocks with site adapter.py:22 backward");
}

Test(snapshots, the_phases_of_a_first_step_are_no_leak)
{
    expect_in(report_on("second_step_fails", ""), "1. Out of memory");
}

Test(snapshots, gradients_are_no_change_between_a_snapshot_and_a_recording)
{
    report_on("gradients", "");
    story_begin("after", 0);
    make(2, GIB, "backward.py:5 build < train.py:9 main");
    make(1, 256 * MIB, "backward: MmBackward0 < train.py:12 main");
    const char *out = story_report("--diff job.pickle after.weir")->out;
    expect_in(out, "+1.00 GiB 1.00 GiB 2.00 GiB site backward.py:5 build");
    expect_in(out, "0 B 256.00 MiB 256.00 MiB the rest");
}

static void expect_no_claim(const char *name, const char *note)
{
    const char *out = report_on(name, "--json");
    expect_in(out, "\"findings\": []");
    expect_in(out, note);
    expect_in(out, "torch.cuda.memory._record_memory_history()");
}

Test(snapshots, without_history_nothing_is_called_waste)
{
    expect_no_claim("no_history", "\"kind\": \"no_history\"");
    expect_not_in(report("job.pickle")->out, "Peak");
    expect_in(report("--diff job.pickle job.pickle")->out,
              "Before: 256.00 MiB live at the one moment in job.pickle");
}

Test(snapshots, one_entry_is_no_history)
{
    expect_no_claim("one_entry", "\"kind\": \"no_history\"");
}

Test(snapshots, a_history_that_misses_the_peak_shows_no_waste)
{
    expect_no_claim("late_history", "\"kind\": \"short_history\"");
}

Test(snapshots, real_waste_is_found)
{
    expect_in(report_on("wasteful", ""),
              "PyTorch reserved up to 2.03 GiB, which is 1.77 GiB more than was ever live");
}

Test(snapshots, a_shared_function_is_split_by_its_callers)
{
    expect_in(report_on("shared_function", ""),
              "640.00 MiB 62.5% 20 blocks site buffers.py:9 new_buffer from buffers.py:17 zeros from "
              "cache.py:44 extend "
              "256.00 MiB 25.0% 8 blocks site buffers.py:9 new_buffer from buffers.py:17 zeros from "
              "weights.py:20 load "
              "128.00 MiB 12.5% 4 blocks site buffers.py:9 new_buffer from solver.py:71 run");
}
