#include "pools/host/fences.h"

#include "pools/host/cache.h"
#include "pools/stream_lookup.h"

struct host_lane {
    struct list link;
    struct device *device;
    struct stream *stream;   /* NULL for all of them */
    struct list queue;       /* the uses of pending buffers, oldest first */
    size_t uses;             /* those, and the uses of live ones */
    uint64_t waited_through; /* the latest free from before a wait for its whole device */
    uint64_t bytes;          /* of the buffers in the queue */
    bool stalled;
};

struct host_use {
    struct list in_buffer, in_queue;
    struct host_buffer *buffer;
    struct host_lane *lane;
    struct fence fence;
};

static struct host_lane *lane_of(struct list *link)
{
    return CONTAINER_OF(link, struct host_lane, link);
}

static struct host_use *host_use_of(struct list *in_buffer)
{
    return CONTAINER_OF(in_buffer, struct host_use, in_buffer);
}

static struct host_use *queued_use_of(struct list *in_queue)
{
    return CONTAINER_OF(in_queue, struct host_use, in_queue);
}

static weir_status leave(struct device *device, weir_status status)
{
    weir_device_note(device, status);
    device_unlock(device);
    return status;
}

void weir_host_fences_init(struct host_pool *pool)
{
    list_init(&pool->lanes);
    list_init(&pool->pending);
    list_init(&pool->probe.uses);
    list_init(&pool->for_graphs);
    pool->lane_slab = SLAB_OF(struct host_lane);
    pool->use_slab = SLAB_OF(struct host_use);
}

void weir_host_fences_destroy(struct host_pool *pool)
{
    LIST_EACH (link, &pool->lanes) {
        device_lock(lane_of(link)->device);
        stream_unref(lane_of(link)->stream);
        device_unlock(lane_of(link)->device);
    }
    weir_slab_destroy(&pool->lane_slab);
    weir_slab_destroy(&pool->use_slab);
}

static weir_status prepare_uses(struct host_pool *pool, size_t count)
{
    WEIR_TRY(slab_ensure(&pool->lane_slab, count));
    return slab_ensure(&pool->use_slab, count);
}

static struct host_lane *find_lane(struct host_pool *pool, struct device *device, struct stream *stream)
{
    LIST_EACH (link, &pool->lanes)
        if (lane_of(link)->device == device && lane_of(link)->stream == stream)
            return lane_of(link);
    struct host_lane *lane = slab_take(&pool->lane_slab);
    *lane = (struct host_lane){.device = device, .stream = stream_ref(stream)};
    list_init(&lane->queue);
    list_append(&pool->lanes, &lane->link);
    return lane;
}

/* The device is locked, and the use has been prepared. */
static void add_use(struct host_pool *pool, struct host_buffer *buffer, struct device *device,
                    struct stream *stream, struct fence fence)
{
    struct host_use *use = slab_take(&pool->use_slab);
    *use = (struct host_use){.buffer = buffer, .lane = find_lane(pool, device, stream), .fence = fence};
    use->lane->uses++;
    list_init(&use->in_queue);
    list_append(&buffer->uses, &use->in_buffer);
}

static bool is_recorded(const struct host_buffer *buffer, const struct stream *stream)
{
    LIST_EACH (link, &buffer->uses)
        if (host_use_of(link)->lane->stream == stream)
            return true;
    return false;
}

static weir_status record(struct host_pool *pool, struct host_buffer *buffer, struct device *device,
                          weir_stream handle)
{
    struct stream *stream;
    WEIR_TRY(device_usable(device));
    WEIR_TRY(weir_device_stream(device, handle, &stream));
    if (!is_recorded(buffer, stream))
        add_use(pool, buffer, device, stream, (struct fence){0});
    return WEIR_OK;
}

weir_status weir_host_record(struct host_pool *pool, struct host_buffer *buffer, struct device *device,
                             weir_stream handle)
{
    ASSERT_HOST_LOCKED(pool);
    WEIR_TRY(prepare_uses(pool, 1));
    device_lock(device);
    return leave(device, record(pool, buffer, device, handle));
}

static weir_status fence_recorded(struct host_use *use, bool users_unknown)
{
    struct device *device = use->lane->device;
    device_lock(device);
    weir_status status = device_usable(device);
    if (status == WEIR_OK && !users_unknown)
        status = weir_fence_now(&device->streams, use->lane->stream, false, &use->fence);
    return leave(device, status) == WEIR_ERROR_DEVICE_LOST ? WEIR_OK : status;
}

