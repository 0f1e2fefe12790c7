/* The communication pool on one rank: placement, reuse, registration, failure and the switch. */
#include "behaviour.h"

#include <stdlib.h>

SUITE(comm_pool);

#define BUCKET (32 * MIB)

static uint64_t registered(void)
{
    return COMM_COUNTER(REGISTRATIONS) - COMM_COUNTER(DEREGISTRATIONS);
}

BEHAVIOUR(comm_pool, segments_are_close_to_need_numbered_in_order_and_apart_from_the_compute_pool)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block first = take_comm(BIG + KIB, stream);
    struct block second = take_comm(BIG, stream);
    CHECK_EQ(segment_of(second), segment_of(first) + 1);
    CHECK_EQ(COMM_GAUGE(HANDLES), 2);
    CHECK_EQ(COMM_GAUGE(LIVE_BYTES), 2 * BIG + KIB);
    CHECK_LE(COMM_GAUGE(RESERVED_BYTES), 2 * BIG + BIG / 8);
    CHECK_EQ(GAUGE(RESERVED_BYTES), 0);
    give_back(first, stream);
    give_back(second, stream);
}

BEHAVIOUR(comm_pool, small_buffers_share_a_segment_and_keep_their_own_bytes)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block blocks[100];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = take_comm(1 + 97 * i, stream);
    CHECK_EQ(COMM_GAUGE(HANDLES), 1);
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        CHECK_EQ((uintptr_t)blocks[i].pointer % WEIR_ALIGNMENT, 0);
        give_back(blocks[i], stream);
    }
}

BEHAVIOUR(comm_pool, among_equal_fits_the_oldest_is_reused_even_when_a_newer_one_is_idle)
{
    static const size_t order[] = {2, 0, 3, 1};
    start(NULL);
    weir_stream stream = new_stream();
    weir_stream slow = new_stream();
    struct block blocks[LENGTH(order)];
    for (size_t i = 0; i < LENGTH(order); i++)
        blocks[i] = take_comm(BIG, stream);
    settle();
    stall(slow);
    for (size_t i = 0; i < LENGTH(order); i++)
        give_back(blocks[order[i]], i == 0 ? slow : stream);
    m->stream_synchronize(m, stream);
    for (size_t i = 0; i < LENGTH(order); i++)
        CHECK(take_comm(BIG, stream).pointer == blocks[order[i]].pointer);
}

BEHAVIOUR(comm_pool, the_tightest_fit_is_reused_before_an_older_one)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block blocks[] = {take_comm(4 * BUCKET, stream), take_comm(BUCKET, stream),
                             take_comm(2 * BUCKET, stream)};
    for (size_t i = 0; i < LENGTH(blocks); i++)
        give_back(blocks[i], stream);
    CHECK(take_comm(BUCKET + MIB, stream).pointer == blocks[2].pointer);
    CHECK(take_comm(BUCKET, stream).pointer == blocks[1].pointer);
    CHECK(take_comm(4 * BUCKET, stream).pointer == blocks[0].pointer);
}

BEHAVIOUR(comm_pool, a_pending_block_is_reused_by_making_the_stream_wait_not_the_host)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block block = take_comm(BUCKET, compute);
    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, side, NULL, block);
    join(side, compute);
    stall(side);
    m->delay(m, side, A_WHILE / 10);
    verify(block, side);
    OK(weir_work_enqueued(weir, work));
    give_back(block, compute);
    CHECK(take_comm(BUCKET, compute).pointer == block.pointer);
    CHECK_GE(COMM_COUNTER(STREAM_WAITS), 1);
    CHECK_EQ(COMM_COUNTER(HOST_WAITS), 0);
}

BEHAVIOUR(comm_pool, a_recorded_stream_is_waited_for_too)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block block = take_comm(BUCKET, compute);
    join(side, compute);
    stall(side);
    m->delay(m, side, A_WHILE / 10);
    verify(block, side);
    OK(weir_record_stream(weir, block.pointer, side));
    give_back(block, compute);
    CHECK(take_comm(BUCKET, compute).pointer == block.pointer);
}

