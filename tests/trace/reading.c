#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <criterion/criterion.h>
#include <criterion/redirect.h>

#include "base/bytes.h"
#include "tests/trace/pickled.h"
#include "tests/trace/story.h"
#include "tests/trace/writer.h"
#include "tools/trace/progress.h"

TestSuite(reading, .init = enter_folder, .fini = leave_folder);

static struct trace *open_trace(const char *path, bool again)
{
    struct trace *trace;
    cr_assert_eq(weir_trace_open(path, again, &trace), WEIR_OK, "%s", weir_last_error());
    return trace;
}

/* A child copies the trace into standard input. */
static struct trace *open_pipe(bool again)
{
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    if (fork() == 0) {
        dup2(ends[1], STDOUT_FILENO);
        close(ends[0]);
        execlp("cat", "cat", TRACE, NULL);
        _exit(1);
    }
    cr_assert(dup2(ends[0], STDIN_FILENO) == STDIN_FILENO && close(ends[0]) == 0 && close(ends[1]) == 0);
    return open_trace("-", again);
}

static void expect_the_same_on_every_pass(struct trace *trace)
{
    static struct story expected;
    expected = *tell_file();
    struct event event;
    struct trace_block *block;
    cr_assert_eq(weir_trace_next(trace, &event, &block), WEIR_OK);
    for (int pass = 0; pass < 2; pass++) {
        cr_assert_eq(weir_trace_rewind(trace), WEIR_OK, "%s", weir_last_error());
        const struct story *story = tell(trace);
        cr_assert(!*story->error && strcmp(story->text, expected.text) == 0, "%s%s", story->text,
                  story->error);
        cr_assert(story->facts.events == expected.facts.events && story->facts.events > 2);
    }
    weir_trace_close(trace);
}

static void write_allocations(const char *mode, int first, int count)
{
    FILE *file = fopen(TRACE, mode);
    for (int id = first; id < first + count; id++)
        fprintf(file, "a %d 1\n", id);
    fclose(file);
}

Test(reading, starts_again_after_a_rewind_even_from_a_pipe)
{
    write_allocations("w", 0, 30000);
    expect_the_same_on_every_pass(open_trace(TRACE, false));
    expect_the_same_on_every_pass(open_pipe(true));
    const struct event events[] = {{.kind = EVENT_DEVICE, .time = 9},
                                   {.kind = EVENT_NAME, .id = 1, .text = "a"}};
    write_recording(TRACE, events, 2);
    expect_the_same_on_every_pass(open_pipe(true));
    write_pickle("trace(alloc(1, 2, user_metadata='a'))");
    expect_the_same_on_every_pass(open_pipe(true));
}

Test(reading, refuses_to_rewind_a_pipe_that_was_not_kept)
{
    write_allocations("w", 0, 1);
    struct trace *trace = open_pipe(false);
    cr_assert_eq(weir_trace_rewind(trace), WEIR_ERROR_INVALID_ARGUMENT);
    weir_trace_close(trace);
}

Test(reading, again_stops_where_a_growing_file_first_ended)
{
    write_allocations("w", 0, 5);
    struct trace *trace = open_trace(TRACE, true);
    uint64_t events = tell(trace)->facts.events;
    write_allocations("a", 5, 5);
    cr_assert(weir_trace_rewind(trace) == WEIR_OK && tell(trace)->facts.events == events);
    weir_trace_close(trace);
}

enum {
    SLOTS = 5000
};

/* Ids that differ only in their high bits, or only in their low ones. */
static uint64_t id_of(size_t slot)
{
    return slot % 2 ? slot / 2 : (uint64_t)(slot + 1) << 48;
}

static void check_off(void *context, struct trace_block *block)
{
    bool *live = context;
    cr_assert(live[block->requested] && block->user.number == block->requested);
    live[block->requested] = false;
}

static void write_churn(bool live[SLOTS])
{
    FILE *file = fopen(TRACE, "w");
    for (uint64_t step = 0; step < 20 * SLOTS; step++) {
        size_t slot = mix_bits(step) % SLOTS;
        fprintf(file, live[slot] ? "f %lu\n" : "a %lu %zu\n", id_of(slot), slot);
        live[slot] = !live[slot];
    }
    fclose(file);
}

Test(reading, keeps_each_block_and_its_reader_s_mark_until_it_ends)
{
    static bool live[SLOTS];
    write_churn(live);
    struct trace *trace = open_trace(TRACE, false);
    struct event event;
    struct trace_block *block;
    size_t wrong = 0;
    while (weir_trace_next(trace, &event, &block) == WEIR_OK && event.kind != EVENT_NONE) {
        if (event.kind == EVENT_ALLOCATE) {
            wrong += block->user.number != 0 || block->size != round_up(event.size, 512);
            block->user.number = event.size;
        }
        wrong += event.kind == EVENT_FREE && id_of(block->user.number) != event.id;
    }
    cr_assert(!wrong && weir_trace_facts(trace)->events == 2 + 20 * SLOTS);
    weir_trace_blocks(trace, 0, check_off, live);
    cr_assert_null(memchr(live, true, SLOTS));
    weir_trace_close(trace);
}

Test(reading, complains_with_the_file_and_the_place, .init = cr_redirect_stderr)
{
    WRITE_LITERAL("\nf -1");
    struct trace *trace = open_trace(TRACE, false);
    tell(trace);
    cr_assert_eq(weir_trace_complain("report", "a\033b", trace, WEIR_ERROR_INVALID_ARGUMENT), 2);
    fflush(stderr);
    cr_assert_stderr_eq_str("weir report: \"a\\x1bb\": line 2: the id \"-1\" is negative\n");
    weir_trace_close(trace);
}

static void update_when_due(bool always, uint64_t done, uint64_t total)
{
    struct progress progress = {0};
    weir_progress_start(&progress, "a\033b", always);
    progress.due = 0;
    weir_progress_update(&progress, done, total);
    weir_progress_clear(&progress);
}

Test(reading, shows_progress_off_a_terminal_only_if_asked_and_in_plain_lines, .init = cr_redirect_stderr)
{
    update_when_due(false, 1, 2);
    update_when_due(true, 1, 4);
    update_when_due(true, 3 * MIB, 0);
    fflush(stderr);
    cr_assert_stderr_eq_str("a\\x1bb: 25%\na\\x1bb: 3.00 MiB read\n");
}