static weir_status fence_last(struct host_pool *pool, struct host_buffer *buffer, struct device *device,
                              weir_stream handle)
{
    struct stream *stream;
    struct fence fence;
    WEIR_TRY(device_usable(device));
    WEIR_TRY(weir_device_working_stream(device, handle, &stream));
    if (is_recorded(buffer, stream))
        return WEIR_OK;
    WEIR_TRY(weir_fence_now(&device->streams, stream, false, &fence));
    add_use(pool, buffer, device, stream, fence);
    return WEIR_OK;
}

/* The event is left to the next poll, so that one covers many frees. */
static void fence_everything(struct host_pool *pool, struct host_buffer *buffer, struct device *device)
{
    device_lock(device);
    uint64_t tick = timeline_fence(&device->streams.clock, &device->streams.everything);
    add_use(pool, buffer, device, NULL, (struct fence){.everywhere = tick});
    device_unlock(device);
}

static weir_status fence_named(struct host_pool *pool, struct host_buffer *buffer,
                               const struct last_use *users)
{
    device_lock(users->device);
    weir_status status = leave(users->device, fence_last(pool, buffer, users->device, users->stream));
    if (status != WEIR_ERROR_DEVICE_LOST)
        return status;
    fence_everything(pool, buffer, users->device);
    return WEIR_OK;
}

static void enqueue(struct host_use *use)
{
    list_append(&use->lane->queue, &use->in_queue);
    use->lane->bytes += use->buffer->size;
}

weir_status weir_host_fence(struct host_pool *pool, struct host_buffer *buffer, const struct last_use *users)
{
    ASSERT_HOST_LOCKED(pool);
    WEIR_TRY(prepare_uses(pool, users->unknown ? (size_t)pool->device_count : 1));
    LIST_EACH (link, &buffer->uses)
        if (host_use_of(link)->lane->stream)
            WEIR_TRY(fence_recorded(host_use_of(link), users->unknown));
    if (users->device)
        WEIR_TRY(fence_named(pool, buffer, users));
    for (int i = 0; users->unknown && i < pool->device_count; i++)
        if (pool->devices[i])
            fence_everything(pool, buffer, pool->devices[i]);
    LIST_EACH (link, &buffer->uses)
        if (list_empty(&host_use_of(link)->in_queue))
            enqueue(host_use_of(link));
    return WEIR_OK;
}

void weir_host_settle(struct host_pool *pool, struct host_buffer *buffer)
{
    bool has_uses = !list_empty(&buffer->uses);
    if (!has_uses && !buffer->graphs_may_use) {
        weir_host_pool_recycle(pool, buffer);
        return;
    }
    list_remove(&buffer->link);
    list_append(has_uses ? &pool->pending : &pool->for_graphs, &buffer->link);
    buffer->state = has_uses ? HOST_PENDING : HOST_FOR_GRAPHS;
    buffer->serial = ++pool->frees;
}

/* A graph's last replay may still be running. */
static weir_status fence_those_of_dead_graphs(struct host_pool *pool)
{
    struct graphs *graphs = pool->driver->graphs;
    uint64_t releases = graphs->releases;
    if (releases == pool->graph_releases)
        return WEIR_OK;
    LIST_EACH_SAFE (link, &pool->for_graphs) {
        struct host_buffer *buffer = host_buffer_of(link);
        if (weir_graphs_may_use(graphs, buffer->lifetime))
            continue;
        WEIR_TRY(weir_host_fence(pool, buffer, &(struct last_use){.unknown = true}));
        buffer->graphs_may_use = false;
        weir_host_settle(pool, buffer);
    }
    pool->graph_releases = releases;
    return WEIR_OK;
}

void weir_host_forget_graphs(struct host_pool *pool)
{
    LIST_EACH (link, &pool->pending)
        host_buffer_of(link)->graphs_may_use = false;
    LIST_EACH_SAFE (link, &pool->for_graphs)
        weir_host_pool_recycle(pool, host_buffer_of(link));
}

static void end_use(struct host_pool *pool, struct host_use *use)
{
    struct host_buffer *buffer = use->buffer;
    use->lane->uses--;
    use->lane->bytes -= buffer->size;
    use->lane->stalled = false;
    list_remove(&use->in_queue);
    list_remove(&use->in_buffer);
    slab_give(&pool->use_slab, use);
    if (!list_empty(&buffer->uses) || buffer == &pool->probe)
        return;
    if (buffer->graphs_may_use)
        pool->graph_releases = UINT64_MAX; /* they may have gone meanwhile */
    weir_host_settle(pool, buffer);
}

static weir_status advance(struct streams *streams, struct stream *stream)
{
    if (!stream) {
        WEIR_TRY(weir_fences_mark(streams, NULL));
        return weir_fences_poll(streams);
    }
    if (timeline_needs_mark(&stream->line))
        WEIR_TRY(weir_fences_mark_streams(streams));
    return weir_timeline_poll(&streams->clock, &stream->line);
}

