/* Work hooks, and their records. */
#include <stdio.h>

#include "fixture.h"

static weir_work begin(weir_work_kind kind, uint32_t flags, weir_comm comm, void *buffer)
{
    weir_work work;
    weir_work_info info = {sizeof info, 0, kind, other, comm, &buffer, 1, flags, "the name", 77};
    OK(weir_work_begin(allocator, &info, &work));
    return work;
}

static void keep_record(void *context, const weir_work_record *record)
{
    *(weir_work_record *)context = *record;
}

static weir_work_record latest(void)
{
    weir_work_record record = {0};
    OK(weir_work_visit(allocator, 0, keep_record, &record));
    SAME_TEXT(record.name, "the name");
    CHECK(record.bytes == 77);
    return record;
}

static void check_dump(void)
{
    char text[4096] = "";
    FILE *file = tmpfile();
    CHECK(file);
    OK(weir_work_dump(allocator, fileno(file)));
    rewind(file);
    CHECK(fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, "the name"));
    fclose(file);
}

static void work_holds_its_buffer(void)
{
    void *block = new_block(MIB);
    weir_work work = begin(WEIR_WORK_COLLECTIVE, WEIR_WORK_TIMED, NULL, block);
    CHECK(latest().state == WEIR_WORK_BEGUN && latest().sequence == 1);
    OK(weir_sim_delay(sim, other, 1000000));
    OK(weir_work_enqueued(allocator, work));
    OK(weir_free(allocator, block, stream));
    CHECK(latest().state == WEIR_WORK_ENQUEUED && current(WEIR_POOL_ALL, WEIR_GAUGE_ACTIVE_BYTES) == MIB);
    check_dump();
    OK(weir_sim_synchronize(sim));
    CHECK(latest().age_ns >= 1000000);
    OK(weir_work_completed(allocator, work));
    OK(weir_work_poll(allocator, 0));
    CHECK(latest().state == WEIR_WORK_COMPLETED && latest().failure == WEIR_FAILURE_NONE);
    CHECK(latest().duration_ns >= 1000000 && current(WEIR_POOL_ALL, WEIR_GAUGE_ACTIVE_BYTES) == 0);
}

static void work_is_untracked_or_captured(void)
{
    void *block = new_block(MIB);
    OK(weir_retain_stream(allocator, 0, other));
    weir_work work = begin(WEIR_WORK_COLLECTIVE, WEIR_WORK_ON_CURRENT_STREAM, NULL, block);
    OK(weir_work_enqueued(allocator, work));
    CHECK(latest().state == WEIR_WORK_UNTRACKED);
    OK(weir_work_waited(allocator, work, other));

    OK(weir_sim_capture_begin(sim, other));
    work = begin(WEIR_WORK_COLLECTIVE, 0, NULL, block);
    OK(weir_work_enqueued(allocator, work));
    OK(weir_sim_capture_end(sim, other));
    CHECK(latest().state == WEIR_WORK_CAPTURED);
    OK(weir_work_retired(allocator, work, other));
}

static void fail_with(weir_work_failure failure)
{
    weir_comm_pool *pool;
    weir_comm comm;
    void *block;
    OK(weir_sim_comm_create(sim, &(int){0}, 1, &comm));
    OK(weir_comm_pool_default(allocator, 0, &pool));
    OK(weir_comm_attach(pool, comm));
    OK(weir_comm_alloc(pool, MIB, stream, &block));
    weir_work work = begin(WEIR_WORK_POINT_TO_POINT, 0, comm, block);
    OK(weir_work_enqueued(allocator, work));
    OK(weir_work_failed(allocator, work, failure));
    CHECK(latest().state == WEIR_WORK_FAILED && latest().failure == failure);
    OK(weir_free(allocator, block, stream));
    GIVES(weir_comm_alloc(pool, MIB, stream, &block), WEIR_ERROR_WORK_FAILED);
    OK(weir_sim_comm_abort(sim, comm));
    OK(weir_comm_aborted(allocator, 0, comm));
    OK(weir_comm_reset(pool));
}

static void failed_work_stops_the_pool(void)
{
    fail_with(WEIR_FAILURE_TIMEOUT);
    fail_with(WEIR_FAILURE_NCCL);
    fail_with(WEIR_FAILURE_REMOTE);
    fail_with(WEIR_FAILURE_ABORTED);
}

void run_work_scenes(void)
{
    run_scene(work_holds_its_buffer);
    run_scene(work_is_untracked_or_captured);
    run_scene(failed_work_stops_the_pool);
}
