#include "streams/uses.h"

#include "base/error.h"
#include "streams/work.h"

/* Handing over is a shortcut, since every fence passes in the end, so its search can be bounded. */
enum {
    HAND_OVER_SEARCH = 64
};

/* CUDA stops a host long before it is this many launches ahead. */
enum {
    FLIGHT_SEARCH = 4096
};

/* A wait for a block that any stream may have used is a wait for unrelated work too. So such a block counts
 * for little, unless it was made for any stream, like one that cudaFree would wait for. */
enum {
    VAGUE_PARTS = 16
};

void weir_uses_init(struct uses *uses, struct streams *streams)
{
    *uses = (struct uses){.streams = streams, .slab = SLAB_OF(struct use)};
    list_init(&uses->held);
    list_init(&uses->released);
}

void weir_uses_destroy(struct uses *uses)
{
    weir_slab_destroy(&uses->slab);
}

struct use *weir_use_add(struct uses *uses, struct buffer *buffer, struct stream *stream, struct work *work)
{
    struct use *use = slab_take(&uses->slab);
    *use = (struct use){.buffer = buffer, .work = work, .stream = stream_ref(stream)};
    list_init(&use->in_buffer);
    list_init(&use->in_source);
    list_init(&use->in_sender);
    if (buffer)
        list_append(&buffer->uses, &use->in_buffer);
    return use;
}

void weir_use_end(struct uses *uses, struct use *use)
{
    struct buffer *buffer = use->buffer;
    list_remove(&use->in_buffer);
    list_remove(&use->in_source);
    list_remove(&use->in_sender);
    stream_unref(use->stream);
    slab_give(&uses->slab, use);
    if (buffer && buffer->freed && !buffer->pool && list_empty(&buffer->uses)) {
        list_splice(&uses->released, &buffer->link, &buffer->link);
        uses->releases++;
    }
}

/* A bound buffer's stream may reuse it within a capture, whose work no wait for the device covers. */
static bool has_ended(const struct uses *uses, const struct use *use)
{
    if (use->buffer && use->buffer->bound && use->fence.tick && use->fence.tick > use->stream->line.passed)
        return false;
    return fence_passed(uses->streams, use->stream, use->fence);
}

void weir_buffer_end_uses(struct uses *uses, struct buffer *buffer)
{
    LIST_EACH_SAFE (link, &buffer->uses)
        weir_use_end(uses, use_of(link));
}

static struct use *recorded_use(const struct buffer *buffer, const struct stream *stream)
{
    LIST_EACH (link, &buffer->uses)
        if (!use_of(link)->work && use_of(link)->stream == stream)
            return use_of(link);
    return NULL;
}

weir_status weir_buffer_record_stream(struct uses *uses, struct buffer *buffer, struct stream *stream)
{
    ASSERT_SOME_DEVICE_LOCKED();
    ASSERT(!buffer->freed);
    struct use *use = recorded_use(buffer, stream);
    if (!use) {
        WEIR_TRY(slab_ensure(&uses->slab, 1));
        use = weir_use_add(uses, buffer, stream, NULL);
    }
    list_splice(&stream->recorded, &use->in_source, &use->in_source);
    return WEIR_OK;
}

void weir_buffer_forget_everywhere(struct uses *uses, struct buffer *buffer)
{
    LIST_EACH_SAFE (link, &buffer->uses)
        if (!use_of(link)->work && !use_of(link)->stream)
            weir_use_end(uses, use_of(link));
}

weir_status weir_uses_release_stream(struct uses *uses, struct stream *stream)
{
    struct fence last;
    if (stream->retains != 1 || list_empty(&stream->recorded))
        return weir_stream_release(uses->streams, stream);
    WEIR_TRY(weir_fence_now(uses->streams, stream, true, &last));
    WEIR_TRY(weir_stream_release(uses->streams, stream));
    LIST_EACH_SAFE (link, &stream->recorded) {
        CONTAINER_OF(link, struct use, in_source)->fence = last;
        list_remove(link);
    }
    return WEIR_OK;
}

/* Whether whatever stream does from now on comes after the use. */
static bool precedes(const struct use *use, const struct stream *stream)
{
    return use->work ? weir_work_precedes(use->work, stream) : use->stream == stream && !use->fence.unjoined;
}

static weir_status fence_recorded_streams(struct uses *uses, struct buffer *buffer,
                                          const struct stream *stream)
{
    LIST_EACH (link, &buffer->uses) {
        struct use *use = use_of(link);
        bool released = list_empty(&use->in_source);
        if (!use->work && use->stream != stream && !released)
            WEIR_TRY(weir_fence_now(uses->streams, use->stream, buffer->pool != 0, &use->fence));
    }
    return WEIR_OK;
}