static weir_status poll_lane(struct host_pool *pool, struct host_lane *lane)
{
    struct streams *streams = &lane->device->streams;
    WEIR_TRY(device_usable(lane->device));
    WEIR_TRY(advance(streams, lane->stream));
    LIST_EACH_SAFE (link, &lane->queue) {
        struct host_use *use = queued_use_of(link);
        if (!fence_passed(streams, lane->stream, use->fence) && use->buffer->serial > lane->waited_through)
            break;
        end_use(pool, use);
    }
    if (!lane->uses) {
        stream_unref(lane->stream);
        list_remove(&lane->link);
        slab_give(&pool->lane_slab, lane);
    }
    return WEIR_OK;
}

weir_status weir_host_poll(struct host_pool *pool)
{
    ASSERT_HOST_LOCKED(pool);
    WEIR_TRY(fence_those_of_dead_graphs(pool));
    LIST_EACH_SAFE (link, &pool->lanes) {
        struct device *device = lane_of(link)->device;
        if (list_empty(&lane_of(link)->queue))
            continue;
        device_lock(device);
        WEIR_TRY(leave(device, poll_lane(pool, lane_of(link))));
    }
    return WEIR_OK;
}

weir_status weir_host_pause(struct host_pool *pool, uint64_t start, bool bounded)
{
    weir_driver *driver = pool->driver;
    host_leave(pool, WEIR_OK);
    weir_status status = driver->pause(driver, driver->now(driver) - start, bounded);
    host_lock(pool);
    return status == WEIR_OK ? weir_host_poll(pool) : status;
}

weir_status weir_host_pause_for(struct host_pool *pool, struct host_request *request, uint64_t start,
                                bool bounded)
{
    uint64_t before = pool->driver->now(pool->driver);
    pool->stats.counters[WEIR_COUNTER_HOST_WAITS] += !request->waited;
    request->waited = true;
    weir_status status = weir_host_pause(pool, start, bounded);
    pool->stats.counters[WEIR_COUNTER_HOST_WAIT_NS] += pool->driver->now(pool->driver) - before;
    return status;
}

void weir_host_stall(struct host_buffer *buffer)
{
    LIST_EACH (link, &buffer->uses)
        host_use_of(link)->lane->stalled = true;
}

bool weir_host_stalled(const struct host_buffer *buffer)
{
    LIST_EACH (link, &buffer->uses)
        if (host_use_of(link)->lane->stalled)
            return true;
    return false;
}

static bool is_marked(const struct host_use *use)
{
    struct device *device = use->lane->device;
    const struct streams *streams = &device->streams;
    device_lock(device);
    bool marked = use->lane->stream
                      ? use->fence.tick <= use->lane->stream->line.recorded
                      : streams->context_fence && use->fence.everywhere <= streams->everything.recorded;
    device_unlock(device);
    return marked;
}

bool weir_host_marked(const struct host_buffer *buffer)
{
    LIST_EACH (link, &buffer->uses)
        if (!is_marked(host_use_of(link)))
            return false;
    return true;
}

/* A lane whose oldest fence has no mark, and is from that free or before. */
static struct host_lane *find_unmarked(const struct host_pool *pool, uint64_t serial)
{
    LIST_EACH (link, &pool->lanes) {
        const struct list *queue = &lane_of(link)->queue;
        if (!list_empty(queue) && queued_use_of(queue->next)->buffer->serial <= serial &&
            !is_marked(queued_use_of(queue->next)))
            return lane_of(link);
    }
    return NULL;
}

static weir_status wait_for_device(struct host_pool *pool, struct device *device)
{
    uint64_t serial = pool->frees;
    host_leave(pool, WEIR_OK);
    weir_status status = pool->driver->synchronize(pool->driver, device->ordinal);
    host_lock(pool);
    device_lock(device);
    WEIR_TRY(leave(device, status));
    LIST_EACH (link, &pool->lanes)
        if (lane_of(link)->device == device)
            lane_of(link)->waited_through = max_u64(lane_of(link)->waited_through, serial);
    return weir_host_poll(pool);
}

weir_status weir_host_pass_unmarked(struct host_pool *pool)
{
    uint64_t serial = pool->frees;
    WEIR_TRY(weir_host_poll(pool));
    for (const struct host_lane *lane; (lane = find_unmarked(pool, serial));)
        WEIR_TRY(wait_for_device(pool, lane->device));
    return WEIR_OK;
}

uint64_t weir_host_unmarkable_bytes(const struct host_pool *pool)
{
    uint64_t most = 0;
    LIST_EACH (link, &pool->lanes) {
        const struct host_lane *lane = lane_of(link);
        if (!lane->stream && !lane->device->streams.context_fence)
            most = max_u64(most, lane->bytes);
    }
    return most;
}
