/* The page as a file: who may touch it, and what a reader makes of bad ones. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "live/page.h"
#include "tests/live/fixture.h"

LIVE_SUITE(pages);

#define BYTES(text) text, sizeof text

/* A page that this process owns, and writes by hand. */
static struct live_page own_page(void)
{
    static struct live_folders folders;
    struct live_page page = {0};
    weir_live_folders(&folders);
    cr_assert_eq(weir_live_page_create(&page, &folders), WEIR_OK);
    return page;
}

static void overwrite(const struct live_page *page, size_t offset, uint32_t word)
{
    cr_assert_eq(pwrite(page->descriptor, &word, sizeof word, (off_t)offset), sizeof word);
}

static void expect_unreadable(const struct live_page *page, const char *reason)
{
    struct live_view view;
    cr_assert_eq(weir_live_page_read(page->descriptor, &view), WEIR_ERROR_INVALID_ARGUMENT, "%s", reason);
    expect_in(weir_last_error(), reason);
    weir_live_view_free(&view);
}

static uint64_t pid_in(const struct live_page *page)
{
    struct live_view view;
    cr_assert_eq(weir_live_page_read(page->descriptor, &view), WEIR_OK, "%s", weir_last_error());
    weir_live_view_free(&view);
    return view.pid;
}

Test(pages, only_the_owner_can_open_the_folder_or_the_page)
{
    struct child job = start_job("simulated");
    tell(&job, "alloc 8");
    cr_assert_str_eq(shell("stat -c %%a $WEIR_STATS_DIR $WEIR_STATS_DIR/*")->out, "700\n600\n");
}

Test(pages, a_descriptor_that_the_program_reuses_while_figures_are_gathered_is_not_written)
{
    struct live_page page = own_page();
    FILE *own = tmpfile();
    cr_assert(own && weir_live_page_intact(&page));
    cr_assert_eq(dup2(fileno(own), page.descriptor), page.descriptor);
    cr_assert_neq(weir_live_page_write(&page, &(struct live_view){.pid = 1}), WEIR_OK);
    cr_assert_eq(lseek(fileno(own), 0, SEEK_END), 0);
    fclose(own);
}

static void expect_folder_refused(const char *reason)
{
    struct child job = start_job("simulated");
    tell(&job, "alloc 8");
    cr_assert_eq(count_pages(), 0);
    const struct outcome *outcome = shell("weir stats");
    expect_status(outcome, 2);
    expect_in(outcome->err, reason);
    end_job(&job);
}

Test(pages, neither_side_uses_a_folder_that_others_can_write)
{
    shell("mkdir -m 770 $WEIR_STATS_DIR");
    expect_folder_refused("other users can write to it");
}

Test(pages, neither_side_follows_a_link_to_a_folder)
{
    char with_slash[128];
    shell("mkdir -m 700 %s/real && ln -s real $WEIR_STATS_DIR", scratch);
    expect_folder_refused("symbolic link");
    snprintf(with_slash, sizeof with_slash, "%s/pages/./", scratch);
    setenv("WEIR_STATS_DIR", with_slash, 1);
    expect_folder_refused("symbolic link");
}

Test(pages, neither_side_uses_another_users_folder_or_page)
{
    if (shell("mkdir -m 755 $WEIR_STATS_DIR && chown $((UID + 1)) $WEIR_STATS_DIR")->status != 0)
        cr_skip_test("only root can give a file away");
    expect_folder_refused("belongs to another user");
    const struct outcome *outcome = shell(
        "cd $WEIR_STATS_DIR; chown $UID .; touch 1.weir-live; chown $((UID + 1)) 1.weir-live; weir stats");
    expect_in(outcome->err, "belongs to another user");
    cr_assert_eq(count_pages(), 1);
}

Test(pages, a_job_runs_where_no_folder_can_be_made)
{
    shell("touch $WEIR_STATS_DIR");
    expect_folder_refused("Not a directory");
}

Test(pages, a_publisher_falls_back_to_the_next_folder)
{
    static struct live_folders folders = {.count = 2};
    struct live_page page = {0};
    snprintf(folders.paths[0], PATH_MAX, "%s/missing/pages", scratch);
    snprintf(folders.paths[1], PATH_MAX, "%s/pages", scratch);
    cr_assert_eq(weir_live_page_create(&page, &folders), WEIR_OK);
    cr_assert_eq(count_pages(), 1);
}

Test(pages, strange_files_are_named_and_left_alone)
{
    const struct outcome *outcome =
        shell("mkdir -m 700 $WEIR_STATS_DIR; cd $WEIR_STATS_DIR; echo mine > notes; ln -s notes 1.weir-live\n"
              "mkfifo -m 600 2.weir-live; touch 3.weir-live; chmod 666 3.weir-live; weir stats && cat notes");
    expect_status(outcome, 0);
    expect_in(outcome->out, "No process");
    expect_in(outcome->out, "mine");
    expect_in(outcome->err, "symbolic link");
    expect_in(outcome->err, "not a regular file");
    expect_in(outcome->err, "other users can write");
    cr_assert_eq(count_pages(), 3);
}

