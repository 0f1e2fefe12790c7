#include "tests/ranks/layer.h"

static weir_stream stream_for(const struct rank *rank, const struct call *call)
{
    return call->flags & WEIR_WORK_ON_CURRENT_STREAM ? rank->compute : rank->network;
}

weir_work_info describe(const struct rank *rank, const struct call *call, void *buffers[2])
{
    buffers[0] = call->from;
    buffers[1] = call->to;
    bool transfer = call->operation == SEND || call->operation == RECEIVE;
    return (weir_work_info){.struct_size = sizeof(weir_work_info),
                            .device = rank->index,
                            .kind = transfer ? WEIR_WORK_POINT_TO_POINT : WEIR_WORK_COLLECTIVE,
                            .stream = stream_for(rank, call),
                            .comm = call->comm ? call->comm : rank->comm,
                            .buffers = buffers,
                            .buffer_count = 2,
                            .flags = call->flags};
}

struct pending begin(const struct rank *rank, struct call call)
{
    void *buffers[2];
    weir_work_info info = describe(rank, &call, buffers);
    struct pending pending = {.stream = info.stream};
    OK(weir_sim_event_create(sim, rank->index, &pending.ended));
    OK(weir_sim_event_record(sim, pending.ended, rank->compute));
    OK(weir_sim_event_wait(sim, info.stream, pending.ended));
    OK(weir_work_begin(rank->allocator, &info, &pending.work));
    return pending;
}

weir_status call_nccl(const struct rank *rank, struct call call)
{
    weir_comm comm = call.comm ? call.comm : rank->comm;
    weir_stream stream = stream_for(rank, &call);
    switch (call.operation) {
    case ALL_GATHER:
        return weir_sim_all_gather(sim, comm, stream, call.from, call.to, call.size);
    case REDUCE_SCATTER:
        return weir_sim_reduce_scatter(sim, comm, stream, call.from, call.to, call.size);
    case SEND:
        return weir_sim_send(sim, comm, stream, call.from, call.size, call.peer);
    case RECEIVE:
        return weir_sim_receive(sim, comm, stream, call.to, call.size, call.peer);
    default:
        return weir_sim_all_reduce(sim, comm, stream, call.from, call.to ? call.to : call.from, call.size);
    }
}

void enqueued(const struct rank *rank, struct pending *pending)
{
    OK(weir_work_enqueued(rank->allocator, pending->work));
    OK(weir_sim_event_record(sim, pending->ended, pending->stream));
}

struct pending launch(const struct rank *rank, struct call call)
{
    struct pending pending = begin(rank, call);
    OK(call_nccl(rank, call));
    enqueued(rank, &pending);
    return pending;
}

void wait_for(const struct rank *rank, struct pending pending)
{
    OK(weir_sim_event_wait(sim, rank->compute, pending.ended));
    OK(weir_work_waited(rank->allocator, pending.work, rank->compute));
}

bool has_ended(struct pending pending)
{
    bool done;
    OK(weir_sim_event_query(sim, pending.ended, &done));
    return done;
}

static void keep_record(void *kept, const weir_work_record *record)
{
    *(weir_work_record *)kept = *record;
}

weir_work_record latest_record(const struct rank *rank)
{
    weir_work_record record = {0};
    OK(weir_work_visit(rank->allocator, rank->index, keep_record, &record));
    CHECK(record.sequence, "rank %d has no record of any work", rank->index);
    return record;
}

void sum_among(int first, int stride, int count, const weir_comm *comms, weir_comm_pool *const *pools,
               size_t size)
{
    for (int i = 0; i < count; i++) {
        const struct rank *rank = &ranks[first + i * stride];
        char *block = take(rank, pools ? pools[rank->index] : rank->pool, size);
        OK(weir_sim_fill(sim, rank->compute, block, size, (uint32_t)i + 1));
        struct call call = {.from = block, .size = size, .comm = comms ? comms[rank->index] : NULL};
        wait_for(rank, launch(rank, call));
        OK(weir_sim_expect(sim, rank->compute, block, size, (uint32_t)(count * (count + 1) / 2)));
        give(rank, block);
    }
}

void sum_everywhere(size_t size)
{
    sum_among(0, 1, rank_count, NULL, NULL, size);
}
