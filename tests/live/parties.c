/* Outside parties, which register a communication pool's segments themselves. */
#include <inttypes.h>

#include <weir/comm.h>

#include "tests/live/fixture.h"

LIVE_SUITE(parties);

#define NOBODY "\"communicators\": []"

static const struct outcome *look_for_party(const char *name, uint64_t bytes, int segments)
{
    char words[256];
    snprintf(words, sizeof words,
             "{\"name\": \"%s\", \"handle\": null, \"registered_bytes\": %" PRIu64
             ", \"window_bytes\": 0, \"segments\": %d}",
             name, bytes, segments);
    return look_for(words);
}

Test(parties, one_follows_the_pool_as_it_grows_and_is_trimmed_until_it_stops)
{
    struct child job = start_job("simulated");
    tell(&job, "alloc-comm 64\nparty world");
    cr_assert_eq(member(look_for_party("world", 64 * MIB, 1), "unattached_comm_bytes"), 0);
    tell(&job, "alloc-comm 128");
    look_for_party("world", 192 * MIB, 2);
    tell(&job, "free 0\ntrim-comm");
    look_for_party("world", 128 * MIB, 1);
    tell(&job, "party-stop stranger\nparty world\nparty-stop world");
    cr_assert_eq(member(look_for(NOBODY), "unattached_comm_bytes"), 128 * MIB);
}

Test(parties, a_segment_counts_only_for_those_that_hold_it)
{
    struct child job = start_job("simulated");
    tell(&job, "alloc-comm 64\nalloc-comm 128\nparty lucky\nparty-refused unlucky");
    look_for_party("lucky", 192 * MIB, 2);
    look_for_party("unlucky", 64 * MIB, 1);
    tell(&job, "party unlucky");
    look_for_party("unlucky", 192 * MIB, 2);
}

Test(parties, one_name_is_summed_over_its_pools_and_goes_with_them)
{
    struct child job = start_job("simulated");
    tell(&job, "alloc-comm 64\nparty world\npool-with-party world");
    cr_assert_eq(count_of(look_for_party("world", 96 * MIB, 2)->out, "world\""), 1);
    tell(&job, "pool-end");
    look_for_party("world", 64 * MIB, 1);
    tell(&job, "destroy");
    end_job(&job);
}

Test(parties, one_that_is_named_like_a_handle_stands_beside_that_communicator)
{
    struct child job = start_job("simulated");
    char step[64];
    snprintf(step, sizeof step, "party %s", tell(&job, "alloc-comm 64\nattach"));
    tell(&job, step);
    expect_in(look_for_party(step + strlen("party "), 64 * MIB, 1)->out, "{\"name\": null, \"handle\": \"0x");
    const struct outcome *outcome = shell("weir stats --prometheus | grep ^weir_registered_bytes");
    expect_in(outcome->out, "by=\"weir\"} 67108864\n");
    expect_in(outcome->out, "by=\"party\"} 67108864\n");
}

Test(parties, a_name_stays_text)
{
    struct child job = start_job("simulated");
    tell(&job, "alloc-comm 64\nparty [a=\033\"\\\xff]");
    look_for_party("[a=\\u001b\\\"\\\\\\ufffd]", 64 * MIB, 1);
    expect_in(shell("weir stats")->out, "64.00 MiB registered in 1 segment by \"[a=\\x1b\"\\\\xff]\"\n");
    expect_in(shell("weir stats --prometheus | grep ^weir_registered_bytes")->out,
              "communicator=\"[a=\\\\x1b\\\"\\\\\\\\\\\\xff]\"");
}

Test(parties, a_name_that_is_missing_empty_or_too_long_is_refused)
{
    struct child job = start_job("simulated");
    char step[128];
    expect_in(tell(&job, "party"), "name is NULL");
    expect_in(tell(&job, "party "), "1 to 95 bytes, not 0");
    snprintf(step, sizeof step, "party %0*d", WEIR_PARTY_NAME_SIZE, 0);
    expect_in(tell(&job, step), "1 to 95 bytes, not 96");
    look_for(NOBODY);
    step[strlen(step) - 1] = '\0';
    tell(&job, step);
    look_for_party(step + strlen("party "), 0, 0);
    cr_assert_eq(weir_comm_note_party(NULL, "world", NULL, NULL), WEIR_ERROR_INVALID_ARGUMENT);
}

Test(parties, those_past_the_limit_are_counted)
{
    struct child job = start_job("simulated");
    char step[32];
    for (int i = 0; i < 70; i++) {
        snprintf(step, sizeof step, "party %d", i);
        tell(&job, step);
    }
    cr_assert_eq(count_of(look_for("\"unlisted_communicators\": 6,")->out, "\"handle\": null"), 64);
}
