/* Work that fails: which pools stop, and when its buffers come back. */
#include "behaviour.h"

SUITE(failed_work);

static const weir_work_failure failures[] = {WEIR_FAILURE_TIMEOUT, WEIR_FAILURE_NCCL, WEIR_FAILURE_REMOTE,
                                             WEIR_FAILURE_ABORTED};

static bool is_stopped(weir_comm_pool *pool)
{
    weir_stream stream = plain_stream();
    void *pointer = NULL;
    weir_status status = weir_comm_alloc(pool, KIB, stream, &pointer);
    if (status != WEIR_OK)
        REFUSED(status, WEIR_ERROR_WORK_FAILED, "weir_comm_reset");
    OK(weir_free(weir, pointer, stream));
    return status != WEIR_OK;
}

static void fail_at_once(weir_work work, weir_work_failure failure)
{
    OK(weir_work_enqueued(weir, work));
    OK(weir_work_failed(weir, work, failure));
}

BEHAVIOUR(failed_work, every_kind_is_recorded_and_stops_only_the_pool_of_its_buffer)
{
    static const char *const names[] = {"timeout", "nccl", "remote", "aborted"};
    start(NULL);
    weir_stream stream = new_stream();
    weir_comm_pool *own = new_pool(WEIR_COMM_REGISTERED);
    weir_comm_pool *other = new_pool(WEIR_COMM_REGISTERED);
    struct block block = take_from(own, MIB, stream);
    for (size_t i = 0; i < LENGTH(failures); i++) {
        fail_at_once(BEGIN(block, .stream = stream, .name = names[i]), failures[i]);
        CHECK_EQ(record_named(names[i]).state, WEIR_WORK_FAILED);
        CHECK(is_stopped(own) && !is_stopped(other) && !is_stopped(default_pool()));
        check_usable();
        OK(weir_comm_reset(other));
        CHECK(is_stopped(own));
        OK(weir_comm_reset(own));
        CHECK(!is_stopped(own));
    }
    settle();
    OK(weir_work_poll(weir, 0));
    for (size_t i = 0; i < LENGTH(failures); i++) {
        CHECK_EQ(record_named(names[i]).state, WEIR_WORK_FAILED);
        CHECK_EQ(record_named(names[i]).failure, failures[i]);
    }
}

BEHAVIOUR(failed_work, with_no_pool_of_its_own_it_stops_the_default_one)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_comm_pool *other = new_pool(WEIR_COMM_REGISTERED);
    fail_at_once(BEGIN(take(MIB, stream), .stream = stream), WEIR_FAILURE_TIMEOUT);
    CHECK(is_stopped(default_pool()) && !is_stopped(other));
}

BEHAVIOUR(failed_work, it_may_fail_on_the_current_stream_or_before_it_is_enqueued)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_comm_pool *pool = new_pool(WEIR_COMM_REGISTERED);
    struct block block = take_from(pool, MIB, stream);
    fail_at_once(BEGIN(block, .stream = stream, .flags = WEIR_WORK_ON_CURRENT_STREAM, .name = "current"),
                 WEIR_FAILURE_REMOTE);
    CHECK(is_stopped(pool));
    CHECK_EQ(record_named("current").failure, WEIR_FAILURE_REMOTE);
    OK(weir_comm_reset(pool));

    weir_work work = BEGIN(block, .stream = stream, .name = "early");
    OK(weir_work_failed(weir, work, WEIR_FAILURE_NCCL));
    OK(weir_work_enqueued(weir, work));
    CHECK(is_stopped(pool));
    CHECK_EQ(record_named("early").state, WEIR_WORK_FAILED);
    give_back(block, stream);
    OK(weir_comm_reset(pool));
    OK(weir_comm_pool_destroy(pool));
}

LONG_BEHAVIOUR(failed_work, it_stops_every_pool_of_its_communicator_and_of_its_buffers)
{
    start(NULL);
    weir_comm comm = lone_comm();
    weir_stream stream = new_stream();
    weir_comm_pool *attached[] = {new_pool(WEIR_COMM_REGISTERED), new_pool(WEIR_COMM_REGISTERED)};
    weir_comm_pool *lender = new_pool(WEIR_COMM_REGISTERED);
    for (size_t i = 0; i < LENGTH(attached); i++)
        OK(weir_comm_attach(attached[i], comm));
    fail_at_once(BEGIN(take_from(lender, MIB, stream), .stream = stream, .comm = comm), WEIR_FAILURE_REMOTE);
    CHECK(is_stopped(attached[0]) && is_stopped(attached[1]) && is_stopped(lender));
    CHECK(!is_stopped(default_pool()));
    abort_comm(comm);
}

static bool is_held(void)
{
    OK(weir_work_poll(weir, 0));
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    return GAUGE(RESERVED_BYTES) >= BIG;
}

static void by_abort(weir_comm comm)
{
    abort_comm(comm);
}

static void by_detach(weir_comm comm)
{
    OK(weir_comm_detach(default_pool(), comm));
}