Test(pages, a_page_that_is_truncated_overwritten_or_removed_comes_back)
{
    static const char *const harms[] = {"truncate -s 0 $page", "yes | head -c 1100000 > $page",
                                        "rm -r ${page%/*}"};
    struct child job = start_job("real");
    tell(&job, "alloc 8");
    for (size_t i = 0; i < sizeof harms / sizeof *harms; i++) {
        shell("page=$(echo $WEIR_STATS_DIR/*); %s", harms[i]);
        cr_assert_eq(member(look_for("\"pid\""), "live_bytes"), 8 * MIB);
    }
    end_job(&job);
    cr_assert_eq(count_pages(), 0);
}

Test(pages, a_damaged_page_is_named_and_hides_no_other)
{
    struct child damaged = start_job("simulated"), sound = start_job("simulated");
    tell(&damaged, "alloc 8");
    tell(&sound, "alloc 8");
    look_for("\"pid\"");
    stop_job(&damaged);
    const struct outcome *outcome =
        shell("truncate -s 200 $WEIR_STATS_DIR/%d-*; weir stats --json", (int)damaged.pid);
    expect_status(outcome, 0);
    cr_assert_eq(member(outcome, "pid"), (uint64_t)sound.pid);
    expect_in(outcome->err, "checksum");
    outcome = shell("weir stats %d", (int)damaged.pid);
    expect_status(outcome, 2);
    expect_in(outcome->err, "damaged");
}

Test(pages, a_half_written_slot_gives_way_to_the_one_before)
{
    struct live_page page = own_page();
    cr_assert_eq(weir_live_slot_write(page.descriptor, 1, BYTES("[process]\0pid=11")), WEIR_OK);
    cr_assert_eq(weir_live_slot_write(page.descriptor, 2, BYTES("[process]\0pid=22")), WEIR_OK);
    cr_assert_eq(pid_in(&page), 22);
    overwrite(&page, LIVE_FIRST_SLOT + sizeof(struct live_slot), 0);
    cr_assert_eq(pid_in(&page), 11);
}

Test(pages, fields_and_sections_of_a_later_weir_are_skipped_and_another_version_is_refused)
{
    struct live_page page = own_page();
    weir_live_slot_write(page.descriptor, 0, BYTES("[process]\0pid=7\0mood=calm\0[weather]\0pid=8"));
    cr_assert_eq(pid_in(&page), 7);
    overwrite(&page, LIVE_FIRST_SLOT + offsetof(struct live_slot, length), UINT32_MAX);
    expect_unreadable(&page, "length");
    overwrite(&page, LIVE_FIRST_SLOT + offsetof(struct live_slot, version), 2);
    expect_unreadable(&page, "version 2");
}

Test(pages, nonsense_behind_a_good_checksum_is_refused)
{
    static const struct {
        const char *bytes;
        size_t length;
        const char *reason;
    } cases[] = {
        {"[process]", 9, "no end"},
        {BYTES("[process]"), "names no process"},
        {BYTES("[process]\0pid"), "neither a section nor a field"},
        {BYTES("[process]\0pid=-1"), "not a number"},
        {BYTES("[process]\0pid=99999999999999999999"), "not a number"},
        {BYTES("[process]\0pid=1\0[device]\0[device]"), "out of order"},
        {BYTES("[process]\0pid=1\0[device]\0[comm]\0live_bytes=1"), "do not add up"},
        {BYTES("[process]\0pid=1\0[pinned]\0live_bytes=1"), "pinned host pool do not add up"},
        {BYTES("[process]\0pid=1\0[device]\0[communicator]\0[communicator]"), "listed twice"},
        {BYTES("[process]\0pid=1\0[device]\0[party]\0name=a\0[party]\0name=a\0handle=1"), "listed twice"},
    };
    struct live_page page = own_page();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        weir_live_slot_write(page.descriptor, 0, cases[i].bytes, cases[i].length);
        expect_unreadable(&page, cases[i].reason);
    }
}

Test(pages, too_many_devices_or_communicators_are_refused)
{
    static const char *const sections[][2] = {{"[device]", "64 devices"},
                                              {"[communicator]", "64 communicators"}};
    struct live_page page = own_page();
    for (size_t i = 0; i < 2; i++) {
        char bytes[2048] = "[device]";
        size_t length = sizeof "[device]";
        for (int n = 0; n < 100; n++)
            length += (size_t)sprintf(bytes + length, "%s", sections[i][0]) + 1;
        weir_live_slot_write(page.descriptor, 0, bytes, length);
        expect_unreadable(&page, sections[i][1]);
    }
}

Test(pages, two_that_claim_one_process_make_no_duplicate_series)
{
    struct live_page pages[] = {own_page(), own_page()};
    for (size_t i = 0; i < 2; i++)
        weir_live_slot_write(pages[i].descriptor, 0, BYTES("[process]\0pid=1\0[device]"));
    const struct outcome *outcome = shell("weir stats --prometheus | grep ^weir_page_age");
    expect_in(outcome->out, "allocator=\"0\"");
    expect_in(outcome->out, "allocator=\"1\"");
    expect_in(shell("weir stats")->out, "SILENT");
}
