#include "tools/bench/layer.h"

void layer_open(struct layer *layer, int device)
{
    int lowest, highest;
    *layer = (struct layer){.device = device};
    WEIR(weir_create(NULL, &layer->allocator));
    DRIVER(CtxGetStreamPriorityRange, &lowest, &highest);
    DRIVER(StreamCreateWithPriority, &layer->compute, CU_STREAM_NON_BLOCKING, lowest);
    DRIVER(StreamCreateWithPriority, &layer->side, CU_STREAM_NON_BLOCKING, highest);
    DRIVER(EventCreate, &layer->event, CU_EVENT_DISABLE_TIMING);
    WEIR(weir_retain_stream(layer->allocator, device, layer->compute));
    WEIR(weir_retain_stream(layer->allocator, device, layer->side));
}

void layer_close(struct layer *layer)
{
    WEIR(weir_check(layer->allocator, layer->device));
    WEIR(weir_release_stream(layer->allocator, layer->device, layer->compute));
    WEIR(weir_release_stream(layer->allocator, layer->device, layer->side));
    WEIR(weir_destroy(layer->allocator));
    DRIVER(EventDestroy, layer->event);
    DRIVER(StreamDestroy, layer->compute);
    DRIVER(StreamDestroy, layer->side);
}

struct collective collective_of(const struct group *group, enum operation operation, size_t count)
{
    static uint32_t made;
    return (struct collective){.pattern = {operation, count, group->rank, group->ranks, ++made},
                               .comm = group->comm};
}

static ncclResult_t send_and_receive(const struct collective *c, CUstream stream)
{
    int rank = c->pattern.rank, ranks = c->pattern.ranks;
    NCCL(nccl.GroupStart());
    NCCL(nccl.Send(c->input, c->pattern.count, ncclFloat, (rank + 1) % ranks, c->comm, stream));
    NCCL(nccl.Recv(c->output, c->pattern.count, ncclFloat, (rank + ranks - 1) % ranks, c->comm, stream));
    return nccl.GroupEnd();
}

ncclResult_t collective_launch(const struct collective *collective, CUstream stream)
{
    const void *input = collective->input;
    void *output = collective->output;
    size_t count = collective->pattern.count;
    switch (collective->pattern.operation) {
    case ALL_REDUCE:
        return nccl.AllReduce(input, output, count, ncclFloat, ncclSum, collective->comm, stream);
    case ALL_GATHER:
        return nccl.AllGather(input, output, count, ncclFloat, collective->comm, stream);
    case REDUCE_SCATTER:
        return nccl.ReduceScatter(input, output, count, ncclFloat, ncclSum, collective->comm, stream);
    default:
        return send_and_receive(collective, stream);
    }
}

weir_work layer_begin(const struct layer *layer, const struct collective *collective, CUstream stream)
{
    enum operation operation = collective->pattern.operation;
    weir_work_info info = {
        .struct_size = sizeof info,
        .device = layer->device,
        .kind = operation == SEND_RECEIVE ? WEIR_WORK_POINT_TO_POINT : WEIR_WORK_COLLECTIVE,
        .stream = stream,
        .comm = collective->comm,
        .buffers = (void *[]){collective->whole ? collective->whole : collective->input, collective->output},
        .buffer_count = collective->whole ? 1 : 2,
        .flags = stream == layer->compute ? WEIR_WORK_ON_CURRENT_STREAM : 0,
        .name = operation_names[operation],
    };
    weir_work work;
    WEIR(weir_work_begin(layer->allocator, &info, &work));
    return work;
}

weir_work layer_enqueue(const struct layer *layer, const struct collective *collective, CUstream stream)
{
    weir_work work = collective->plain ? (weir_work){0} : layer_begin(layer, collective, stream);
    check_nccl(collective_launch(collective, stream), operation_names[collective->pattern.operation]);
    if (!collective->plain)
        WEIR(weir_work_enqueued(layer->allocator, work));
    return work;
}

static void order(const struct layer *layer, CUstream earlier, CUstream later)
{
    DRIVER(EventRecord, layer->event, earlier);
    DRIVER(StreamWaitEvent, later, layer->event, 0);
}

void layer_fork(const struct layer *layer)
{
    order(layer, layer->compute, layer->side);
}

void layer_join(const struct layer *layer, weir_work work)
{
    order(layer, layer->side, layer->compute);
    if (work.id)
        WEIR(weir_work_waited(layer->allocator, work, layer->compute));
}

uint64_t pool_counter(weir_comm_pool *pool, weir_counter counter)
{
    weir_stats *stats;
    WEIR(weir_comm_stats_read(pool, &stats));
    uint64_t value = weir_stats_counter(stats, counter);
    weir_stats_free(stats);
    return value;
}

uint64_t pool_gauge(weir_comm_pool *pool, weir_gauge gauge, weir_reading reading)
{
    weir_stats *stats;
    WEIR(weir_comm_stats_read(pool, &stats));
    uint64_t value = weir_stats_gauge(stats, gauge, WEIR_SIZES_ALL, reading);
    weir_stats_free(stats);
    return value;
}
