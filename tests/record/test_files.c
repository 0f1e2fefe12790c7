/* Where recordings go, and the calls that start and stop them. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "recording.h"

SIM_BEHAVIOUR(files, the_option_leaves_no_file_until_a_device_starts)
{
    int count;
    start(with_folder("record", NULL));
    OK(weir_device_count(weir, &count));
    OK(weir_record_flush(weir));
    CHECK_EQ(files_in(folder, "*").count, 0);
    take(KIB, new_stream());
    finish();
    struct files files = files_in(folder, "*");
    CHECK_EQ(files.count, 1);
    struct reader *reader = reader_open(files.paths[0]);
    CHECK(reader->devices[0].ended && reader->devices[0].blocks.count == 1);
    reader_close(reader);
}

LONG_SIM_BEHAVIOUR(files, they_are_private_named_for_the_process_and_never_overwritten)
{
    char deep[128], pattern[64], first[256], second[256];
    struct stat status;
    setenv("RANK", "3", 1);
    setenv("WORLD_SIZE", "8", 1);
    start(NULL);
    snprintf(deep, sizeof deep, "%s/not/yet/made/", new_folder());
    OK(weir_record_start(weir, deep));
    OK(weir_record_stop(weir));
    OK(weir_record_path(weir, first, sizeof first));
    OK(weir_record_start(weir, deep));
    OK(weir_record_path(weir, second, sizeof second));
    snprintf(pattern, sizeof pattern, "rank3-?*-%d*.weir", getpid());
    CHECK_EQ(files_in(deep, pattern).count, 2);
    CHECK_MENTIONS(second, ".2.weir");
    CHECK(stat(first, &status) == 0 && (status.st_mode & 0777) == 0600);
    CHECK_ORDER(recorded(), LIKE(EVENT_FACT, .id = FACT_RANK, .value = 3),
                LIKE(EVENT_FACT, .id = FACT_WORLD_SIZE, .value = 8),
                LIKE(EVENT_FACT, .id = FACT_PID, .value = (uint64_t)getpid()));
}

LONG_SIM_BEHAVIOUR(files, a_relative_folder_survives_a_change_of_the_working_one)
{
    void *pointer;
    folder = new_folder();
    CHECK(chdir(folder) == 0);
    start("record_oom:rings");
    take(KIB, new_stream());
    CHECK(chdir("/") == 0);
    REFUSED(weir_alloc(weir, 0, 100 * GIB, NULL, &pointer), WEIR_ERROR_OUT_OF_MEMORY, folder);
    CHECK_EQ(files_in(folder, "rings/*.weir").count, 1);
}

SIM_BEHAVIOUR(files, a_folder_that_cannot_be_written_is_an_error_at_the_start)
{
    void *pointer;
    start("record:/dev/null/traces");
    REFUSED(weir_alloc(weir, 0, KIB, NULL, &pointer), WEIR_ERROR_INVALID_OPTION,
            "\"/dev/null/traces\": Not a dir");
    weir = another_allocator("record_oom:/dev/null");
    REFUSED(weir_alloc(weir, 0, KIB, NULL, &pointer), WEIR_ERROR_INVALID_OPTION, "cannot record in");
    weir = another_allocator(NULL);
    BAD_ARGUMENT(weir_record_start(weir, "/dev/null"), "Not a directory");
    BAD_ARGUMENT(weir_record_start(weir, ""), "No such file");
    check_usable();
}

SIM_BEHAVIOUR(files, calls_out_of_order_or_with_bad_arguments_say_why)
{
    char path[256];
    start(NULL);
    OK(weir_record_stop(weir));
    REFUSED(weir_record_path(weir, path, sizeof path), WEIR_ERROR_INVALID_STATE, "no recording");
    BAD_ARGUMENT(weir_record_start(NULL, "x"), "allocator");
    BAD_ARGUMENT(weir_record_start(weir, NULL), "folder");
    BAD_ARGUMENT(weir_record_flush(NULL), "allocator");
    BAD_ARGUMENT(weir_record_stop(NULL), "allocator");
    BAD_ARGUMENT(weir_record_path(weir, NULL, 1), "path");
    start_recording_now();
    REFUSED(weir_record_start(weir, folder), WEIR_ERROR_INVALID_STATE, "running already");
    BAD_ARGUMENT(weir_record_path(weir, path, 4), "needs");
    OK(weir_record_stop(weir));
    OK(weir_record_stop(weir));
    take(KIB, new_stream());
    ONLY(EVENT_END);
    CHECK_EQ(COUNT(EVENT_ALLOCATE), 0);
}