BEHAVIOUR(comm_pool, blocks_of_an_open_group_are_skipped_until_it_is_enqueued)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block block = take_comm(BIG, compute);
    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, side, NULL, block);
    give_back(block, compute);
    settle();
    CHECK(take_comm(BIG, compute).pointer != block.pointer);
    verify(block, side);
    OK(weir_work_enqueued(weir, work));
    CHECK(take_comm(BIG, compute).pointer == block.pointer);
}

BEHAVIOUR(comm_pool, blocks_of_a_send_or_receive_are_skipped_until_waited_for_even_once_complete)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    give_back(take_comm(BIG, compute), compute);
    struct block block = take_comm(BIG, compute);
    weir_work work = begin_work(WEIR_WORK_POINT_TO_POINT, side, NULL, block);
    join(side, compute);
    machine_gate *peer = stall(side);
    verify(block, side);
    OK(weir_work_enqueued(weir, work));
    give_back(block, compute);
    CHECK(take_comm(BIG, compute).pointer != block.pointer);
    m->stream_synchronize(m, compute);

    resume(peer);
    settle();
    OK(weir_work_completed(weir, work));
    check_usable();
    CHECK(take_comm(BIG, compute).pointer != block.pointer);
    join(compute, side);
    OK(weir_work_waited(weir, work, compute));
    CHECK(take_comm(BIG, compute).pointer == block.pointer);
}

BEHAVIOUR(comm_pool, failed_work_stops_the_pool_until_it_is_reset)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block block = take_comm(BUCKET, compute);
    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, side, NULL, block);
    join(side, compute);
    stall(side);
    verify(block, side);
    OK(weir_work_enqueued(weir, work));
    OK(weir_work_failed(weir, work, WEIR_FAILURE_TIMEOUT));
    void *pointer = NULL;
    REFUSED(weir_comm_alloc(default_pool(), BUCKET, compute, &pointer), WEIR_ERROR_WORK_FAILED,
            "weir_comm_reset");
    give_back(block, compute);
    give_back(take(BUCKET, compute), compute);
    REFUSED(weir_comm_alloc(default_pool(), KIB, compute, &pointer), WEIR_ERROR_WORK_FAILED,
            "weir_comm_reset");
    OK(weir_comm_reset(default_pool()));
    give_back(take_comm(BUCKET, compute), compute);
}

BEHAVIOUR(comm_pool, its_trim_waits_for_free_segments_and_keeps_those_in_use)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block kept = take_comm(BIG, stream);
    struct block freed = take_comm(BIG, stream);
    m->delay(m, stream, A_WHILE);
    give_back(freed, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    CHECK_EQ(COMM_GAUGE(HANDLES), 2);
    OK(weir_comm_trim(default_pool()));
    CHECK_EQ(COMM_GAUGE(HANDLES), 1);
    CHECK_GE(segment_of(take_comm(BIG, stream)), segment_of(kept) + 1);
    give_back(kept, stream);
}

BEHAVIOUR(comm_pool, the_digest_follows_every_allocation_and_its_size)
{
    start(NULL);
    weir_stream stream = new_stream();
    uint64_t empty = digest_of(default_pool());
    give_back(take_comm(MIB, stream), stream);
    uint64_t once = digest_of(default_pool());
    check_usable();
    CHECK(once != empty && digest_of(default_pool()) == once);
    give_back(take_comm(MIB, stream), stream);
    CHECK(digest_of(default_pool()) != once && digest_of(default_pool()) != empty);
    finish();

    start(NULL);
    take_comm(MIB + 4 * KIB, new_stream());
    CHECK(digest_of(default_pool()) != once);
}

static void all_reduce_alone(weir_comm comm, struct block from, weir_stream stream)
{
    struct block to = take_comm(from.size, stream);
    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, stream, comm, to);
    m->all_reduce(m, comm, stream, from.pointer, to.pointer, from.size);
    OK(weir_work_enqueued(weir, work));
    to.value = from.value;
    give_back(to, stream);
}

