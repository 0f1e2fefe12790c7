#include "sim/nccl_calls.h"

#include <stdlib.h>

#include "sim/buffer.h"
#include "sim/capture.h"
#include "sim/collective.h"
#include "sim/graph.h"
#include "sim/registration.h"

struct queued {
    struct list link;
    weir_stream stream; /* NULL once a batch has taken it */
    struct sim_request request;
};

struct group {
    size_t depth;
    struct list comms;
};

/* The arguments of one kernel. */
struct batch {
    weir_comm comm;
    size_t count;
    struct sim_request requests[];
};

bool weir_sim_nccl_in_group(weir_sim *sim)
{
    return weir_table_get(&sim->groups, weir_sim_thread());
}

bool weir_sim_nccl_queued_in(const struct sim_comm *comm, struct sim_span span)
{
    LIST_EACH (link, &comm->queued) {
        const struct sim_request *request = &CONTAINER_OF(link, struct queued, link)->request;
        if (!spans_compare(&request->from, &span) || !spans_compare(&request->to, &span))
            return true;
    }
    return false;
}

void weir_sim_nccl_forget(struct sim_comm *comm)
{
    LIST_EACH_SAFE (link, &comm->queued)
        free(CONTAINER_OF(link, struct queued, link));
    list_init(&comm->queued);
    list_remove(&comm->group_link);
}

static size_t batch_size(size_t count)
{
    return sizeof(struct batch) + count * sizeof(struct sim_request);
}

static weir_status launch_batch(weir_sim *sim, struct sim_stream *stream, const void *arguments)
{
    const struct batch *batch = arguments;
    struct sim_comm *comm = weir_table_get(&sim->comms, (uintptr_t)batch->comm);
    if (!comm)
        return SIM_MISUSE(sim, "a graph is launched after its communicator was destroyed or aborted");
    return weir_sim_collectives_enqueue(sim, comm, stream, batch->requests, batch->count);
}

/* A graph's node, and the registrations that it keeps in use: two a request, each 0 if there is none. */
struct captured {
    struct batch *batch;
    uint64_t registrations[];
};

static weir_status launch_captured(weir_sim *sim, struct sim_stream *stream, const void *arguments)
{
    return launch_batch(sim, stream, ((const struct captured *)arguments)->batch);
}

static void release_captured(weir_sim *sim, const void *arguments)
{
    const struct captured *captured = arguments;
    struct sim_comm *comm = weir_table_get(&sim->comms, (uintptr_t)captured->batch->comm);
    if (comm)
        comm->graph_nodes--;
    for (size_t i = 0; i < 2 * captured->batch->count; i++) {
        struct sim_registration *entry = weir_table_get(&sim->registrations, captured->registrations[i]);
        if (entry)
            entry->graphs--;
    }
    free(captured->batch);
}

static uint64_t pin(weir_sim *sim, const struct sim_comm *comm, struct sim_span span)
{
    struct sim_registration *entry = weir_sim_find_registration(sim, comm, span);
    if (!entry)
        return 0;
    entry->graphs++;
    return entry->handle;
}

/* Takes batch over. */
static weir_status capture(weir_sim *sim, struct sim_comm *comm, struct sim_stream *stream,
                           struct batch *batch)
{
    static const struct sim_node_kind kind = {launch_captured, release_captured};
    size_t size = sizeof(struct captured) + 2 * batch->count * sizeof(uint64_t);
    struct captured *captured = weir_sim_calloc(sim, size);
    if (!captured) {
        free(batch);
        return WEIR_FAIL_HOST_MEMORY();
    }
    captured->batch = batch;
    comm->graph_nodes++;
    for (size_t i = 0; i < batch->count; i++) {
        captured->registrations[2 * i] = pin(sim, comm, batch->requests[i].from);
        captured->registrations[2 * i + 1] = pin(sim, comm, batch->requests[i].to);
    }
    weir_status status = weir_sim_graph_add(sim, stream, &kind, captured, size);
    if (status != WEIR_OK)
        release_captured(sim, captured);
    free(captured);
    return status;
}

/* Takes comm's queued calls for stream. */
static struct batch *take_batch(weir_sim *sim, struct sim_comm *comm, weir_stream stream)
{
    size_t count = 0;
    LIST_EACH (link, &comm->queued)
        count += CONTAINER_OF(link, struct queued, link)->stream == stream;
    struct batch *batch = weir_sim_calloc(sim, batch_size(count));
    if (!batch)
        return NULL;
    batch->comm = (weir_comm)(uintptr_t)comm->handle;
    LIST_EACH (link, &comm->queued) {
        struct queued *queued = CONTAINER_OF(link, struct queued, link);
        if (queued->stream != stream)
            continue;
        batch->requests[batch->count++] = queued->request;
        queued->stream = NULL;
    }
    return batch;
}

static weir_status flush_stream(weir_sim *sim, struct sim_comm *comm, weir_stream handle)
{
    struct sim_stream *stream;
    WEIR_TRY(weir_sim_find_stream_on(sim, comm->device->index, handle, &stream));
    WEIR_TRY(weir_sim_allow_capture(sim, stream, "a collective"));
    struct batch *batch = take_batch(sim, comm, handle);
    if (!batch)
        return WEIR_FAIL_HOST_MEMORY();
    if (stream->origin)
        return capture(sim, comm, stream, batch);
    weir_status status = launch_batch(sim, stream, batch);
    free(batch);
    return status;
}

weir_status weir_sim_nccl_flush(weir_sim *sim, struct sim_comm *comm)
{
    weir_status status = WEIR_OK;
    LIST_EACH (link, &comm->queued) {
        weir_stream stream = CONTAINER_OF(link, struct queued, link)->stream;
        if (stream && status == WEIR_OK)
            status = flush_stream(sim, comm, stream);
    }
    weir_sim_nccl_forget(comm);
    return status;
}