/* A use that is not work's has one tick. */
static uint64_t tick_of(const struct use *use)
{
    return use->fence.tick | use->fence.everywhere | use->fence.unjoined;
}

static struct list *queue_of(struct uses *uses, const struct use *use)
{
    if (use->fence.everywhere)
        return &uses->streams->everything.uses;
    return use->fence.unjoined ? &use->stream->grace.uses : &use->stream->line.uses;
}

static void queue_on_timeline(struct uses *uses, struct use *use)
{
    struct list *queue = queue_of(uses, use), *at = queue->prev;
    while (at != queue && tick_of(CONTAINER_OF(at, struct use, in_source)) > tick_of(use))
        at = at->prev;
    list_remove(&use->in_source);
    list_insert_after(at, &use->in_source);
}

static void sort_out_uses(struct uses *uses, struct buffer *buffer, const struct stream *stream)
{
    LIST_EACH_SAFE (link, &buffer->uses) {
        struct use *use = use_of(link);
        if (precedes(use, stream) && !(use->work && weir_work_blocks(use->work, buffer)))
            weir_use_end(uses, use);
        else if (!use->work)
            queue_on_timeline(uses, use);
    }
}

static struct use *hold_behind(struct uses *uses, struct buffer *buffer, struct stream *stream,
                               struct fence fence)
{
    if (fence_passed(uses->streams, stream, fence))
        return NULL;
    struct use *use = weir_use_add(uses, buffer, stream, NULL);
    use->fence = fence;
    queue_on_timeline(uses, use);
    return use;
}

void weir_buffer_hold_again(struct uses *uses, struct buffer *buffer, struct stream *stream,
                            struct fence fence)
{
    hold_behind(uses, buffer, stream, fence);
    list_splice(&uses->held, &buffer->link, &buffer->link);
}

/* A buffer that is freed on another stream may never have been touched, so nothing shows that this stream
 * comes after the memory's earlier life. That life becomes a use. */
static void change_stream(struct uses *uses, struct buffer *buffer, struct stream *stream)
{
    hold_behind(uses, buffer, buffer->stream, (struct fence){.tick = buffer->fence.tick});
    hold_behind(uses, buffer, NULL, (struct fence){.everywhere = buffer->fence.everywhere});
    hold_behind(uses, buffer, buffer->stream, (struct fence){.unjoined = buffer->fence.unjoined});
    stream_unref(buffer->stream);
    buffer->stream = stream_ref(stream);
}

static void send_use(struct uses *uses, struct stream *sender, struct use *use, uint64_t size)
{
    struct held_back *wait = &sender->habits.latest;
    weir_driver *driver = uses->streams->clock.driver;
    if (wait->buffers && !wait->resumed && list_empty(&sender->sent))
        wait->resumed = driver->now(driver);
    wait->sent = true;
    use->size = size;
    list_append(&sender->sent, &use->in_sender);
}

static void note_sent(struct uses *uses, struct buffer *buffer, struct stream *heir, struct fence fence)
{
    bool vague = buffer->everywhere && !is_any_stream(buffer->stream);
    LIST_EACH (link, &buffer->uses)
        send_use(uses, buffer->stream, use_of(link), vague ? buffer->size / VAGUE_PARTS : buffer->size);
    struct use *last =
        heir != buffer->stream && list_empty(&buffer->uses) ? hold_behind(uses, NULL, heir, fence) : NULL;
    if (last)
        send_use(uses, buffer->stream, last, buffer->size);
}

static weir_status fence_free(struct streams *streams, const struct buffer *buffer, struct stream *stream,
                              struct fence *fence)
{
    if (buffer->bound) { /* its segment leaves only at a trim or a refusal, where no grace holds */
        *fence = (struct fence){.everywhere = timeline_fence(&streams->clock, &streams->everything)};
        return WEIR_OK;
    }
    if (!stream)
        return buffer->pool ? weir_fence_everywhere_now(streams, true, fence)
                            : weir_fence_free_unjoined(streams, buffer->stream, buffer->size, fence);
    if (!buffer->pool && stream != buffer->stream) /* its sender may wait for this, and for no later work */
        return weir_fence_now(streams, stream, false, fence);
    WEIR_TRY(buffer->pool ? weir_fence_exactly(streams, stream, fence)
                          : weir_fence_free(streams, stream, buffer->size, fence));
    /* Readers from an unjoined earlier life may still need the mapping. */
    if (stream == buffer->stream)
        *fence = (struct fence){fence->tick, buffer->fence.everywhere, buffer->fence.unjoined};
    return WEIR_OK;
}

