#include "collective.h"

weir_status collective_open(struct collective_group *group, machine *m, weir_allocator *allocator, int device,
                            weir_comm comm)
{
    weir_comm_pool *pool = NULL;
    weir_status status = weir_comm_pool_default(allocator, device, &pool);
    if (status == WEIR_OK)
        status = weir_comm_attach(pool, comm);
    if (status != WEIR_OK)
        return status;
    *group = (struct collective_group){
        .machine = m, .allocator = allocator, .device = device, .pool = pool, .comm = comm};
    group->stream = m->stream_create(m, device, false);
    group->inputs_ready = m->event_create(m, device);
    for (size_t i = 0; i < COLLECTIVE_HISTORY; i++)
        group->history[i].done = m->event_create(m, device);
    return WEIR_OK;
}

weir_status collective_close(struct collective_group *group)
{
    machine *m = group->machine;
    m->stream_synchronize(m, group->stream);
    m->stream_destroy(m, group->stream);
    return weir_comm_detach(group->pool, group->comm);
}

weir_status collective_buffer(struct collective_group *group, size_t size, weir_stream stream, void **buffer)
{
    return weir_comm_alloc(group->pool, size, stream, buffer);
}

/* A full ring drops its oldest request. Weir needs no completion hook for it, and a late collective_wait on
 * it waits for a later request on the same stream, which is enough. */
static struct collective_request remember(struct collective_group *group, weir_work work)
{
    if (group->issued - group->polled == COLLECTIVE_HISTORY)
        group->polled++;
    struct collective_request *request = &group->history[group->issued++ % COLLECTIVE_HISTORY];
    request->work = work;
    group->machine->event_record(group->machine, request->done, group->stream);
    return *request;
}

weir_status collective_all_reduce(struct collective_group *group, void *from, void *to, size_t size,
                                  weir_stream producer, struct collective_request *request)
{
    /* From here on Weir holds the buffers if they are freed. It also registers any new segment. */
    void *buffers[] = {from, to};
    weir_work_info info = {
        .struct_size = sizeof info,
        .device = group->device,
        .kind = WEIR_WORK_COLLECTIVE,
        .stream = group->stream,
        .comm = group->comm,
        .buffers = buffers,
        .buffer_count = sizeof buffers / sizeof *buffers,
    };
    weir_work work;
    weir_status status = weir_work_begin(group->allocator, &info, &work);
    if (status != WEIR_OK)
        return status;

    machine *m = group->machine;
    m->event_record(m, group->inputs_ready, producer);
    m->event_wait(m, group->stream, group->inputs_ready);
    m->all_reduce(m, group->comm, group->stream, from, to, size);
    *request = remember(group, work);

    /* This hook is due even if enqueuing failed. In a group it would follow the outermost ncclGroupEnd. */
    status = weir_work_enqueued(group->allocator, work);
    if (status == WEIR_OK && m->fault(m))
        status = weir_work_failed(group->allocator, work, WEIR_FAILURE_NCCL);
    return status;
}

weir_status collective_wait(struct collective_group *group, struct collective_request request,
                            weir_stream consumer)
{
    group->machine->event_wait(group->machine, consumer, request.done);
    return weir_work_waited(group->allocator, request.work, consumer);
}

weir_status collective_poll(struct collective_group *group)
{
    for (; group->polled < group->issued; group->polled++) {
        struct collective_request *request = &group->history[group->polled % COLLECTIVE_HISTORY];
        if (!group->machine->event_passed(group->machine, request->done))
            break;
        weir_status status = weir_work_completed(group->allocator, request->work);
        if (status != WEIR_OK)
            return status;
    }
    return WEIR_OK;
}
