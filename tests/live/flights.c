/* Which rank is late for NCCL, as weir stats tells it from the plug-in's counts. */
#include <stdlib.h>

#include "live/view.h"
#include "tests/live/fixture.h"

LIVE_SUITE(flights);

/* rank is the launcher's, or NULL. */
static struct child start_rank(const char *rank, const char *steps)
{
    cr_assert_eq(rank ? setenv("RANK", rank, 1) : unsetenv("RANK"), 0);
    struct child job = start_job("simulated");
    tell(&job, steps);
    return job;
}

static void expect_table(const char *words)
{
    expect_in(shell("weir stats")->out, words);
}

static void expect_nobody_late(void)
{
    weir_live_sleep(2 * LIVE_SECOND);
    const struct outcome *outcome = shell("weir stats");
    expect_in(outcome->out, "NCCL communicator");
    cr_assert(!strstr(outcome->out, "LATE") && !strstr(outcome->out, "MISMATCH"), "%s", outcome->out);
}

Test(flights, the_first_collective_that_a_rank_lacks_is_named_however_far_the_hosts_have_run_ahead)
{
    struct child first = start_rank("4", "alloc 1\njoin 7 0 3\ncall Broadcast 8\ncall AllGather 1024");
    start_rank("5", "join 7 1 3\ncall Broadcast 8\ncall AllGather 1024\ncall AllReduce 64 1000");
    struct child late = start_rank("6", "join 7 2 3\ncall Broadcast 8");
    tell(&first, "call AllReduce 64 500");
    const struct outcome *outcome = look_for("\"called_by\": [4, 5]}, \"late\": [6]");
    expect_in(outcome->out, "\"awaited\": {\"number\": 2, \"operation\": \"AllGather\", \"bytes\": 3072");
    cr_assert_eq(count_of(outcome->out, "\"allocator\""), 1);
    expect_table("AllGather #2 of 3.00 KiB was first called ");
    expect_table("in it: ranks 4-5\n        LATE: rank 6 (pid ");
    expect_in(shell("weir stats %d", (int)first.pid)->out, "LATE: rank 6");
    expect_in(shell("weir stats %d", (int)late.pid)->out, "LATE: rank 6");
    expect_in(shell("weir stats --prometheus | grep ^weir_collectives_total")->out,
              "rank=\"5\",communicator=\"0x7\",member=\"1\"} 1002\n");
    tell(&late, "call AllGather 1024\ncall AllReduce 64 1000");
    tell(&first, "call AllReduce 64 500");
    expect_nobody_late();
    expect_table("latest: AllReduce #1002 of 64 B");
}

Test(flights, a_rank_is_not_late_within_a_second)
{
    struct child ahead = start_rank("0", "join 1 0 2");
    start_rank("1", "join 1 1 2");
    tell(&ahead, "call AllReduce 4");
    const struct outcome *outcome = look_for("\"latest\": {\"number\": 1");
    cr_assert_lt(real_member(outcome, "age_seconds"), 1);
    expect_in(outcome->out, "\"awaited\": null, \"late\": []");
    cr_assert_geq(real_member(look_for("\"late\": [1]"), "age_seconds"), 1);
}

Test(flights, a_collective_that_is_forgotten_is_not_guessed_at)
{
    start_rank("0", "join 1 0 2\ncall Reduce 4\ncall AllReduce 4 3000");
    start_rank("1", "join 1 1 2");
    look_for("\"awaited\": {\"number\": 1, \"operation\": null, \"bytes\": null");
    expect_table("collective #1 was first called over ");
}

Test(flights, ranks_that_are_not_seen_are_counted_and_not_blamed)
{
    start_rank("0", "join 1 0 4\ncall AllReduce 4\ntransfer Recv 4 3");
    struct child other = start_rank("1", "join 1 1 4\ncall AllReduce 4");
    expect_nobody_late();
    expect_table("2 of its 4 ranks");
    tell(&other, "leave");
    look_for("\"unseen\": 3");
    expect_nobody_late();
}