weir_status weir_buffer_free(struct uses *uses, struct buffer *buffer, struct stream *stream)
{
    ASSERT_SOME_DEVICE_LOCKED();
    ASSERT(!buffer->freed);
    struct stream *heir = stream ? stream : buffer->stream;
    struct fence fence, all_streams = {0};
    WEIR_TRY(slab_ensure(&uses->slab, 5));
    WEIR_TRY(fence_recorded_streams(uses, buffer, heir));
    WEIR_TRY(fence_free(uses->streams, buffer, stream, &fence));
    bool after_grace = buffer->everywhere && !stream && fence.unjoined && !buffer->stream->grace.graph_tick;
    if (buffer->everywhere && !after_grace)
        WEIR_TRY(weir_fence_everywhere_now(uses->streams, buffer->pool != 0, &all_streams));

    struct stream *origin = buffer->stream;
    sort_out_uses(uses, buffer, heir);
    if (after_grace)
        hold_behind(uses, buffer, origin, fence);
    else if (buffer->everywhere)
        hold_behind(uses, buffer, NULL, (struct fence){.everywhere = all_streams.everywhere});
    if (!buffer->pool && !buffer->bound)
        note_sent(uses, buffer, heir, fence);
    if (heir != origin)
        change_stream(uses, buffer, heir);
    buffer->fence = fence;
    buffer->freed = true;
    if (!buffer->pool && !list_empty(&buffer->uses))
        list_append(&uses->held, &buffer->link);
    return WEIR_OK;
}

static void retire_queue(struct uses *uses, struct list *queue)
{
    LIST_EACH_SAFE (link, queue) {
        struct use *use = CONTAINER_OF(link, struct use, in_source);
        if (!has_ended(uses, use))
            break;
        weir_use_end(uses, use);
    }
}

void weir_uses_retire(struct uses *uses)
{
    ASSERT_SOME_DEVICE_LOCKED();
    retire_queue(uses, &uses->streams->everything.uses);
    LIST_EACH (link, &uses->streams->all) {
        retire_queue(uses, &stream_of(link)->line.uses);
        retire_queue(uses, &stream_of(link)->grace.uses);
    }
}

static bool safe_for(const struct uses *uses, const struct buffer *buffer, const struct stream *stream)
{
    if (buffer->bound || buffer->stream == stream ||
        !fence_passed(uses->streams, buffer->stream, buffer->fence))
        return false;
    LIST_EACH (link, &buffer->uses)
        if (!precedes(use_of(link), stream))
            return false;
    return true;
}

weir_status weir_uses_hand_over(struct uses *uses, struct stream *stream)
{
    size_t searched = 0;
    LIST_EACH_SAFE (link, &uses->held) {
        struct buffer *buffer = buffer_of(link);
        struct fence fence;
        if (searched++ == HAND_OVER_SEARCH)
            break;
        if (!safe_for(uses, buffer, stream))
            continue;
        WEIR_TRY(weir_fence_now(uses->streams, stream, false, &fence));
        stream_unref(buffer->stream);
        buffer->stream = stream_ref(stream);
        buffer->fence = fence;
        weir_buffer_end_uses(uses, buffer);
    }
    return WEIR_OK;
}

bool weir_buffer_fenced(const struct buffer *buffer)
{
    LIST_EACH (link, &buffer->uses) {
        const struct use *use = use_of(link);
        if (fence_empty(use->fence) || (use->work && weir_work_suspect(use->work)))
            return false;
    }
    return true;
}

bool weir_buffer_awaits_all_streams(const struct buffer *buffer)
{
    LIST_EACH (link, &buffer->uses)
        if (use_of(link)->fence.everywhere || use_of(link)->fence.unjoined)
            return true;
    return false;
}

bool weir_buffer_awaitable(const struct uses *uses, const struct buffer *buffer)
{
    LIST_EACH (link, &buffer->uses)
        if (fence_stalled(uses->streams, use_of(link)->stream, use_of(link)->fence))
            return false;
    return weir_buffer_fenced(buffer);
}

struct flight weir_uses_in_flight(const struct uses *uses, const struct stream *sender)
{
    struct flight flight = {0};
    const struct buffer *counted = NULL;
    size_t searched = 0;
    for (struct list *link = sender->sent.prev; link != &sender->sent && searched++ < FLIGHT_SEARCH;
         link = link->prev) {
        const struct use *use = CONTAINER_OF(link, struct use, in_sender);
        if (use->buffer ? use->buffer == counted || !weir_buffer_awaitable(uses, use->buffer)
                        : fence_stalled(uses->streams, use->stream, use->fence))
            continue;
        counted = use->buffer;
        flight =
            (struct flight){flight.count + 1, flight.bytes + use->size, max_u64(flight.largest, use->size)};
    }
    return flight;
}
