/* The pinned host pool in weir stats. */
#include <stdlib.h>

#include "tests/live/fixture.h"

LIVE_SUITE(pinned);

#define POOL "\"pinned\": {"

/* It allocates nothing on a device. 64 MiB are live, 32 held and 16 cached. */
static struct child start_pinning_job(void)
{
    struct child job = start_job("simulated");
    tell(&job, "pin 64\npin 32\npin 16\npin 8\nunpin 3\ntrim-pinned\nstall\nunpin-behind-work 1\nunpin 2");
    return job;
}

Test(pinned, a_process_that_uses_only_this_pool_shows_its_figures)
{
    struct child job = start_pinning_job();
    cr_assert_str_eq(tell(&job, "pin-too-much"), "WEIR_ERROR_OUT_OF_MEMORY");
    const struct outcome *outcome = look_for("\"out_of_memory\": 1}");
    static const struct {
        const char *name;
        uint64_t value;
    } expected[] = {{"live_bytes", 64 * MIB},
                    {"held_bytes", 32 * MIB},
                    {"cached_bytes", 16 * MIB},
                    {"locked_bytes", 112 * MIB},
                    {"peak_live_bytes", 120 * MIB},
                    {"peak_locked_bytes", 120 * MIB},
                    {"requested_bytes", 64 * MIB},
                    {"live_blocks", 1},
                    {"lock_calls", 4},
                    {"unlock_calls", 1}};
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++)
        cr_assert_eq(pool_member(outcome, "pinned", expected[i].name), expected[i].value, "%s in %s",
                     expected[i].name, strstr(outcome->out, POOL));
    cr_assert_eq(pool_member(outcome, "all", "reserved_bytes"), 0);
    expect_in(shell("weir stats")->out, "out of memory 1 time\n");
}

Test(pinned, its_waits_and_calls_equal_the_librarys_own)
{
    setenv("WEIR_CONF", "wait_timeout:1ms,in_flight:0", 1);
    struct child job = start_job("simulated");
    tell(&job, "pin 64\nstall\nunpin-behind-work 0\npin 64");
    const struct outcome *outcome = look_for(tell(&job, "read-pinned"));
    cr_assert_eq(pool_member(outcome, "pinned", "waits"), 1);
    cr_assert_gt(pool_member(outcome, "pinned", "wait_ns"), 0);
    cr_assert_eq(pool_member(outcome, "pinned", "wait_timeouts"), 1);
}

Test(pinned, it_has_one_row_and_its_own_series_however_many_devices_there_are)
{
    struct child job = start_pinning_job();
    tell(&job, "alloc 2\nalloc-on-1 2");
    look_for("{\"device\": 1");
    const struct outcome *outcome = shell("weir stats | tr -s ' '");
    cr_assert_eq(count_of(outcome->out, " pinned "), 1);
    expect_in(outcome->out, " - - pinned 64.00 MiB 32.00 MiB - 16.00 MiB 112.0 MiB 120.0 MiB - - 0 0\n");
    expect_in(outcome->out, "peak live 120.0 MiB of host memory; 4 locking and 1 unlocking calls");
    outcome = shell("weir stats --prometheus | grep pinned_ | sed 's/pid=\"[0-9]*\",//'");
    cr_assert_eq(count_of(outcome->out, "\nweir_pinned_locked_bytes{"), 1);
    expect_in(outcome->out, "\nweir_pinned_locked_bytes{allocator=\"0\"} 117440512\n");
    expect_in(outcome->out, "\nweir_pinned_lock_calls_total{allocator=\"0\"} 4\n");
    expect_in(outcome->out, "\nweir_pinned_wait_seconds_total{allocator=\"0\"} 0.000000000\n");
}

Test(pinned, it_is_left_out_until_its_first_use)
{
    struct child job = start_job("simulated");
    tell(&job, "alloc 8");
    look_for("\"pinned\": null");
    cr_assert_str_eq(shell("(weir stats; weir stats --prometheus) | grep -c pinned")->out, "0\n");
    tell(&job, "pin 8");
    look_for("\"locked_bytes\": 8388608");
}

Test(pinned, while_its_lock_is_stuck_the_last_figures_stand_and_the_devices_are_current)
{
    struct child job = start_pinning_job();
    look_for("\"held_bytes\": 33554432");
    tell(&job, "keep-pinned-lock 1\nalloc 20");
    const struct outcome *outcome = look_for(POOL "\"busy\": true");
    cr_assert_eq(pool_member(outcome, "pinned", "live_bytes"), 64 * MIB);
    cr_assert_eq(pool_member(outcome, "compute", "live_bytes"), 20 * MIB);
    expect_in(shell("weir stats")->out, "has not let go of the pinned pool");
    cr_assert_str_eq(shell("weir stats --prometheus | grep ^weir_pinned_busy | cut -d' ' -f2")->out, "1\n");
    tell(&job, "keep-pinned-lock 0");
    look_for(POOL "\"busy\": false");
}

Test(pinned, a_job_that_hangs_while_closing_it_shows_what_was_held)
{
    struct child job = start_pinning_job();
    tell(&job, "hang-in-waits\ndestroy");
    cr_assert_eq(pool_member(look_for(POOL "\"busy\": true"), "pinned", "held_bytes"), 32 * MIB);
}

Test(pinned, a_closed_pool_is_not_read_while_a_device_is_still_closing)
{
    struct child job = start_job("simulated");
    tell(&job, "pin 8\nalloc 8\nstall\nwork stuck\nhang-in-waits\ndestroy");
    cr_assert_eq(pool_member(look_for(POOL "\"busy\": true"), "pinned", "locked_bytes"), 8 * MIB);
}
