/* Jobs that hang, stop, fork and die. */
#include <signal.h>
#include <stdlib.h>

#include "live/view.h"
#include "tests/live/fixture.h"

LIVE_SUITE(trouble);

#define NOBODY "\"processes\": []"

static void expect_work_to_age(void)
{
    double age = real_member(look_for("\"name\": \"stuck\""), "age_seconds");
    weir_live_sleep(10 * LIVE_MILLISECOND);
    cr_assert_gt(real_member(look_for("\"name\": \"stuck\""), "age_seconds"), age);
}

Test(trouble, a_job_hung_in_the_driver_shows_its_last_figures_and_its_latest_work)
{
    struct child job = start_job("real");
    tell(&job, "alloc 8");
    look_for("\"busy\": false");
    tell(&job, "stall\nwork stuck\nhang-in-driver");
    const struct outcome *outcome = look_for("\"busy\": true");
    cr_assert_eq(member(outcome, "live_bytes"), 8 * MIB);
    cr_assert_gt(real_member(outcome, "figures_age_seconds"), real_member(outcome, "page_age_seconds"));
    expect_work_to_age();
    outcome = shell("weir stats");
    expect_in(outcome->out, "BUSY");
    expect_in(outcome->out, "not seen to end");
}

Test(trouble, a_job_that_waits_on_a_full_card_shows_the_work_that_holds_its_memory)
{
    struct child job = start_job("real");
    tell(&job, "ballast 8000\nalloc 128\nstall\nwork stuck\nfree 0\nhang-in-waits\nalloc 128");
    const struct outcome *outcome = look_for("\"confirmed\": true");
    expect_in(outcome->out, "\"busy\": false");
    cr_assert_eq(member(outcome, "held_bytes"), 128 * MIB);
    expect_work_to_age();
}

Test(trouble, a_job_that_hangs_in_weir_destroy_is_still_shown)
{
    struct child job = start_job("real");
    tell(&job, "alloc 8\nstall\nwork stuck\nhang-in-waits\ndestroy");
    expect_in(look_for("\"busy\": true")->out, "\"name\": \"stuck\"");
}

Test(trouble, a_driver_that_never_answers_stalls_neither_the_page_nor_the_exit)
{
    struct child job = start_job("real");
    tell(&job, "alloc 8\nhang-in-questions");
    cr_assert_gt(real_member(look_for("\"pid\""), "driver_silent_seconds"), 0);
    tell(&job, "free 0");
    look_for("\"compute\": {\"live_bytes\": 0,");
    end_job(&job);
    cr_assert_eq(count_pages(), 0);
}

/* TSan fails a job that leaves an ended thread unjoined. */
Test(trouble, a_question_that_is_answered_as_the_job_exits_leaves_no_thread)
{
    struct child job = start_job("real");
    tell(&job, "answer-at-exit");
    cr_assert_gt(real_member(look_for("\"pid\""), "driver_silent_seconds"), 0);
    end_job(&job);
}

Test(trouble, a_probe_that_outlasts_the_jobs_own_threads_does_not_keep_it_alive)
{
    static const char *const endings[] = {"end-main", "end-main and-destroy-at-exit"};
    if (UNDER_TSAN)
        cr_skip_test("TSan's own thread keeps any such process alive");
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        struct child job = start_job("real");
        tell(&job, "alloc 8\nhang-in-questions");
        cr_assert_gt(real_member(look_for("\"pid\""), "driver_silent_seconds"), 0);
        tell(&job, endings[i]);
        end_job(&job);
        cr_assert_eq(count_pages(), 0);
    }
}

Test(trouble, a_stopped_job_is_shown_as_it_was)
{
    struct child job = start_job("real");
    tell(&job, "alloc 8\nstall\nwork stuck");
    look_for("\"state\": \"running\"");
    stop_job(&job);
    cr_assert_eq(member(look_for("\"state\": \"stopped\""), "live_bytes"), 8 * MIB);
    expect_work_to_age();
    expect_in(shell("weir stats %d", (int)job.pid)->out, "STOPPED");
    kill(job.pid, SIGCONT);
    look_for("\"state\": \"running\"");
}

/* TSan starts a thread of its own with the program's second. */
static long count_threads(const struct child *job)
{
    return strtol(shell("ls /proc/%d/task | wc -l", (int)job->pid)->out, NULL, 10);
}

Test(trouble, the_page_comes_with_the_first_device_and_goes_at_destroy_or_exit)
{
    struct child job = start_job("simulated"), other = start_job("simulated");
    tell(&job, "calls");
    cr_assert_eq(count_pages(), 0);
    tell(&job, "alloc 8");
    tell(&other, "alloc 8");
    cr_assert_eq(count_pages(), 2);
    tell(&job, "destroy");
    cr_assert_eq(count_pages(), 1);
    while (count_threads(&job) != 1 + UNDER_TSAN) /* the kernel lists a joined thread a little longer */
        ;
    end_job(&other);
    cr_assert_eq(count_pages(), 0);
}

