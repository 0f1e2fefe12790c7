#include "tools/replay/pools.h"

#include <stdlib.h>

#include "tools/replay/private.h"

struct replayed_pool {
    enum pool_kind kind;
    bool is_default;
    weir_comm_pool *comm;
    struct replayed_private private;
};

struct replayed_comm {
    weir_comm handle;
    size_t pools;
};

static weir_status add_record(struct table *table, uint64_t number, size_t size, void **record)
{
    WEIR_TRY(weir_table_make_room(table));
    *record = calloc(1, size);
    if (!*record)
        return WEIR_FAIL_HOST_MEMORY();
    weir_table_put(table, number, *record);
    return WEIR_OK;
}

static weir_status define_pool(struct replayer *replayer, const struct event *event)
{
    struct replayed_pool *pool = weir_table_get(&replayer->pools, event->pool);
    if (!pool) {
        void *record;
        WEIR_TRY(add_record(&replayer->pools, event->pool, sizeof *pool, &record));
        pool = record;
        pool->kind = (enum pool_kind)event->value;
        pool->is_default = event->extra == 1;
        list_init(&pool->private.segments);
    }
    return weir_replay_private_flags(&pool->private, event->flags);
}

static bool is_comm_pool(const struct replayed_pool *pool)
{
    return pool && (pool->kind == POOL_KIND_REGISTERED || pool->kind == POOL_KIND_SYMMETRIC);
}

bool weir_replay_is_comm_pool(const struct replayer *replayer, uint32_t number)
{
    return is_comm_pool(weir_table_get(&replayer->pools, number));
}

/* Gives NULL if the event's pool is of another kind. */
static weir_status open_comm_pool(struct replayer *replayer, const struct event *event,
                                  weir_comm_pool **opened)
{
    struct replayed_pool *pool = weir_table_get(&replayer->pools, event->pool);
    *opened = NULL;
    if (!is_comm_pool(pool))
        return WEIR_OK;
    if (!pool->comm && pool->is_default)
        WEIR_TRY(weir_comm_pool_default(replayer->allocator, replayer->device, &pool->comm));
    if (!pool->comm)
        WEIR_TRY(
            weir_comm_pool_create(replayer->allocator, replayer->device, WEIR_COMM_REGISTERED, &pool->comm));
    *opened = pool->comm;
    return WEIR_OK;
}

static weir_status end_pool(struct replayed_pool *pool)
{
    weir_status status = weir_comm_pool_destroy(pool->comm);
    if (status == WEIR_OK)
        pool->comm = NULL;
    WEIR_TRY(unless_refused(status));
    return weir_replay_private_release(&pool->private);
}

static weir_status attach(struct replayer *replayer, weir_comm_pool *pool, uint64_t number)
{
    struct replayed_comm *comm = weir_table_get(&replayer->comms, number);
    if (!comm) {
        void *record;
        WEIR_TRY(add_record(&replayer->comms, number, sizeof *comm, &record));
        comm = record;
        WEIR_TRY(weir_sim_comm_create(replayer->sim, &replayer->device, 1, &comm->handle));
    }
    weir_status status = weir_comm_attach(pool, comm->handle);
    comm->pools += status == WEIR_OK;
    return unless_refused(status);
}

weir_status weir_replay_pool(struct replayer *replayer, const struct event *event)
{
    weir_comm_pool *pool;
    if (!event->pool)
        return WEIR_OK;
    if (event->kind == EVENT_POOL)
        return define_pool(replayer, event);
    if (event->kind == EVENT_POOL_END)
        return end_pool(weir_table_get(&replayer->pools, event->pool));
    WEIR_TRY(open_comm_pool(replayer, event, &pool));
    if (!pool)
        return WEIR_OK;
    return event->kind == EVENT_RESET ? weir_comm_reset(pool) : attach(replayer, pool, event->value);
}

weir_comm weir_replay_comm(const struct replayer *replayer, uint64_t number)
{
    const struct replayed_comm *comm = weir_table_get(&replayer->comms, number);
    return comm && comm->pools ? comm->handle : NULL;
}

static weir_status abort_comm(struct replayer *replayer, const struct replayed_comm *comm)
{
    WEIR_TRY(weir_sim_comm_abort(replayer->sim, comm->handle));
    return comm->pools ? weir_comm_aborted(replayer->allocator, replayer->device, comm->handle) : WEIR_OK;
}

weir_status weir_replay_detach(struct replayer *replayer, const struct event *event)
{
    struct replayed_comm *comm = weir_table_get(&replayer->comms, event->value);
    weir_comm_pool *pool;
    weir_status status;
    if (!comm)
        return WEIR_OK;
    if (!(event->flags & DETACH_ABORTED)) {
        WEIR_TRY(open_comm_pool(replayer, event, &pool));
        status = weir_comm_detach(pool, comm->handle);
        comm->pools -= status == WEIR_OK;
        if (comm->pools)
            return unless_refused(status);
    }
    status = abort_comm(replayer, comm);
    free(weir_table_remove(&replayer->comms, event->value));
    return status;
}