Test(flights, a_late_rank_that_waits_elsewhere_points_there)
{
    start_rank("0", "join 1 0 2\ncall AllReduce 4");
    start_rank("1", "join 1 1 2\njoin 2 0 2\ncall AllGather 4");
    struct child last = start_rank("2", "join 2 1 2");
    look_for("\"late\": [2]");
    const struct outcome *outcome = shell("weir stats");
    expect_in(outcome->out, "LATE: rank 1");
    expect_in(outcome->out, "by a late rank of communicator 0x2\n");
    cr_assert_eq(count_of(outcome->out, "held up"), 1);
    stop_job(&last);
    expect_table(") is stopped, and ");
}

Test(flights, sends_and_receives_are_matched_by_peer_and_number_no_collective)
{
    struct child first =
        start_rank("0", "join 1 0 3\ntransfer Send 8 1\ntransfer Send 0 1\ntransfer Send 8 0");
    struct child second = start_rank("1", "join 1 1 3\ntransfer Recv 8 0\ntransfer Send 8 2");
    start_rank("2", "join 1 2 3\ntransfer Recv 8 1");
    expect_nobody_late();
    tell(&second, "transfer Recv 2048 0");
    look_for(
        "\"late\": [], \"mismatch\": [], \"unmatched\": [{\"operation\": \"Recv\", \"rank\": 1, \"late\": 0, "
        "\"count\": 1, \"bytes\": 2048");
    expect_table("Recv of 2.00 KiB from rank 0 was launched ");
    expect_table("has not launched its Send");
    tell(&first, "transfer Send 2048 1");
    expect_nobody_late();
}

Test(flights, captured_and_one_sided_calls_make_nobody_late)
{
    start_rank("0", "join 1 0 2\ncall PutSignal 4\ncapture 1\ncall AllReduce 4\ntransfer Send 4 1");
    start_rank("1", "join 1 1 2");
    expect_nobody_late();
    expect_table("calls in CUDA graphs");
}

Test(flights, ranks_that_called_different_collectives_are_named)
{
    start_rank("0", "join 1 0 2\ncall AllReduce 4\ncall AllReduce 8\ncall Reduce 4");
    start_rank("1", "join 1 1 2\ncall AllReduce 4\ncall AllReduce 16\ncall Broadcast 4");
    look_for("\"mismatch\": [{\"rank\": 0, \"number\": 2");
    expect_table("MISMATCH: rank 0 called AllReduce #2 of 8 B, but rank 1 AllReduce #2 of 16 B\n");
}

Test(flights, without_a_launcher_ranks_are_the_communicators_and_its_name_stays_text)
{
    start_rank(NULL, "join 1 1 2 \033[2J\"%s\ncall AllReduce 4");
    start_rank(NULL, "join 1 0 2 \033[2J\"%s");
    expect_in(look_for("\"late\": [0]")->out, "\"name\": \"\\u001b[2J\\\"%s\"");
    expect_table("ranks 0-1 (numbered within it): \"\\x1b[2J\"%s\"\n");
}

Test(flights, a_page_holds_more_communicators_and_peers_than_it_can_list)
{
    struct child job = start_rank("0", "join 0 0 2000");
    char step[96];
    for (int i = 1; i < 1100; i++) {
        snprintf(step, sizeof step, "on 0\ntransfer Send 4 %d\ntransfer Recv 4 %d", i, i);
        tell(&job, step);
        snprintf(step, sizeof step, "join %d 0 2\ncall AllReduce 1000000000 20", i);
        if (i < 600)
            tell(&job, step);
    }
    start_rank("1", "join 0 1099 2000\ntransfer Recv 4 0");
    weir_live_sleep(2 * LIVE_SECOND);
    expect_in(shell("weir stats | grep -c '^NCCL\\|LATE'")->out, "512\n");
}
