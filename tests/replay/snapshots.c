#include "tests/replay/job.h"

JOB_SUITE(snapshots);

/* statements is Python that fills the lists of entries for devices 0 and 1. */
static void write_snapshot(const char *statements)
{
    expect_status(shell("python3 -IS - <<'END'\n"
                        "import pickle\n"
                        "GIB, segments, traces = 1 << 30, [], [[], []]\n"
                        "def tell(actions, n, size, stream=0, device=0, **more):\n"
                        "    for action in actions.split():\n"
                        "        traces[device].append(dict(action=action, addr=n << 34, size=size, "
                        "stream=stream, **more))\n"
                        "%s\n"
                        "with open('%s', 'wb') as file:\n"
                        "    pickle.dump(dict(segments=segments, device_traces=traces), file)\n"
                        "END",
                        statements, trace_path()),
                  0);
}

Test(snapshots, what_each_stream_cached_is_shown_as_a_saving)
{
    write_snapshot(
        "for n in range(1, 21): tell('segment_alloc alloc free_requested free_completed', n, GIB, n)\n"
        "for n in range(1, 21): tell('segment_free', n, GIB, n)");
    const struct outcome *outcome = replay("--json");
    expect_status(outcome, 0);
    cr_assert_eq(member(outcome, "peak_reserved_bytes"), 5 * GIB); /* four are in their grace */
    cr_assert_eq(member_after(outcome, "\"allocator\": \"pytorch\"", "peak_reserved_bytes"), 20 * GIB);
    cr_assert_eq(member(outcome, "host_waits"), 0);
    expect_in(replay(" ")->out, "In simulation, Weir reserves 15.00 GiB less than PyTorch did (75.0%)");
}

Test(snapshots, delayed_frees_hold_memory_until_weir_waits_for_them)
{
    write_snapshot("for n in range(1, 21): tell('segment_alloc alloc free_requested', n, GIB, 7)\n"
                   "for n in range(1, 21): tell('free_completed', n, GIB, 7)\n"
                   "for n in range(1, 21): tell('segment_free', n, GIB, 7)");
    const struct outcome *outcome = replay("--json --compare wait_timeout:0");
    expect_status(outcome, 0);
    cr_assert_eq(member(outcome, "peak_live_bytes"), GIB);
    expect_within(member(outcome, "peak_reserved_bytes"), 3 * GIB, 64 * MIB);
    cr_assert_eq(member(outcome, "host_waits"), 17);
    cr_assert_geq(member_after(outcome, "\"variants\"", "peak_reserved_bytes"), 20 * GIB);
}

Test(snapshots, a_delayed_free_that_has_completed_needs_no_wait)
{
    write_snapshot("tell('segment_alloc', 1, 2 * GIB)\n"
                   "for _ in range(5):\n"
                   "    tell('alloc free_requested', 1, GIB)\n"
                   "    tell('alloc free_requested free_completed', 2, 512)\n"
                   "    tell('free_completed', 1, GIB)\n"
                   "tell('segment_free', 1, 2 * GIB)");
    const struct outcome *outcome = replay("--json");
    expect_within(member(outcome, "peak_reserved_bytes"), GIB, 64 * MIB);
    cr_assert_eq(member(outcome, "host_waits"), 0);
}

Test(snapshots, the_smallest_card_is_the_one_that_the_fullest_device_needs)
{
    write_snapshot(
        "for device in 0, 1:\n"
        "    tell('segment_alloc alloc free_requested free_completed segment_free', 1, GIB << device,"
        " 0, device)");
    cr_assert_eq(member(replay("--smallest --json"), "smallest_capacity_bytes"), 2 * GIB);
    cr_assert_eq(member(replay("--smallest --device 0 --json"), "smallest_capacity_bytes"), GIB);
    expect_within(member(replay("--json"), "peak_reserved_bytes"), 3 * GIB, 16 * MIB);
}

Test(snapshots, the_idle_memory_of_a_graph_is_no_saving)
{
    write_snapshot(
        "blocks = [dict(size=GIB, state='active_allocated'), dict(size=2 * GIB, state='inactive')]\n"
        "segments.append(dict(device=0, address=9 << 34, total_size=3 * GIB, stream=0,"
        " segment_pool_id=(1, 0), blocks=blocks))\n"
        "tell('segment_alloc alloc free_requested free_completed segment_free', 1, GIB)");
    const struct outcome *outcome = replay("--json");
    cr_assert_eq(member(outcome, "peak_live_bytes"), 2 * GIB);
    cr_assert_eq(member(outcome, "peak_reserved_bytes"), 4 * GIB);
}

Test(snapshots, a_private_pool_gives_its_segments_back_when_pytorchs_did)
{
    write_snapshot(
        "for n in 1, 2, 3:\n"
        "    tell('segment_alloc alloc free_requested free_completed segment_free', n, GIB, pool_id=(n, 0))");
    cr_assert_eq(member(replay("--json"), "peak_reserved_bytes"), GIB);
}