weir_status weir_sim_group_start(weir_sim *sim)
{
    SIM_ENTER(sim);
    struct group *group = weir_table_get(&sim->groups, weir_sim_thread());
    if (!group) {
        group = weir_sim_table_add(sim, &sim->groups, weir_sim_thread(), sizeof *group);
        if (!group)
            return WEIR_FAIL_HOST_MEMORY();
        list_init(&group->comms);
    }
    group->depth++;
    return WEIR_OK;
}

weir_status weir_sim_group_end(weir_sim *sim)
{
    SIM_ENTER(sim);
    struct group *group = weir_table_get(&sim->groups, weir_sim_thread());
    if (!group)
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_INVALID_STATE, "this thread has no open group");
    if (--group->depth)
        return WEIR_OK;
    weir_status status = WEIR_OK;
    LIST_EACH_SAFE (link, &group->comms) {
        list_remove(link);
        weir_keep_failure(&status, weir_sim_comm_work(sim, CONTAINER_OF(link, struct sim_comm, group_link)));
    }
    free(weir_table_remove(&sim->groups, weir_sim_thread()));
    return status;
}

static weir_status enter_queue(weir_sim *sim, struct sim_comm *comm, const struct sim_stream *stream,
                               struct sim_request request)
{
    struct group *group = weir_table_get(&sim->groups, weir_sim_thread());
    bool grouped = !list_empty(&comm->group_link);
    if (grouped && comm->group_thread != weir_sim_thread())
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_INVALID_STATE,
                          "rank %d's communicator is in another thread's open group", comm->rank);
    struct queued *queued = weir_sim_calloc(sim, sizeof *queued);
    if (!queued)
        return WEIR_FAIL_HOST_MEMORY();
    *queued = (struct queued){.stream = (weir_stream)(uintptr_t)stream->handle, .request = request};
    list_append(&comm->queued, &queued->link);
    if (!group)
        return weir_sim_comm_work(sim, comm);
    if (!grouped)
        list_append(&group->comms, &comm->group_link);
    comm->group_thread = weir_sim_thread();
    return WEIR_OK;
}

struct call {
    enum sim_operation operation;
    const void *from, *to;
    size_t size;
    int peer;
};

static weir_status find_sizes(const struct sim_comm *comm, struct call call, size_t *from, size_t *to)
{
    int ranks = comm->team->ranks;
    bool spreads = call.operation == SIM_ALL_GATHER || call.operation == SIM_REDUCE_SCATTER;
    size_t whole = call.size;
    if (call.peer < 0 || call.peer >= ranks)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "there is no rank %d among %d", call.peer, ranks);
    if (spreads && __builtin_mul_overflow(call.size, (size_t)ranks, &whole))
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%zu bytes for each of %d ranks are too many",
                         call.size, ranks);
    *from = call.operation == SIM_RECEIVE ? 0 : call.operation == SIM_ALL_GATHER ? call.size : whole;
    *to = call.operation == SIM_SEND ? 0 : call.operation == SIM_REDUCE_SCATTER ? call.size : whole;
    return WEIR_OK;
}

static weir_status make_call(weir_sim *sim, weir_comm handle, weir_stream stream, struct call call)
{
    SIM_ENTER(sim);
    SIM_REQUIRE(stream);
    struct sim_comm *comm;
    struct sim_stream *on;
    struct sim_buffer from, to;
    size_t from_size, to_size;
    WEIR_TRY(weir_sim_find_comm(sim, handle, &comm));
    WEIR_TRY(weir_sim_comm_health(comm));
    WEIR_TRY(find_sizes(comm, call, &from_size, &to_size));
    WEIR_TRY(weir_sim_find_stream_on(sim, comm->device->index, stream, &on));
    WEIR_TRY(weir_sim_allow_capture(sim, on, "a collective"));
    WEIR_TRY(weir_sim_buffer_check(sim, on, call.from, from_size, &from));
    WEIR_TRY(weir_sim_buffer_check(sim, on, call.to, to_size, &to));
    bool reduces = call.operation == SIM_ALL_REDUCE || call.operation == SIM_REDUCE_SCATTER;
    struct sim_request request = {call.operation, call.peer, from.span, to.span, reduces && comm->averages};
    return enter_queue(sim, comm, on, request);
}

weir_status weir_sim_all_reduce(weir_sim *sim, weir_comm comm, weir_stream stream, const void *from, void *to,
                                size_t size)
{
    return make_call(sim, comm, stream, (struct call){SIM_ALL_REDUCE, from, to, size, 0});
}

weir_status weir_sim_all_gather(weir_sim *sim, weir_comm comm, weir_stream stream, const void *from, void *to,
                                size_t size)
{
    return make_call(sim, comm, stream, (struct call){SIM_ALL_GATHER, from, to, size, 0});
}

weir_status weir_sim_reduce_scatter(weir_sim *sim, weir_comm comm, weir_stream stream, const void *from,
                                    void *to, size_t size)
{
    return make_call(sim, comm, stream, (struct call){SIM_REDUCE_SCATTER, from, to, size, 0});
}

weir_status weir_sim_send(weir_sim *sim, weir_comm comm, weir_stream stream, const void *from, size_t size,
                          int peer)
{
    return make_call(sim, comm, stream, (struct call){SIM_SEND, from, NULL, size, peer});
}

weir_status weir_sim_receive(weir_sim *sim, weir_comm comm, weir_stream stream, void *to, size_t size,
                             int peer)
{
    return make_call(sim, comm, stream, (struct call){SIM_RECEIVE, NULL, to, size, peer});
}
