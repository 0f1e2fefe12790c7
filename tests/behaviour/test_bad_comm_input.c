/* Bad input to the calls on pools, captured work, failures and records. Nothing changes. */
#include "behaviour.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

SUITE(bad_comm_input);

static bool fail_to_gather(void *context, const void *mine, void *all, size_t size)
{
    (void)context, (void)mine, (void)all, (void)size;
    return false;
}

static void refuse_to_be_called(void *context, const weir_work_record *record)
{
    (void)context;
    CHECK(record == NULL);
}

BEHAVIOUR(bad_comm_input, a_null_allocator_or_pool_is_refused)
{
    weir_comm_pool *pool = NULL;
    weir_stats *stats = NULL;
    BAD_ARGUMENT(weir_comm_pool_default(NULL, 0, &pool), "allocator");
    BAD_ARGUMENT(weir_comm_pool_create(NULL, 0, WEIR_COMM_REGISTERED, &pool), "allocator");
    BAD_ARGUMENT(weir_comm_aborted(NULL, 0, (weir_comm)&pool), "allocator");
    BAD_ARGUMENT(weir_work_retired(NULL, (weir_work){1}, NULL), "allocator");
    BAD_ARGUMENT(weir_work_poll(NULL, 0), "allocator");
    BAD_ARGUMENT(weir_work_visit(NULL, 0, refuse_to_be_called, NULL), "allocator");
    BAD_ARGUMENT(weir_work_dump(NULL, STDERR_FILENO), "allocator");
    BAD_ARGUMENT(weir_comm_reserve(NULL, MIB, NULL), "pool");
    BAD_ARGUMENT(weir_comm_release(NULL, 0), "pool");
    BAD_ARGUMENT(weir_comm_consolidate(NULL), "pool");
    BAD_ARGUMENT(weir_comm_verify(NULL, 2, fail_to_gather, NULL), "pool");
    BAD_ARGUMENT(weir_comm_stats_read(NULL, &stats), "pool");
}

BEHAVIOUR(bad_comm_input, any_other_null_argument_is_refused_by_its_name)
{
    start(NULL);
    BAD_ARGUMENT(weir_comm_pool_default(weir, 0, NULL), "pool");
    BAD_ARGUMENT(weir_comm_pool_create(weir, 0, WEIR_COMM_REGISTERED, NULL), "pool");
    BAD_ARGUMENT(weir_comm_aborted(weir, 0, NULL), "comm");
    BAD_ARGUMENT(weir_comm_verify(default_pool(), 2, NULL, NULL), "all_gather");
    BAD_ARGUMENT(weir_comm_stats_read(default_pool(), NULL), "stats");
    BAD_ARGUMENT(weir_work_visit(weir, 0, NULL, NULL), "visitor");
    check_usable();
}

BEHAVIOUR(bad_comm_input, unknown_kinds_flags_and_failures_are_refused)
{
    start(NULL);
    weir_comm_pool *pool = NULL;
    weir_work work;
    weir_work_info info = {.struct_size = sizeof info, .flags = 1U << 31};
    BAD_ARGUMENT(weir_comm_pool_create(weir, 0, (weir_comm_kind)7, &pool), "kind");
    BAD_ARGUMENT(weir_work_begin(weir, &info, &work), "flags");
    work = BEGIN(NO_BLOCK, .name = "sound");
    BAD_ARGUMENT(weir_work_failed(weir, work, WEIR_FAILURE_NONE), "failure");
    BAD_ARGUMENT(weir_work_failed(weir, work, (weir_work_failure)(WEIR_FAILURE_ABORTED + 1)), "failure");
    CHECK_EQ(record_named("sound").sequence, 1);
    CHECK_EQ(record_named("sound").state, WEIR_WORK_BEGUN);
    OK(weir_work_enqueued(weir, work));
    give_back(take_comm(MIB, NULL), NULL);
}

BEHAVIOUR(bad_comm_input, an_impossible_segment_is_refused_and_the_sequence_stays_as_it_was)
{
    static const size_t sizes[] = {SIZE_MAX, SIZE_MAX - MIB, SIZE_MAX / 2 + 1, 1024 * GIB};
    start(NULL);
    weir_comm_pool *pool = default_pool();
    uint64_t digest = digest_of(pool);
    BAD_ARGUMENT(weir_comm_reserve(pool, 0, NULL), "size");
    for (size_t i = 0; i < LENGTH(sizes); i++)
        REFUSED(weir_comm_reserve(pool, sizes[i], NULL), WEIR_ERROR_OUT_OF_MEMORY, "out of memory");
    BAD_ARGUMENT(weir_comm_release(pool, UINT64_MAX), "segment");
    CHECK_EQ(digest_of(pool), digest);
    CHECK_EQ(segment_of(take_comm(MIB, NULL)),
             segment_of(take_from(new_pool(WEIR_COMM_REGISTERED), MIB, NULL)));
}

