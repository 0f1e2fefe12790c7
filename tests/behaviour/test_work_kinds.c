/* Work on the current stream, groups, sends and receives, and work that nobody waits for. */
#include "behaviour.h"

SUITE(work_kinds);

#define CURRENT WEIR_WORK_ON_CURRENT_STREAM

BEHAVIOUR(work_kinds, current_stream_work_costs_no_event_and_holds_nothing)
{
    start(PATIENT);
    weir_stream stream = new_stream();
    struct block blocks[] = {take(BIG, stream), take_comm(BIG, stream)};
    stall(stream);
    uint64_t records = COUNTER(EVENT_RECORDS);
    uint64_t events = COUNTER(EVENTS_CREATED);
    for (size_t i = 0; i < 100; i++) {
        weir_work work = BEGIN(blocks[i % 2], .stream = stream, .flags = CURRENT);
        verify(blocks[i % 2], stream);
        OK(weir_work_enqueued(weir, work));
    }
    CHECK_EQ(COUNTER(EVENT_RECORDS), records);
    CHECK_EQ(COUNTER(EVENTS_CREATED), events);
    CHECK_EQ(COUNTER(WORK_ITEMS), 100);

    give_back(blocks[0], stream);
    give_back(blocks[1], stream);
    CHECK_EQ(GAUGE(ACTIVE_BLOCKS) + COMM_GAUGE(ACTIVE_BLOCKS), 0);
    take(BIG, stream);
    CHECK_PEAK_FITS(1);
    CHECK(take_comm(BIG, stream).pointer == blocks[1].pointer);
    CHECK_EQ(COUNTER(HOST_WAITS) + COMM_COUNTER(STREAM_WAITS), 0);
}

BEHAVIOUR(work_kinds, a_buffer_of_current_stream_work_changes_stream_only_after_that_work)
{
    start(HASTY);
    weir_stream stream = new_stream();
    weir_stream other = new_stream();
    struct block block = take(BIG, stream);
    enqueue_behind_gate(BEGIN(block, .stream = stream, .flags = CURRENT), block, stream, stream);
    OK(weir_free(weir, block.pointer, stream));
    take(BIG, other);
    m->stream_synchronize(m, other);
    CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
}

/* The free's own fence comes before the work, so it does not cover it. */
BEHAVIOUR(work_kinds, a_compute_buffer_freed_before_current_stream_work_is_enqueued_is_held_and_then_fenced)
{
    start(HASTY);
    weir_stream stream = new_stream();
    weir_stream other = new_stream();
    struct block block = take(BIG, stream);
    weir_work work = BEGIN(block, .stream = stream, .flags = CURRENT);
    give_back(block, stream);
    take(BIG, stream);
    settle();
    machine_gate *gate = enqueue_behind_gate(work, block, stream, stream);
    take(BIG, other);
    m->stream_synchronize(m, other);
    CHECK_GE(GAUGE(RESERVED_BYTES), 3 * BIG);
    resume(gate);
    settle();
    take(BIG, other);
    CHECK_PEAK_FITS(3);
}

BEHAVIOUR(work_kinds, a_comm_buffer_freed_before_current_stream_work_is_enqueued_is_skipped_and_then_awaited)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_stream other = new_stream();
    struct block block = take_comm(BIG, stream);
    weir_work work = BEGIN(block, .stream = stream, .flags = CURRENT);
    give_back(block, stream);
    CHECK(take_comm(BIG, stream).pointer != block.pointer);
    settle();
    stall(stream);
    m->delay(m, stream, A_WHILE / 10);
    verify(block, stream);
    OK(weir_work_enqueued(weir, work));
    CHECK(take_comm(BIG, other).pointer == block.pointer);
    CHECK_GE(COMM_COUNTER(STREAM_WAITS), 1);
}

BEHAVIOUR(work_kinds, without_the_context_fence_current_stream_work_costs_an_event_unless_retained)
{
    start("context_fence:off");
    weir_stream streams[] = {retained_stream(), plain_stream()};
    for (size_t i = 0; i < LENGTH(streams); i++) {
        struct block block = take_comm(MIB, streams[i]);
        uint64_t records = COUNTER(EVENT_RECORDS);
        enqueue_behind_gate(BEGIN(block, .stream = streams[i], .flags = CURRENT), block, streams[i],
                            streams[i]);
        CHECK_EQ(COUNTER(EVENT_RECORDS) - records, i);
    }
}

BEHAVIOUR(work_kinds, each_item_of_a_group_holds_its_buffer_until_its_own_enqueued_hook)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block blocks[3];
    weir_work works[LENGTH(blocks)];
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        blocks[i] = take_comm(BIG, compute);
        works[i] = BEGIN(blocks[i], .stream = side);
        give_back(blocks[i], compute);
    }
    join(side, compute);
    stall(side);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        verify(blocks[i], side);
    for (size_t i = LENGTH(blocks); i-- > 0;) {
        OK(weir_work_enqueued(weir, works[i]));
        CHECK(take_comm(BIG, compute).pointer == blocks[i].pointer);
    }
    CHECK_EQ(COMM_GAUGE(HANDLES), LENGTH(blocks));
}

