/* The latest events before an out of memory. */
#include <unistd.h>

#include "recording.h"

/* Gives the file that the error names, or NULL. */
static const char *run_out(weir_stream stream)
{
    void *pointer;
    REFUSED(weir_alloc(weir, 0, 100 * GIB, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "the card has");
    return strchr(weir_last_error(), '/');
}

static void churn(weir_stream stream, int rounds)
{
    for (int i = 0; i < rounds; i++) {
        weir_sim_advance(m->sim, MS);
        give_back(take(KIB, stream), stream);
    }
}

SIM_BEHAVIOUR(ring, it_opens_with_the_state_and_ends_with_the_failure)
{
    start(with_folder("record_oom", "record_ring:21"));
    weir_stream stream = retained_stream(), side = new_stream();
    weir_set_tag(label("kept"));
    struct block kept = take(8 * MIB, stream), held = take(4 * MIB, stream);
    weir_set_tag(label("greedy"));
    enqueue_behind_gate(BEGIN(held, .stream = side, .name = "stuck"), held, side, stream);
    OK(weir_free(weir, held.pointer, stream));
    churn(stream, 100);
    CHECK_EQ(files_in(folder, "*").count, 0);
    struct reader *ring = reader_open(run_out(stream));
    weir_set_tag(0);

    CHECK_EQ(files_in(folder, "*.oom-1.weir").count, 1);
    only_like(ring, LIKE(EVENT_FACT, .id = FACT_RING, .value = 1));
    CHECK_TEXT(name_in(ring, 0, only_like(ring, LIKE(EVENT_ALLOCATE, .id = ADDRESS(kept)))->tag), "kept");
    CHECK_ORDER(ring, LIKE(EVENT_DEVICE), LIKE(EVENT_OPTIONS), LIKE(EVENT_WORK, .extra = 91 * MS),
                LIKE(EVENT_WORK_BUFFER, .value = ADDRESS(held)), LIKE(EVENT_WORK_ENQUEUED),
                LIKE(EVENT_FREE, .id = ADDRESS(held), .flags = BLOCK_HELD | EVENT_EARLIER));
    CHECK_EQ(count_like(ring, LIKE(EVENT_ALLOCATE, .size = KIB)), 10);
    const struct event *failure = ring->events[ring->count - 2];
    CHECK(failure == only_like(ring, LIKE(EVENT_OUT_OF_MEMORY, .size = 100 * GIB, .time = 9 * MS)));
    CHECK_TEXT(name_in(ring, 0, failure->tag), "greedy");
    CHECK_MENTIONS(failure->text, "out of memory on device 0");
    CHECK(ring->devices[0].ended);
    reader_close(ring);
}

SIM_BEHAVIOUR(ring, only_the_latest_four_files_are_kept)
{
    start(with_folder("record", "record_ring:1"));
    for (int i = 0; i < 9; i++)
        run_out(NULL);
    CHECK_EQ(files_in(folder, "*.oom-*").count, 4);
    CHECK_EQ(files_in(folder, "*.oom-[6-9].weir").count, 4);
    CHECK_EQ(COUNT(EVENT_OUT_OF_MEMORY), 9);
}

SIM_BEHAVIOUR(ring, every_kind_of_pool_writes_one)
{
    void *pointer;
    start(with_folder("record", NULL));
    weir_stream stream = retained_stream();
    leave_room(8 * MIB);
    REFUSED(weir_comm_alloc(default_pool(), BIG, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "oom-1");
    REFUSED(weir_private_alloc(private_pool(0), BIG, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "oom-2");
    REFUSED(weir_comm_reserve(default_pool(), GIB, NULL), WEIR_ERROR_OUT_OF_MEMORY, "oom-3");
    CHECK_ORDER(recorded(), LIKE(EVENT_OUT_OF_MEMORY, .pool = 1, .size = BIG, .stream = 1),
                LIKE(EVENT_OUT_OF_MEMORY, .pool = 2), LIKE(EVENT_OUT_OF_MEMORY, .pool = 1, .size = GIB));
    CHECK_EQ(COUNT(EVENT_RESERVE), 0);
}

SIM_BEHAVIOUR(ring, a_size_of_zero_leaves_the_failure_to_the_recording)
{
    start(with_folder("record", "record_ring:0"));
    CHECK(!run_out(NULL));
    struct files files = files_in(folder, "*");
    CHECK_EQ(files.count, 1);
    struct reader *unflushed = reader_open(files.paths[0]);
    only_like(unflushed, LIKE(EVENT_OUT_OF_MEMORY));
    reader_close(unflushed);
}

SIM_BEHAVIOUR(ring, it_outlasts_a_recording_only_with_a_folder_of_its_own)
{
    char own[64];
    start(with_folder("record_oom", NULL));
    snprintf(own, sizeof own, "%s", folder);
    struct block block = take(MIB, new_stream());
    start_recording_now();
    OK(weir_record_stop(weir));
    struct reader *ring = reader_open(run_out(NULL));
    only_like(ring, LIKE(EVENT_ALLOCATE, .id = ADDRESS(block)));
    reader_close(ring);
    CHECK_EQ(files_in(own, "*").count, 1);
    CHECK_EQ(COUNT(EVENT_OUT_OF_MEMORY), 0);
    finish();

    start(NULL);
    start_recording_now();
    CHECK_MENTIONS(run_out(NULL), folder);
    OK(weir_record_stop(weir));
    CHECK(!run_out(NULL));
}

static void count_warning(void *context, weir_log_level level, const char *message)
{
    *(int *)context += level == WEIR_LOG_WARNING && strstr(message, "before an out of memory");
}

SIM_BEHAVIOUR(ring, a_folder_that_has_gone_costs_one_warning_and_keeps_the_error)
{
    int warnings = 0;
    start(with_folder("record_oom", NULL));
    take(MIB, new_stream());
    CHECK(rmdir(folder) == 0);
    weir_set_log_handler(count_warning, &warnings);
    CHECK(!run_out(NULL) && !run_out(NULL));
    weir_set_log_handler(NULL, NULL);
    CHECK(warnings == 1);
}
