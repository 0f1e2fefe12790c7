/* Work captured in a graph, which holds its buffers for every launch until it is retired. */
#include "behaviour.h"

#include <stdlib.h>

SUITE(captured_work);

#define LAUNCHES 3

struct captured {
    weir_work work;
    machine_graph *graph;
};

/* The graph reads the block. The stream has been synchronised, so any stream may launch it. */
static struct captured capture_a_read(struct block block, weir_stream stream, weir_comm comm, uint32_t flags)
{
    m->stream_synchronize(m, stream);
    m->capture_begin(m, stream);
    weir_work work = BEGIN(block, .stream = stream, .comm = comm, .flags = flags, .name = "captured");
    verify(block, stream);
    OK(weir_work_enqueued(weir, work));
    OK(weir_work_waited(weir, work, stream));
    machine_graph *graph = m->capture_keep(m, stream);
    CHECK(graph != NULL);
    return (struct captured){work, graph};
}

static void retire(struct captured captured, weir_stream stream)
{
    m->graph_destroy(m, captured.graph);
    OK(weir_work_retired(weir, captured.work, stream));
}

static void hold_across_launches(struct block (*take_buffer)(size_t, weir_stream), uint32_t flags)
{
    start(HASTY);
    weir_stream stream = new_stream();
    struct block block = take_buffer(BIG, stream);
    struct captured captured = capture_a_read(block, stream, NULL, flags);
    give_back(block, stream);
    for (int i = 0; i < LAUNCHES; i++) {
        give_back(take_buffer(BIG, stream), stream);
        m->graph_launch(m, captured.graph, stream);
        settle();
        OK(weir_work_waited(weir, captured.work, stream));
        OK(weir_work_poll(weir, 0));
        OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
        OK(weir_comm_reset(default_pool()));
        OK(weir_comm_trim(default_pool()));
        CHECK_EQ(GAUGE(ACTIVE_BYTES) + COMM_GAUGE(ACTIVE_BYTES), BIG);
        CHECK_EQ(record_named("captured").state, WEIR_WORK_CAPTURED);
    }
    retire(captured, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    OK(weir_comm_trim(default_pool()));
    CHECK_EQ(GAUGE(RESERVED_BYTES) + COMM_GAUGE(RESERVED_BYTES), 0);
    finish();
}

BEHAVIOUR(captured_work, buffers_of_both_pools_are_held_across_launches_until_it_is_retired)
{
    hold_across_launches(take, 0);
    hold_across_launches(take_comm, 0);
}

BEHAVIOUR(captured_work, they_are_held_even_if_it_is_on_the_current_stream_or_timed)
{
    hold_across_launches(take, WEIR_WORK_ON_CURRENT_STREAM);
    hold_across_launches(take_comm, WEIR_WORK_ON_CURRENT_STREAM | WEIR_WORK_TIMED);
}

BEHAVIOUR(captured_work, one_launch_reported_complete_does_not_release_the_buffers)
{
    start(HASTY);
    weir_stream stream = new_stream();
    struct block block = take(BIG, stream);
    struct captured captured = capture_a_read(block, stream, NULL, 0);
    give_back(block, stream);
    m->graph_launch(m, captured.graph, stream);
    settle();
    OK(weir_work_completed(weir, captured.work));
    OK(weir_work_poll(weir, 0));
    take(BIG, stream);
    m->graph_launch(m, captured.graph, stream);
    settle();
    CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
    retire(captured, stream);
}

/* Nothing promises that a driver destroys a graph without waiting, so a plain kernel stands for its last
 * launch. */
BEHAVIOUR(captured_work, a_compute_buffer_is_held_until_the_fence_of_the_retirement)
{
    start(HASTY);
    weir_stream compute = new_stream();
    weir_stream launcher = new_stream();
    struct block block = take(BIG, compute);
    struct captured captured = capture_a_read(block, compute, NULL, 0);
    give_back(block, compute);
    m->graph_destroy(m, captured.graph);
    machine_gate *gate = stall(launcher);
    verify(block, launcher);
    OK(weir_work_retired(weir, captured.work, launcher));
    take(BIG, compute);
    m->stream_synchronize(m, compute);
    CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
    resume(gate);
    settle();
    take(BIG, compute);
    CHECK_PEAK_FITS(2);
}

BEHAVIOUR(captured_work, a_comm_buffer_is_reused_after_the_launches_that_were_pending_at_the_retirement)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream launcher = new_stream();
    struct block block = take_comm(BIG, compute);
    struct captured captured = capture_a_read(block, compute, NULL, 0);
    give_back(block, compute);
    for (int i = 0; i < LAUNCHES; i++) {
        m->delay(m, launcher, A_WHILE / LAUNCHES);
        m->graph_launch(m, captured.graph, launcher);
    }
    retire(captured, launcher);
    CHECK(take_comm(BIG, compute).pointer == block.pointer);
}