LONG_BEHAVIOUR(comm_pool, every_segment_is_registered_once_with_every_communicator_early_or_late)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_comm early = lone_comm();
    weir_comm late = lone_comm();
    struct block input = take_comm(BUCKET, stream);
    OK(weir_comm_attach(default_pool(), early));
    CHECK_EQ(registered(), 1);
    for (int i = 0; i < 100; i++)
        all_reduce_alone(early, input, stream);
    uint64_t segments = COMM_GAUGE(HANDLES);
    CHECK_EQ(COMM_COUNTER(REGISTRATIONS), segments);
    OK(weir_comm_attach(default_pool(), late));
    CHECK_EQ(COMM_COUNTER(REGISTRATIONS), 2 * segments);

    settle();
    OK(weir_comm_detach(default_pool(), early));
    CHECK_EQ(registered(), segments);
    give_back(take_comm(BIG, stream), stream);
    all_reduce_alone(late, input, stream);
    CHECK_EQ(registered(), segments + 1);
    OK(weir_comm_trim(default_pool()));
    CHECK_EQ(COMM_GAUGE(HANDLES), 1);
    CHECK_EQ(registered(), 1);
    OK(weir_comm_detach(default_pool(), late));
    CHECK_EQ(registered(), 0);
}

SIM_BEHAVIOUR(comm_pool, registration_happens_only_in_the_calls_made_on_the_thread_of_that_communicator)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_comm comms[] = {lone_comm(), lone_comm()};
    for (size_t i = 0; i < LENGTH(comms); i++)
        OK(weir_comm_attach(default_pool(), comms[i]));
    struct block block = take_comm(BUCKET, stream);
    give_back(take_comm(BIG, stream), stream);
    take(BIG, stream);
    for (size_t i = 0; i < LENGTH(comms); i++) {
        CHECK_EQ(weir_sim_calls(m->sim, "ncclCommRegister"), 2 * i);
        OK(weir_work_enqueued(weir, begin_work(WEIR_WORK_COLLECTIVE, stream, comms[i], block)));
    }
    settle();
    for (size_t i = 0; i < LENGTH(comms); i++)
        OK(weir_comm_detach(default_pool(), comms[i]));
    CHECK_EQ(weir_sim_calls(m->sim, "ncclCommRegister"), 4);
    CHECK_EQ(weir_sim_calls(m->sim, "ncclCommDeregister"), 4);
}

static bool pool_is_on_with(const char *variable, const char *conf)
{
    CHECK(setenv("DDP_DISABLE_COMM_MEM", variable, 1) == 0);
    start(conf);
    weir_stream stream = new_stream();
    struct block block = take_comm(BUCKET, stream);
    bool on = COMM_GAUGE(LIVE_BYTES) == BUCKET;
    CHECK_EQ(GAUGE(LIVE_BYTES), on ? 0 : BUCKET);
    give_back(block, stream);
    finish();
    return on;
}

BEHAVIOUR(comm_pool, ddp_disable_comm_mem_sends_requests_to_the_compute_pool)
{
    CHECK(!pool_is_on_with("1", NULL));
    CHECK(pool_is_on_with("0", NULL));
    CHECK(pool_is_on_with("1", "comm_pool:on"));
    CHECK(!pool_is_on_with("0", "comm_pool:off"));
}

SIM_BEHAVIOUR(comm_pool, with_the_pool_off_the_same_calls_work_and_nothing_is_registered)
{
    start("comm_pool:off");
    weir_stream stream = new_stream();
    weir_comm comm = lone_comm();
    OK(weir_comm_attach(default_pool(), comm));
    all_reduce_alone(comm, take_comm(BUCKET, stream), stream);
    OK(weir_comm_trim(default_pool()));
    OK(weir_comm_reset(default_pool()));
    settle();
    OK(weir_comm_detach(default_pool(), comm));
    CHECK_EQ(weir_sim_calls(m->sim, "ncclMemAlloc"), 0);
    CHECK_EQ(weir_sim_calls(m->sim, "ncclCommRegister"), 0);
}