BEHAVIOUR(bad_comm_input, the_default_pool_is_not_destroyed)
{
    start(NULL);
    BAD_ARGUMENT(weir_comm_pool_destroy(default_pool()), "default");
    give_back(take_comm(MIB, NULL), NULL);
}

BEHAVIOUR(bad_comm_input, a_verification_needs_ranks_and_an_exchange_that_works)
{
    start(NULL);
    BAD_ARGUMENT(weir_comm_verify(default_pool(), 0, fail_to_gather, NULL), "ranks");
    BAD_ARGUMENT(weir_comm_verify(default_pool(), INT_MIN, fail_to_gather, NULL), "ranks");
    weir_status status = weir_comm_verify(default_pool(), 2, fail_to_gather, NULL);
    CHECK(status != WEIR_OK && status != WEIR_ERROR_RANKS_DIFFER);
    CHECK_MENTIONS(weir_last_error(), "gather");
    give_back(take_comm(MIB, NULL), NULL);
}

BEHAVIOUR(bad_comm_input, only_captured_work_is_retired)
{
    start(NULL);
    weir_stream stream = new_stream();
    BAD_ARGUMENT(weir_work_retired(weir, (weir_work){0}, stream), "work");
    BAD_ARGUMENT(weir_work_retired(weir, (weir_work){UINT64_MAX}, stream), "work");
    weir_work work = BEGIN(NO_BLOCK, .stream = stream, .name = "plain");
    REFUSED(weir_work_retired(weir, work, stream), WEIR_ERROR_INVALID_STATE, "captur");
    enqueue_behind_gate(work, NO_BLOCK, stream, stream);
    REFUSED(weir_work_retired(weir, work, stream), WEIR_ERROR_INVALID_STATE, "captur");
    CHECK_EQ(record_named("plain").state, WEIR_WORK_ENQUEUED);
}

BEHAVIOUR(bad_comm_input, records_of_a_device_that_does_not_exist_are_refused)
{
    start(NULL);
    int count = 0;
    OK(weir_device_count(weir, &count));
    OK(weir_work_visit(weir, 0, refuse_to_be_called, NULL));
    REFUSED(weir_work_visit(weir, -1, refuse_to_be_called, NULL), WEIR_ERROR_INVALID_DEVICE, "-1");
    REFUSED(weir_work_visit(weir, count, refuse_to_be_called, NULL), WEIR_ERROR_INVALID_DEVICE, "device");
}

BEHAVIOUR(bad_comm_input, a_dump_that_cannot_be_written_says_why)
{
    start(NULL);
    OK(weir_work_enqueued(weir, BEGIN(NO_BLOCK, .name = "kept")));
    int ends[2];
    CHECK(pipe2(ends, O_CLOEXEC) == 0);
    weir_status status = weir_work_dump(weir, ends[0]);
    close(ends[0]);
    close(ends[1]);
    BAD_ARGUMENT(status, strerror(EBADF));
    BAD_ARGUMENT(weir_work_dump(weir, -1), "descriptor");
    record_named("kept");
}

SIM_BEHAVIOUR(bad_comm_input, a_symmetric_pool_takes_one_communicator)
{
    start(NULL);
    weir_comm comms[] = {lone_comm(), lone_comm()};
    weir_comm_pool *pool = new_pool(WEIR_COMM_SYMMETRIC);
    OK(weir_comm_attach(pool, comms[0]));
    REFUSED(weir_comm_attach(pool, comms[1]), WEIR_ERROR_INVALID_STATE, "symmetric");
    OK(weir_comm_detach(pool, comms[0]));
    OK(weir_comm_attach(pool, comms[1]));
    OK(weir_comm_detach(pool, comms[1]));
}

SIM_BEHAVIOUR(bad_comm_input, the_abort_of_a_communicator_that_is_not_attached_is_refused)
{
    start(NULL);
    weir_comm attached = lone_comm();
    OK(weir_comm_attach(default_pool(), attached));
    REFUSED(weir_comm_aborted(weir, 0, lone_comm()), WEIR_ERROR_INVALID_STATE, "attach");
    give_back(take_comm(MIB, NULL), NULL);
    OK(weir_comm_detach(default_pool(), attached));
}