BEHAVIOUR(captured_work, its_hooks_record_no_event_and_leave_a_capture_on_a_new_stream_valid)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream unseen = plain_stream();
    struct block block = take_comm(MIB, compute);
    enqueue_behind_gate(BEGIN(block, .stream = compute), block, compute, compute);
    uint64_t records = COUNTER(EVENT_RECORDS);
    m->capture_begin(m, unseen);
    weir_work work = BEGIN(block, .stream = unseen, .flags = WEIR_WORK_TIMED);
    verify(block, unseen);
    OK(weir_work_enqueued(weir, work));
    OK(weir_work_waited(weir, work, unseen));
    OK(weir_work_poll(weir, 0));
    REFUSED(weir_work_retired(weir, work, unseen), WEIR_ERROR_CAPTURING, "captur");
    CHECK(m->capture_end(m, unseen));
    CHECK_EQ(COUNTER(EVENT_RECORDS), records);
    OK(weir_work_retired(weir, work, unseen));
    give_back(block, compute);
}

static weir_status begin_in_capture(weir_comm comm, struct block block, weir_stream stream)
{
    weir_work_info info = {.struct_size = sizeof info,
                           .stream = stream,
                           .comm = comm,
                           .buffers = &block.pointer,
                           .buffer_count = 1};
    weir_work work;
    m->capture_begin(m, stream);
    weir_status status = weir_work_begin(weir, &info, &work);
    if (status == WEIR_OK)
        OK(weir_work_enqueued(weir, work));
    else
        REFUSED(status, WEIR_ERROR_CAPTURING, "NCCL_GRAPH_REGISTER=0");
    CHECK(m->capture_end(m, stream));
    if (status == WEIR_OK)
        OK(weir_work_retired(weir, work, stream));
    return status;
}

static bool may_capture_compute_memory_under(const char *graph_register)
{
    CHECK(!graph_register || setenv("NCCL_GRAPH_REGISTER", graph_register, 1) == 0);
    start(NULL);
    weir_comm comm = lone_comm();
    weir_stream stream = new_stream();
    OK(weir_comm_attach(default_pool(), comm));
    struct block movable = take(MIB, stream);
    OK(begin_in_capture(comm, take_comm(MIB, stream), stream));
    OK(begin_in_capture(NULL, movable, stream));
    bool accepted = begin_in_capture(comm, movable, stream) == WEIR_OK;
    give_back(movable, stream);
    OK(weir_comm_detach(default_pool(), comm));
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES), 0);
    finish();
    return accepted;
}

LONG_BEHAVIOUR(captured_work, nccl_may_capture_compute_memory_only_if_it_will_not_register_it)
{
    CHECK(!may_capture_compute_memory_under(NULL));
    CHECK(!may_capture_compute_memory_under("1"));
    CHECK(may_capture_compute_memory_under("0"));
}

LONG_BEHAVIOUR(captured_work, it_registers_new_segments_and_keeps_its_communicator_attached_until_retired)
{
    start(NULL);
    weir_comm comm = lone_comm();
    weir_stream stream = new_stream();
    OK(weir_comm_attach(default_pool(), comm));
    struct captured captured = capture_a_read(take_comm(MIB, stream), stream, comm, 0);
    CHECK_EQ(COMM_COUNTER(REGISTRATIONS), 1);
    m->graph_launch(m, captured.graph, stream);
    settle();
    REFUSED(weir_comm_detach(default_pool(), comm), WEIR_ERROR_INVALID_STATE, "retired");
    CHECK_EQ(COMM_COUNTER(DEREGISTRATIONS), 0);
    retire(captured, stream);
    OK(weir_comm_detach(default_pool(), comm));
    CHECK_EQ(COMM_COUNTER(DEREGISTRATIONS), 1);
}
