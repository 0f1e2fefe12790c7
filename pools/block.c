#include "pools/block.h"

#include <inttypes.h>

#include "alloc/holes.h"
#include "pools/any_stream.h"
#include "pools/events.h"
#include "pools/inspect.h"
#include "pools/peers.h"

static weir_stats *stats_of(struct device *device, const struct block *block)
{
    return block->piece ? &block_pool(block)->stats
                        : &device->stats[block->part ? WEIR_POOL_PRIVATE : WEIR_POOL_COMPUTE];
}

weir_status weir_block_prepare(struct device *device)
{
    WEIR_TRY(index_make_room(&device->blocks));
    return slab_ensure(&device->block_slab, 1);
}

static void move_in(struct block *block, struct home home)
{
    if (home.span) {
        block->address = home.span->address;
        block->buffer.size = home.span->size;
    } else if (home.piece) {
        home.piece->block = block;
        block->address = piece_address(home.piece);
        block->buffer.size = home.piece->size;
        block->buffer.pool = home.piece->segment->pool->bit;
    } else {
        home.part->block = block;
        block->address = home.part->address;
        block->buffer.size = home.part->size;
        block->buffer.bound = true;
    }
}

static void count_start(weir_stats *stats, weir_sizes sizes, uint64_t requested, uint64_t size)
{
    stats_raise(stats, WEIR_GAUGE_LIVE_BLOCKS, sizes, 1);
    stats_raise(stats, WEIR_GAUGE_REQUESTED_BYTES, sizes, requested);
    stats_raise(stats, WEIR_GAUGE_LIVE_BYTES, sizes, size);
    stats_raise(stats, WEIR_GAUGE_ACTIVE_BLOCKS, sizes, 1);
    stats_raise(stats, WEIR_GAUGE_ACTIVE_BYTES, sizes, size);
}

static void count_end(weir_stats *stats, weir_sizes sizes, uint64_t requested, uint64_t size)
{
    stats_lower(stats, WEIR_GAUGE_LIVE_BLOCKS, sizes, 1);
    stats_lower(stats, WEIR_GAUGE_REQUESTED_BYTES, sizes, requested);
    stats_lower(stats, WEIR_GAUGE_LIVE_BYTES, sizes, size);
}

static void count_return(weir_stats *stats, weir_sizes sizes, uint64_t size)
{
    stats_lower(stats, WEIR_GAUGE_ACTIVE_BLOCKS, sizes, 1);
    stats_lower(stats, WEIR_GAUGE_ACTIVE_BYTES, sizes, size);
}

/* Field by field: the compiler zeroes a whole record with a string instruction, which is slow to start. */
static void clear(struct block *block)
{
    struct buffer *buffer = &block->buffer;
    list_init(&buffer->uses);
    list_init(&buffer->link);
    buffer->pool = 0;
    buffer->bound = buffer->joined = buffer->everywhere = buffer->freed = false;
    block->held = block->wants_poison = false;
    block->share_key = 0;
}

struct block *weir_block_open(struct device *device, struct home home, uint64_t requested,
                              struct stream *stream, struct fence fence)
{
    struct labels labels = weir_thread_labels();
    struct block *block = home.span ? span_room(home.span) : slab_take(&device->block_slab);
    clear(block);
    block->span = home.span;
    block->piece = home.piece;
    block->part = home.part;
    block->buffer.stream = stream_ref(stream);
    block->buffer.fence = fence;
    block->requested = requested;
    block->labels = labels;
    move_in(block, home);
    uint64_t size = block->buffer.size;
    weir_sizes sizes = block_sizes(block);
    index_add(&device->blocks, &block->entry);
    for (weir_stats *stats = stats_of(device, block); stats; stats = stats->total)
        count_start(stats, sizes, requested, size);
    return block;
}

struct block *weir_block_start(struct device *device, struct home home, uint64_t requested,
                               struct stream *stream, struct fence fence)
{
    struct block *block = weir_block_open(device, home, requested, stream, fence);
    notify_block(device, WEIR_BLOCK_ALLOCATED, block);
    if (trace_running(device_trace(device)))
        weir_emit_allocation(device, block, home.flags);
    return block;
}

void weir_block_close(struct device *device, struct index_entry **place)
{
    const struct block *block = block_in_index(*place);
    uint64_t size = block->buffer.size, requested = block->requested;
    index_remove(&device->blocks, place);
    device->frees++;
    stream_unref(block->buffer.stream);
    for (weir_stats *stats = &device->stats[WEIR_POOL_COMPUTE]; stats; stats = stats->total) {
        count_end(stats, sizes_of(size), requested, size);
        count_return(stats, sizes_of(size), size);
    }
}

void weir_block_end(struct device *device, struct block *block)
{
    index_remove(&device->blocks, index_find(&device->blocks, block->address));
    device->frees++;
    block->buffer.freed = true;
    notify_block(device, WEIR_BLOCK_FREED, block);
    for (weir_stats *stats = stats_of(device, block); stats; stats = stats->total)
        count_end(stats, block_sizes(block), block->requested, block->buffer.size);
}