BEHAVIOUR(work_kinds, a_trim_neither_waits_for_nor_takes_the_buffers_of_an_open_group_or_a_receive)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block grouped = take_comm(BIG, compute);
    struct block received = take_comm(BIG, compute);
    enqueue_behind_gate(BEGIN(received, .kind = WEIR_WORK_POINT_TO_POINT, .stream = side), received, side,
                        compute);
    weir_work group = BEGIN(grouped, .stream = side);
    give_back(grouped, compute);
    give_back(received, compute);
    OK(weir_comm_trim(default_pool()));
    CHECK_EQ(COMM_GAUGE(HANDLES), 2);
    verify(grouped, side);
    OK(weir_work_enqueued(weir, group));
}

/* In a pipeline the peer sends only once this rank's later work has ended, so that must never wait for it. */
BEHAVIOUR(work_kinds, later_work_never_waits_for_a_receive)
{
    start(HASTY);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block blocks[] = {take(BIG, compute), take_comm(BIG, compute)};
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        weir_work work = BEGIN(blocks[i], .kind = WEIR_WORK_POINT_TO_POINT, .stream = side);
        enqueue_behind_gate(work, blocks[i], side, compute);
        give_back(blocks[i], compute);
    }
    give_back(take(BIG, compute), compute);
    give_back(take_comm(BIG, compute), compute);
    m->stream_synchronize(m, compute);
    CHECK_EQ(COMM_COUNTER(STREAM_WAITS), 0);
}

BEHAVIOUR(work_kinds, a_send_on_the_current_stream_needs_no_wait)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block block = take_comm(BIG, stream);
    weir_work work = BEGIN(block, .kind = WEIR_WORK_POINT_TO_POINT, .stream = stream, .flags = CURRENT);
    enqueue_behind_gate(work, block, stream, stream);
    give_back(block, stream);
    CHECK(take_comm(BIG, stream).pointer == block.pointer);
}

BEHAVIOUR(work_kinds, a_send_that_nobody_waits_for_holds_a_comm_buffer_until_a_reset)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block block = take_comm(BIG, compute);
    weir_work work = BEGIN(block, .kind = WEIR_WORK_POINT_TO_POINT, .stream = side);
    resume(enqueue_behind_gate(work, block, side, compute));
    give_back(block, compute);
    settle();
    OK(weir_work_poll(weir, 0));
    OK(weir_comm_reset(new_pool(WEIR_COMM_REGISTERED)));
    CHECK(take_comm(BIG, compute).pointer != block.pointer);
    OK(weir_comm_reset(default_pool()));
    CHECK(take_comm(BIG, compute).pointer == block.pointer);
}

static void poll_for_work_of(weir_work_kind kind)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block block = take(BIG, compute);
    weir_work work = BEGIN(block, .kind = kind, .stream = side, .name = "forgotten");
    machine_gate *gate = enqueue_behind_gate(work, block, side, compute);
    give_back(block, compute);
    OK(weir_work_poll(weir, 0));
    CHECK_EQ(record_named("forgotten").state, WEIR_WORK_ENQUEUED);
    CHECK_EQ(GAUGE(ACTIVE_BLOCKS), 1);
    resume(gate);
    settle();
    OK(weir_work_poll(weir, 0));
    CHECK_EQ(record_named("forgotten").state, WEIR_WORK_COMPLETED);
    CHECK_EQ(GAUGE(ACTIVE_BLOCKS), 0);
    finish();
}

BEHAVIOUR(work_kinds, a_poll_lets_go_of_work_that_nobody_waits_for_once_it_has_ended)
{
    poll_for_work_of(WEIR_WORK_COLLECTIVE);
    poll_for_work_of(WEIR_WORK_POINT_TO_POINT);
}

static void detach_under(weir_comm comm, weir_work_kind kind, uint32_t flags, weir_stream stream)
{
    machine_event *ended = m->event_create(m, 0);
    struct block block = take_comm(MIB, stream);
    OK(weir_comm_attach(default_pool(), comm));
    weir_work work = BEGIN(block, .kind = kind, .stream = stream, .comm = comm, .flags = flags);
    REFUSED(weir_comm_detach(default_pool(), comm), WEIR_ERROR_INVALID_STATE, "enqueued");
    m->delay(m, stream, A_WHILE);
    m->all_reduce(m, comm, stream, block.pointer, block.pointer, block.size);
    m->event_record(m, ended, stream);
    OK(weir_work_enqueued(weir, work));
    OK(weir_comm_detach(default_pool(), comm));
    CHECK(m->event_passed(m, ended));
    CHECK_EQ(COMM_COUNTER(DEREGISTRATIONS), COMM_COUNTER(REGISTRATIONS));
    give_back(block, stream);
}

LONG_BEHAVIOUR(work_kinds, a_detach_refuses_an_open_group_and_waits_for_every_kind_of_work)
{
    static const char *const confs[] = {"context_fence:on", "context_fence:off"};
    for (size_t i = 0; i < LENGTH(confs); i++) {
        start(confs[i]);
        weir_comm comm = lone_comm();
        detach_under(comm, WEIR_WORK_COLLECTIVE, 0, plain_stream());
        detach_under(comm, WEIR_WORK_POINT_TO_POINT, 0, retained_stream());
        detach_under(comm, WEIR_WORK_COLLECTIVE, CURRENT, plain_stream());
        detach_under(comm, WEIR_WORK_COLLECTIVE, CURRENT, retained_stream());
        finish();
    }
}