/* A block or, with pointer NULL, a segment. A failure of work is told by another thread, so it may come ahead
 * of a call that it did not stop. */
static weir_status take_comm_memory(weir_comm_pool *pool, size_t size, weir_stream stream, void **pointer)
{
    for (bool reset = false;; reset = true) {
        weir_status status =
            pointer ? weir_comm_alloc(pool, size, stream, pointer) : weir_comm_reserve(pool, size, NULL);
        if (status != WEIR_ERROR_WORK_FAILED || reset)
            return status;
        WEIR_TRY(weir_comm_reset(pool));
    }
}

weir_status weir_replay_pool_alloc(struct replayer *replayer, const struct event *event, void **pointer)
{
    struct replayed_pool *pool = weir_table_get(&replayer->pools, event->pool);
    weir_stream stream = replayer_stream(replayer, event->stream);
    weir_comm_pool *comm_pool;
    *pointer = NULL;
    WEIR_TRY(open_comm_pool(replayer, event, &comm_pool));
    if (comm_pool)
        return take_comm_memory(comm_pool, event->size, stream, pointer);
    if (pool->kind == POOL_KIND_PRIVATE)
        WEIR_TRY(weir_replay_private_alloc(replayer, &pool->private, event, pointer));
    return *pointer ? WEIR_OK
                    : weir_alloc(replayer->allocator, replayer->device, event->size, stream, pointer);
}

weir_status weir_replay_reserve(struct replayer *replayer, const struct event *event)
{
    weir_comm_pool *pool;
    WEIR_TRY(open_comm_pool(replayer, event, &pool));
    return pool ? unless_refused(take_comm_memory(pool, event->size, NULL, NULL)) : WEIR_OK;
}

weir_status weir_replay_segment(struct replayer *replayer, const struct event *event)
{
    struct replayed_pool *pool = weir_table_get(&replayer->pools, event->pool);
    if (pool->kind == POOL_KIND_PRIVATE)
        return weir_replay_private_segment(replayer, &pool->private, event);
    bool earlier = event->kind == EVENT_MAP && (event->flags & EVENT_EARLIER);
    return earlier ? weir_replay_reserve(replayer, event) : WEIR_OK;
}

weir_status weir_replay_fill_pools(struct replayer *replayer)
{
    for (uint64_t number = 1; number <= replayer->pools.count; number++) {
        struct replayed_pool *pool = weir_table_get(&replayer->pools, number);
        WEIR_TRY(weir_replay_private_fill(replayer, &pool->private));
    }
    return WEIR_OK;
}

static weir_status trim_comm_pool(struct replayer *replayer, const struct event *event)
{
    weir_comm_pool *pool;
    WEIR_TRY(open_comm_pool(replayer, event, &pool));
    weir_status status =
        event->value == TRIM_COMM ? weir_comm_trim(pool) : weir_comm_release(pool, event->extra);
    /* It was told before it could fail. */
    return status == WEIR_ERROR_WORK_FAILED || status == WEIR_ERROR_CAPTURING ? WEIR_OK
                                                                              : unless_refused(status);
}

weir_status weir_replay_trim(struct replayer *replayer, const struct event *event)
{
    switch (event->value) {
    case TRIM_IDLE:
        return weir_trim(replayer->allocator, replayer->device, WEIR_TRIM_IDLE);
    case TRIM_WAIT:
        return weir_trim(replayer->allocator, replayer->device, WEIR_TRIM_WAIT);
    case TRIM_UNJOINED:
        return weir_reclaim_unjoined(replayer->allocator, replayer->device);
    case TRIM_PRIVATE:
        return weir_private_trim(replayer->allocator, replayer->device);
    case TRIM_COMM:
    case TRIM_SEGMENT:
        return trim_comm_pool(replayer, event);
    default:
        return WEIR_OK;
    }
}

void weir_replay_abort_comms(struct replayer *replayer)
{
    for (size_t i = 0; i < replayer->comms.capacity; i++) {
        if (replayer->comms.slots[i].value)
            (void)abort_comm(replayer, replayer->comms.slots[i].value);
        free(replayer->comms.slots[i].value);
    }
    weir_table_destroy(&replayer->comms);
}

void weir_replay_forget_pools(struct replayer *replayer)
{
    for (size_t i = 0; i < replayer->pools.capacity; i++) {
        struct replayed_pool *pool = replayer->pools.slots[i].value;
        if (pool)
            weir_replay_private_forget(&pool->private);
        free(pool);
    }
    weir_table_destroy(&replayer->pools);
}
