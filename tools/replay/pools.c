#include "tools/replay/pools.h"

#include <stdlib.h>

#include "base/list.h"

struct replayed_segment {
    struct list link;
    uint64_t address, size; /* as recorded */
    uint64_t base;          /* in the replay, or 0 before its first block */
};

struct replayed_pool {
    enum pool_kind kind;
    bool is_default;
    uint32_t flags;
    weir_comm_pool *comm;
    weir_private_pool *private;
    struct list segments; /* of a private pool, oldest first */
};

struct replayed_comm {
    weir_comm handle;
    size_t pools;
};

static struct replayed_segment *segment_of(struct list *link)
{
    return CONTAINER_OF(link, struct replayed_segment, link);
}

static void forget_segments(struct replayed_pool *pool)
{
    LIST_EACH_SAFE (link, &pool->segments)
        free(segment_of(link));
    list_init(&pool->segments);
}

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
        list_init(&pool->segments);
    }
    pool->flags = event->flags & (WEIR_PRIVATE_TRIMMABLE | WEIR_PRIVATE_NO_SPLIT);
    return pool->private ? weir_private_set_flags(pool->private, pool->flags) : WEIR_OK;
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
    WEIR_TRY(weir_private_release(pool->private));
    pool->private = NULL;
    forget_segments(pool);
    return WEIR_OK;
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

static struct replayed_segment *segment_around(const struct replayed_pool *pool, uint64_t address)
{
    LIST_EACH (link, &pool->segments)
        if (address - segment_of(link)->address < segment_of(link)->size)
            return segment_of(link);
    return NULL;
}

static bool restore(const struct replayed_pool *pool, const struct event *event, void **pointer)
{
    const struct replayed_segment *segment = segment_around(pool, event->id);
    if (!segment || !segment->base)
        return false;
    *pointer = (void *)(uintptr_t)(segment->base + (event->id - segment->address));
    uint64_t size = event->value ? event->value : round_up(event->size, WEIR_ALIGNMENT);
    return weir_private_alloc_at(pool->private, *pointer, size, event->size) == WEIR_OK;
}

static weir_status allocate_private(struct replayer *replayer, struct replayed_pool *pool,
                                    const struct event *event, void **pointer)
{
    weir_stream stream = replayer_stream(replayer, event->stream);
    weir_private_info info = {.struct_size = sizeof info, .device = replayer->device, .flags = pool->flags};
    if (!pool->private)
        WEIR_TRY(weir_private_create(replayer->allocator, &info, &pool->private));
    if ((event->flags & BLOCK_RESTORED) && restore(pool, event, pointer))
        return WEIR_OK;
    if ((event->flags & BLOCK_BORROWED) && !(event->flags & EVENT_EARLIER))
        return weir_private_try_alloc(pool->private, event->size, stream, pointer);
    WEIR_TRY(weir_private_alloc(pool->private, event->size, stream, pointer));
    if (!list_empty(&pool->segments) && segment_of(pool->segments.prev)->address == event->id &&
        !segment_of(pool->segments.prev)->base)
        segment_of(pool->segments.prev)->base = (uintptr_t)*pointer;
    return WEIR_OK;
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
        WEIR_TRY(allocate_private(replayer, pool, event, pointer));
    return *pointer ? WEIR_OK
                    : weir_alloc(replayer->allocator, replayer->device, event->size, stream, pointer);
}

weir_status weir_replay_reserve(struct replayer *replayer, const struct event *event)
{
    weir_comm_pool *pool;
    WEIR_TRY(open_comm_pool(replayer, event, &pool));
    return pool ? unless_refused(take_comm_memory(pool, event->size, NULL, NULL)) : WEIR_OK;
}

static weir_status track_segment(struct replayed_pool *pool, const struct event *event)
{
    struct replayed_segment *segment;
    if (event->kind == EVENT_UNMAP) {
        segment = segment_around(pool, event->id);
        if (segment)
            list_remove(&segment->link);
        free(segment);
        return WEIR_OK;
    }
    segment = malloc(sizeof *segment);
    if (!segment)
        return WEIR_FAIL_HOST_MEMORY();
    *segment = (struct replayed_segment){.address = event->id, .size = event->size};
    list_append(&pool->segments, &segment->link);
    return WEIR_OK;
}

weir_status weir_replay_segment(struct replayer *replayer, const struct event *event)
{
    struct replayed_pool *pool = weir_table_get(&replayer->pools, event->pool);
    if (pool->kind == POOL_KIND_PRIVATE)
        return track_segment(pool, event);
    bool earlier = event->kind == EVENT_MAP && (event->flags & EVENT_EARLIER);
    return earlier ? weir_replay_reserve(replayer, event) : WEIR_OK;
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
        if (replayer->pools.slots[i].value)
            forget_segments(replayer->pools.slots[i].value);
        free(replayer->pools.slots[i].value);
    }
    weir_table_destroy(&replayer->pools);
}