static void by_reset(weir_comm comm)
{
    OK(weir_comm_reset(default_pool()));
    CHECK(!is_held());
    by_detach(comm);
}

static void hold_until_peers_are_shut_out(void (*shut_out)(weir_comm))
{
    start(HASTY);
    weir_comm comm = lone_comm();
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    OK(weir_comm_attach(default_pool(), comm));
    struct block block = take(BIG, compute);
    weir_work work = BEGIN(block, .stream = side, .comm = comm);
    machine_gate *gate = enqueue_behind_gate(work, block, side, compute);
    give_back(block, compute);
    OK(weir_work_failed(weir, work, WEIR_FAILURE_TIMEOUT));
    resume(gate);
    settle();
    join(compute, side);
    OK(weir_work_waited(weir, work, compute));
    OK(weir_work_completed(weir, work));
    give_back(take(BIG, compute), compute);
    settle();
    verify(block, side);
    settle();
    CHECK(is_held());
    shut_out(comm);
    CHECK(!is_held());
    finish();
}

LONG_BEHAVIOUR(failed_work, its_buffers_are_held_past_its_fence_until_an_abort_a_detach_or_a_reset)
{
    hold_until_peers_are_shut_out(by_abort);
    hold_until_peers_are_shut_out(by_detach);
    hold_until_peers_are_shut_out(by_reset);
}

/* A real abort waits for the device, so only on the simulator can work outlast it. */
SIM_BEHAVIOUR(failed_work, an_abort_fails_unfinished_work_whose_buffers_still_wait_for_its_fence)
{
    start(HASTY);
    weir_comm comm = lone_comm();
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    OK(weir_comm_attach(default_pool(), comm));
    take_comm(MIB, compute);
    struct block block = take(BIG, compute);
    weir_work work = BEGIN(block, .stream = side, .comm = comm, .name = "cut short");
    machine_gate *gate = enqueue_behind_gate(work, block, side, compute);
    give_back(block, compute);
    abort_comm(comm);
    CHECK_EQ(record_named("cut short").failure, WEIR_FAILURE_ABORTED);
    CHECK(is_stopped(default_pool()));
    OK(weir_comm_reset(default_pool()));
    m->stream_synchronize(m, compute);
    CHECK(is_held());
    resume(gate);
    settle();
    CHECK(!is_held());
    CHECK_EQ(weir_sim_calls(m->sim, "ncclCommDeregister"), 0);
}

LONG_BEHAVIOUR(failed_work, after_an_abort_a_reset_and_a_trim_the_pool_serves_a_new_communicator)
{
    start(NULL);
    weir_comm comm = lone_comm();
    weir_stream stream = new_stream();
    weir_comm_pool *pool = new_pool(WEIR_COMM_REGISTERED);
    OK(weir_comm_attach(pool, comm));
    struct block block = take_from(pool, BIG, stream);
    fail_at_once(BEGIN(block, .stream = stream, .comm = comm), WEIR_FAILURE_NCCL);
    abort_comm(comm);
    REFUSED(weir_comm_detach(pool, comm), WEIR_ERROR_INVALID_STATE, "attach");
    give_back(block, stream);
    REFUSED(weir_comm_trim(pool), WEIR_ERROR_WORK_FAILED, "weir_comm_reset");
    OK(weir_comm_reset(pool));
    OK(weir_comm_trim(pool));
    CHECK_EQ(POOL_GAUGE(pool, RESERVED_BYTES), 0);
    CHECK_EQ(POOL_COUNTER(pool, DEREGISTRATIONS), 0);

    comm = lone_comm();
    OK(weir_comm_attach(pool, comm));
    block = take_from(pool, BIG, stream);
    OK(weir_work_enqueued(weir, BEGIN(block, .stream = stream, .comm = comm)));
    give_back(block, stream);
    OK(weir_comm_detach(pool, comm));
    CHECK_EQ(POOL_COUNTER(pool, DEREGISTRATIONS), 1);
}

/* Each pool stands for a rank, and one of them got further before the failure. */
BEHAVIOUR(failed_work, pools_that_diverged_agree_again_after_their_frees_a_reset_and_a_trim)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_comm_pool *pools[] = {new_pool(WEIR_COMM_REGISTERED), new_pool(WEIR_COMM_REGISTERED)};
    give_back(take_from(pools[0], MIB, stream), stream);
    give_back(take_from(pools[1], MIB, stream), stream);
    give_back(take_from(pools[1], BIG, stream), stream);
    for (size_t i = 0; i < LENGTH(pools); i++) {
        OK(weir_comm_reset(pools[i]));
        OK(weir_comm_trim(pools[i]));
    }
    CHECK_EQ(digest_of(pools[1]), digest_of(pools[0]));
    CHECK_EQ(segment_of(take_from(pools[1], MIB, stream)), segment_of(take_from(pools[0], MIB, stream)));
    CHECK_EQ(digest_of(pools[1]), digest_of(pools[0]));
}