Test(trouble, with_the_option_off_there_is_no_page_and_no_thread)
{
    setenv("WEIR_CONF", "live_stats:off", 1);
    struct child job = start_job("simulated");
    tell(&job, "alloc 8");
    cr_assert_eq(count_pages(), 0);
    cr_assert_eq(count_threads(&job), 1);
}

Test(trouble, a_killed_jobs_page_is_removed_by_the_command_or_by_the_next_job)
{
    struct child first = start_job("simulated"), second = start_job("simulated");
    tell(&first, "alloc 8");
    kill_job(&first);
    cr_assert_eq(count_pages(), 1);
    tell(&second, "alloc 8");
    cr_assert_eq(count_pages(), 1);
    kill_job(&second);
    expect_in(shell("weir stats --json")->out, NOBODY);
    cr_assert_eq(count_pages(), 0);
}

Test(trouble, a_page_is_dead_even_if_a_live_process_has_its_pid)
{
    struct child job = start_job("simulated");
    tell(&job, "alloc 8");
    look_for("\"pid\"");
    const struct outcome *outcome =
        shell("cd $WEIR_STATS_DIR; cp -p *.weir-live %d-0.weir-live && weir stats --json", (int)job.pid);
    cr_assert_eq(count_of(outcome->out, "\"pid\""), 1);
    cr_assert_eq(count_pages(), 1);
}

Test(trouble, a_job_is_alive_to_a_reader_in_another_pid_namespace)
{
    static const char enter[] = "unshare --user --map-current-user --pid --fork";
    if (shell("%s true", enter)->status != 0)
        cr_skip_test("this machine allows no new pid namespace");
    struct child job = start_job("simulated");
    tell(&job, "alloc 8");
    const struct outcome *outcome = shell("%s weir stats --json", enter);
    expect_in(outcome->out, "\"other_pid_namespace\": true");
    cr_assert_eq(member(outcome, "pid"), (uint64_t)job.pid);
    cr_assert_eq(count_pages(), 1);
}

Test(trouble, a_forked_child_neither_removes_the_page_nor_keeps_it_alive)
{
    struct child job = start_job("simulated");
    tell(&job, "alloc 8");
    char *before = strdup(shell("ls $WEIR_STATS_DIR")->out);
    pid_t child = (pid_t)strtol(tell(&job, "fork-tidy\nfork-linger"), NULL, 10);
    cr_assert_eq(count_of(look_for("\"pid\"")->out, "\"pid\""), 1);
    cr_assert_str_eq(shell("ls $WEIR_STATS_DIR")->out, before);
    free(before);
    kill_job(&job);
    expect_in(shell("weir stats --json")->out, NOBODY);
    cr_assert_eq(kill(child, 0), 0);
    cr_assert_eq(count_pages(), 0);
}

Test(trouble, a_forked_child_publishes_only_an_allocator_of_its_own)
{
    struct child job = start_job("simulated");
    long child = strtol(tell(&job, "alloc 8\nfork-anew"), NULL, 10);
    char entry[32];
    snprintf(entry, sizeof entry, "\"pid\": %ld", child);
    look_for(entry);
    const struct outcome *outcome = shell("weir stats %ld --json", child);
    cr_assert_eq(count_of(outcome->out, "\"pid\""), 1);
    cr_assert_eq(member(outcome, "live_bytes"), 0);
    cr_assert_eq(member(shell("weir stats %d --json", (int)job.pid), "live_bytes"), 8 * MIB);
}

Test(trouble, many_allocators_share_one_publisher_and_take_few_descriptors)
{
    struct child job = start_job("simulated");
    tell(&job, "allocators 200");
    cr_assert_eq(count_threads(&job), 3 + UNDER_TSAN);
    cr_assert_eq(count_pages(), 64);
    expect_in(shell("weir stats --prometheus | grep ^weir_allocators")->out, " 64\n");
    end_job(&job);
    cr_assert_eq(count_pages(), 0);
}

Test(trouble, a_job_that_reuses_the_pages_descriptor_keeps_its_own_file_clean)
{
    struct child job = start_job("simulated");
    char step[128];
    tell(&job, "alloc 8");
    look_for("\"pid\"");
    snprintf(step, sizeof step, "take-descriptors %s/own\nalloc 8", scratch);
    tell(&job, step);
    look_for("\"live_bytes\": 16777216");
    cr_assert_str_eq(shell("wc -c < %s/own", scratch)->out, "0\n");
}

Test(trouble, a_job_that_cannot_write_its_page_goes_on)
{
    struct child job = start_job("simulated");
    tell(&job, "allow-writing no\nalloc 8");
    const struct outcome *outcome = shell("weir stats %d", (int)job.pid);
    expect_status(outcome, 2);
    expect_in(outcome->err, "holds no figures");
    tell(&job, "allow-writing yes");
    end_job(&job);
}
