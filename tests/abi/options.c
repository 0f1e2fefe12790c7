/* Names: of options, statuses, figures and labels. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fixture.h"

static bool is_listed(const char *name)
{
    for (size_t i = 0; weir_option_name(i); i++)
        if (strcmp(weir_option_name(i), name) == 0)
            return *weir_option_help(i);
    return false;
}

static void check_option(char *entry)
{
    char value[PATH_MAX];
    OK(weir_configure(allocator, entry));
    const char *name = strsep(&entry, ":");
    CHECK(entry && is_listed(name));
    OK(weir_get_option(allocator, name, value, sizeof value));
    SAME_TEXT(value, entry);
}

static void every_option_takes_its_old_value(void)
{
    FILE *file = fopen(FROZEN_OPTIONS, "r");
    char entry[256];
    size_t count = 0;
    CHECK(file);
    for (; fscanf(file, "%255s", entry) == 1; count++)
        check_option(entry);
    fclose(file);
    CHECK(count > 0);
    GIVES(weir_configure(allocator, "no_such_option:1"), WEIR_ERROR_INVALID_OPTION);
    CHECK(strstr(weir_last_error(), "no_such_option"));
}

#define CHECK_STATUS(id) SAME_TEXT(weir_status_name(WEIR_ERROR_##id), "WEIR_ERROR_" #id)

static void statuses_keep_their_names(void)
{
    CHECK(strtol(weir_version(), NULL, 10) == WEIR_VERSION_MAJOR);
    SAME_TEXT(weir_status_name(WEIR_OK), "WEIR_OK");
    CHECK_STATUS(OUT_OF_MEMORY);
    CHECK_STATUS(OUT_OF_HOST_MEMORY);
    CHECK_STATUS(INVALID_ARGUMENT);
    CHECK_STATUS(INVALID_POINTER);
    CHECK_STATUS(INVALID_DEVICE);
    CHECK_STATUS(INVALID_OPTION);
    CHECK_STATUS(INVALID_STATE);
    CHECK_STATUS(NO_DRIVER);
    CHECK_STATUS(NO_NCCL);
    CHECK_STATUS(CUDA);
    CHECK_STATUS(NCCL);
    CHECK_STATUS(DEVICE_LOST);
    CHECK_STATUS(CAPTURING);
    CHECK_STATUS(WORK_FAILED);
    CHECK_STATUS(TIMEOUT);
    CHECK_STATUS(RANKS_DIFFER);
}

#define CHECK_GAUGE(id, name, help) SAME_TEXT(weir_gauge_name(WEIR_GAUGE_##id), #name);
#define CHECK_COUNTER(id, name, help) SAME_TEXT(weir_counter_name(WEIR_COUNTER_##id), #name);

static void figures_keep_their_names(void)
{
    WEIR_GAUGES(CHECK_GAUGE)
    WEIR_COUNTERS(CHECK_COUNTER)
}

static void a_recording_holds_its_labels(void)
{
    char folder[] = P_tmpdir "/weir-abi-XXXXXX", path[PATH_MAX], bytes[8192];
    weir_label tag, site;
    CHECK(mkdtemp(folder));
    OK(weir_record_start(allocator, folder));
    OK(weir_label_make("the tag", &tag));
    OK(weir_label_make("the site", &site));
    CHECK(weir_set_tag(tag) == 0 && weir_set_site(site) == 0);
    new_block(MIB);
    CHECK(weir_set_tag(0) == tag && weir_set_site(0) == site);
    OK(weir_record_flush(allocator));
    OK(weir_record_stop(allocator));
    OK(weir_record_path(allocator, path, sizeof path));
    FILE *file = fopen(path, "rb");
    CHECK(file);
    size_t count = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    CHECK(unlink(path) == 0 && rmdir(folder) == 0);
    CHECK(memmem(bytes, count, "the tag", 7) && memmem(bytes, count, "the site", 8));
}

void run_option_scenes(void)
{
    statuses_keep_their_names();
    figures_keep_their_names();
    run_scene(every_option_takes_its_old_value);
    run_scene(a_recording_holds_its_labels);
}