void weir_block_discard(struct device *device, struct block *block)
{
    for (weir_stats *stats = stats_of(device, block); stats; stats = stats->total)
        count_return(stats, block_sizes(block), block->buffer.size);
    notify_block(device, WEIR_BLOCK_RETURNED, block);
    if (block->held)
        EMIT(device_trace(device), EVENT_RETURN, .id = block->address);
    stream_unref(block->buffer.stream);
    list_remove(&block->buffer.link);
    if (!block->span)
        slab_give(&device->block_slab, block);
}

struct block *weir_block_next(const struct device *device, const struct block *block)
{
    struct index_entry *entry = weir_index_next(&device->blocks, block ? &block->entry : NULL);
    return entry ? block_in_index(entry) : NULL;
}

void weir_block_give_back(struct device *device, struct block *block)
{
    struct part *part = block->part;
    struct fence fence = block->buffer.fence;
    weir_block_discard(device, block); /* first, since the observer is told where it lay */
    if (part)
        weir_part_free(part, fence);
    else
        weir_holes_free(&device->heap, block->span, block->buffer.stream, fence);
}

void weir_block_use_everywhere(struct device *device, struct block *block)
{
    if (!block->buffer.everywhere)
        EMIT(device_trace(device), EVENT_USE, .id = block->address);
    block->buffer.everywhere = true;
}

/* A private block stays with its own stream, so the stream of its last use is just another user. */
static weir_status note_last_stream(struct device *device, struct block *block, struct stream *stream)
{
    if (stream != block->buffer.stream)
        return weir_buffer_record_stream(&device->uses, &block->buffer, stream);
    return weir_fence_cover(&device->streams, stream);
}

/* Gives whether the block's memory is back in its pool, and its record gone. */
static bool give_back(struct device *device, struct block *block)
{
    if (block->piece)
        return weir_comm_pool_take_back(block_pool(block), block);
    if (!list_empty(&block->buffer.uses))
        return false;
    weir_block_give_back(device, block);
    return true;
}

static void hold(struct device *device, struct block *block, const struct stream *stream)
{
    block->held = true;
    EMIT(device_trace(device), EVENT_FREE, .id = block->address, .stream = stream_number(stream),
         .flags = BLOCK_HELD);
}

static weir_status fence_and_free(struct device *device, struct block *block, const weir_stream *handle)
{
    struct stream *stream = NULL;
    weir_address address = block->address;
    if (handle && block->part) {
        WEIR_TRY(weir_device_stream(device, *handle, &stream));
        WEIR_TRY(note_last_stream(device, block, stream));
    } else if (handle) {
        WEIR_TRY(weir_device_working_stream(device, *handle, &stream));
    }
    if (!handle && is_any_stream(device, block->buffer.stream))
        weir_block_use_everywhere(device, block);
    block->buffer.joined = handle && block->part;
    WEIR_TRY(heap_prepare_stamps(&device->heap, 1));
    if (device->relays.count)
        WEIR_TRY(weir_peers_catch_up(device, block));
    WEIR_TRY(weir_buffer_free(&device->uses, &block->buffer, block->part ? NULL : stream));
    weir_block_end(device, block);
    if (give_back(device, block))
        weir_emit_free(device, address, stream);
    else
        hold(device, block, stream);
    return WEIR_OK;
}

weir_status weir_block_free(struct device *device, struct block *block, const weir_stream *handle)
{
    if (!device->lost[0]) {
        weir_status status = fence_and_free(device, block, handle);
        if (status == WEIR_OK || weir_device_note(device, status) != WEIR_ERROR_DEVICE_LOST)
            return status;
    }
    weir_block_end(device, block); /* it stays active for good, so its memory is never reused */
    hold(device, block, NULL);
    return WEIR_OK;
}

bool weir_device_owns(const struct device *device, weir_address address)
{
    LIST_EACH (link, &device->heap.arenas)
        if (address - arena_of(link)->address < arena_of(link)->size)
            return true;
    LIST_EACH (pool, &device->comm_pools)
        LIST_EACH (link, &comm_pool_of(pool)->segments.all)
            if (address - segment_of(link)->region.address < segment_of(link)->region.size)
                return true;
    LIST_EACH (pool, &device->private_pools)
        LIST_EACH (link, &private_pool_of(pool)->segments)
            if (address - private_segment_of(link)->address < private_segment_of(link)->size)
                return true;
    return false;
}

struct block *weir_block_around(const struct device *device, weir_address address)
{
    struct block *block = device_block(device, address);
    if (block || !weir_device_owns(device, address))
        return block;
    while ((block = weir_block_next(device, block)))
        if (address - block->address < block->buffer.size)
            return block;
    return NULL;
}

bool weir_block_explain(struct device *device, weir_address address)
{
    if (!weir_device_owns(device, address))
        return false;
    const struct block *block = weir_block_around(device, address);
    if (block)
        weir_set_error("%#" PRIx64 " is an interior pointer, %" PRIu64 " bytes inside the block at %#" PRIx64,
                       address, address - block->address, block->address);
    else
        weir_set_error("%#" PRIx64
                       " is not a live block: it was already freed (a double free?), or never allocated",
                       address);
    return true;
}
