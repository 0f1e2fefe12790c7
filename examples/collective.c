#include "collective.h"

#include <time.h>
#include <unistd.h>

#define NAP_US 200

#define TRY(call)                                                                                            \
    do {                                                                                                     \
        weir_status tried = (call);                                                                          \
        if (tried != WEIR_OK)                                                                                \
            return tried;                                                                                    \
    } while (0)

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Weir must hear of the abort before anything else names the communicator, whose memory NCCL has freed. */
static weir_status abort_comm(struct collective_group *group)
{
    pthread_mutex_lock(&group->comm_lock);
    group->machine->comm_abort(group->machine, group->comm);
    weir_status status = weir_comm_aborted(group->allocator, group->device, group->comm);
    group->comm = NULL;
    pthread_mutex_unlock(&group->comm_lock);
    return status;
}

/* The failure comes first: the abort ends the kernel, and its fence would then pass as if all were well. The
 * dump comes next, while it still shows what was stuck. */
static void give_up(struct collective_group *group, weir_work work, weir_work_failure failure)
{
    weir_work_failed(group->allocator, work, failure);
    weir_work_dump(group->allocator, STDERR_FILENO);
    abort_comm(group);
    group->failure = failure;
}

/* Says whether the oldest request has been dealt with. */
static bool report_oldest(struct collective_group *group)
{
    machine *m = group->machine;
    const struct collective_request *request = &group->ring[group->reported % COLLECTIVE_RING];
    weir_work_failure failure = m->comm_failure(m, group->comm);
    if (!failure && m->event_passed(m, request->done)) {
        weir_work_completed(group->allocator, request->work);
        group->reported++;
        return true;
    }
    if (!failure && seconds() < request->deadline)
        return false;
    give_up(group, request->work, failure ? failure : WEIR_FAILURE_TIMEOUT);
    return true;
}

static void *watch(void *argument)
{
    struct collective_group *group = argument;
    while (!group->closing && !group->failure) {
        if (group->reported == group->issued || !report_oldest(group))
            group->machine->nap(group->machine, NAP_US);
    }
    return NULL;
}

static weir_status drain_to(struct collective_group *group, size_t requests)
{
    while (!group->failure && group->issued - group->reported > requests)
        usleep(NAP_US);
    return group->failure ? WEIR_ERROR_WORK_FAILED : WEIR_OK;
}

weir_status collective_flush(struct collective_group *group)
{
    return drain_to(group, 0);
}

/* A pool of the group's own keeps its placements clear of what other groups of ranks allocate. */
weir_status collective_open(struct collective_group *group)
{
    machine *m = group->machine;
    TRY(weir_comm_pool_create(group->allocator, group->device, WEIR_COMM_REGISTERED, &group->pool));
    TRY(weir_comm_attach(group->pool, group->comm));
    group->stream = m->stream_create(m, group->device, false);
    group->inputs_ready = m->event_create(m, group->device);
    for (size_t i = 0; i < COLLECTIVE_RING; i++)
        group->ring[i].done = m->event_create(m, group->device);
    pthread_mutex_init(&group->comm_lock, NULL);
    return pthread_create(&group->watchdog, NULL, watch, group) == 0 ? WEIR_OK
                                                                     : WEIR_ERROR_OUT_OF_HOST_MEMORY;
}

static void stop_watching(struct collective_group *group)
{
    group->closing = true;
    pthread_join(group->watchdog, NULL);
}

static weir_status release(struct collective_group *group)
{
    pthread_mutex_destroy(&group->comm_lock);
    group->machine->stream_destroy(group->machine, group->stream);
    return weir_comm_pool_destroy(group->pool);
}

/* A detach waits for the work too, but with no timeout. */
weir_status collective_close(struct collective_group *group)
{
    TRY(collective_flush(group));
    stop_watching(group);
    TRY(weir_comm_detach(group->pool, group->comm));
    group->machine->comm_destroy(group->machine, group->comm);
    return release(group);
}

weir_status collective_abandon(struct collective_group *group)
{
    stop_watching(group);
    if (group->comm)
        TRY(abort_comm(group));
    TRY(weir_comm_reset(group->pool));
    return release(group);
}

weir_status collective_buffer(struct collective_group *group, size_t size, weir_stream stream, void **buffer)
{
    return weir_comm_alloc(group->pool, size, stream, buffer);
}

static weir_status enqueue(struct collective_group *group, struct collective_sum sum, weir_stream stream,
                           struct collective_request *request)
{
    machine *m = group->machine;
    void *buffers[] = {sum.from, sum.to};
    weir_work_info info = {
        .struct_size = sizeof info,
        .device = group->device,
        .kind = WEIR_WORK_COLLECTIVE,
        .stream = stream,
        .comm = group->comm,
        .buffers = buffers,
        .buffer_count = sizeof buffers / sizeof *buffers,
        .flags = stream == group->stream ? 0 : WEIR_WORK_ON_CURRENT_STREAM,
        .name = sum.name,
        .bytes = sum.size,
    };
    /* From here on Weir holds the buffers if they are freed. It also registers any new segment. */
    TRY(weir_work_begin(group->allocator, &info, &request->work));
    m->all_reduce(m, group->comm, stream, sum.from, sum.to, sum.size);

    /* This hook is due even if enqueuing failed. In a group it would follow the outermost ncclGroupEnd. */
    weir_status status = weir_work_enqueued(group->allocator, request->work);
    m->event_record(m, request->done, stream);
    request->deadline = seconds() + group->timeout_seconds;
    group->issued++;
    return status;
}

/* A slot is reused only once its request has completed, so a late wait on its event is merely needless. */
static weir_status issue(struct collective_group *group, struct collective_sum sum, weir_stream stream,
                         struct collective_request *request)
{
    TRY(drain_to(group, COLLECTIVE_RING - 1));
    struct collective_request *slot = &group->ring[group->issued % COLLECTIVE_RING];
    pthread_mutex_lock(&group->comm_lock);
    weir_status status = group->comm ? enqueue(group, sum, stream, slot) : WEIR_ERROR_WORK_FAILED;
    pthread_mutex_unlock(&group->comm_lock);
    *request = *slot;
    return status;
}

weir_status collective_all_reduce(struct collective_group *group, struct collective_sum sum,
                                  weir_stream stream)
{
    struct collective_request request;
    return issue(group, sum, stream, &request);
}

weir_status collective_start_all_reduce(struct collective_group *group, struct collective_sum sum,
                                        weir_stream producer, struct collective_request *request)
{
    machine *m = group->machine;
    m->event_record(m, group->inputs_ready, producer);
    m->event_wait(m, group->stream, group->inputs_ready);
    return issue(group, sum, group->stream, request);
}

weir_status collective_wait(struct collective_group *group, struct collective_request request,
                            weir_stream consumer)
{
    group->machine->event_wait(group->machine, consumer, request.done);
    return weir_work_waited(group->allocator, request.work, consumer);
}
