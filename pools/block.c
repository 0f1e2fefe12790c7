#include "pools/block.h"

#include <inttypes.h>

#include "alloc/holes.h"

static weir_stats *stats_of(struct device *device, const struct block *block)
{
    return block->piece ? &block_pool(block)->stats : &device->stats[WEIR_POOL_COMPUTE];
}

weir_status weir_block_prepare(struct device *device)
{
    WEIR_TRY(weir_table_make_room(&device->blocks));
    return stock_ensure(&device->block_stock, 1);
}

struct block *weir_block_start(struct device *device, struct span *span, struct piece *piece,
                               uint64_t requested, struct stream *stream, struct fence fence)
{
    uint64_t size = span ? span->size : piece->size;
    struct block *block = stock_take(&device->block_stock);
    *block = (struct block){.buffer = {.stream = stream_ref(stream),
                                       .fence = fence,
                                       .size = size,
                                       .pool = span ? 0 : piece->segment->pool->bit},
                            .address = span ? span->address : piece_address(piece),
                            .requested = requested,
                            .span = span,
                            .piece = piece};
    list_init(&block->buffer.uses);
    list_init(&block->buffer.link);
    weir_table_put(&device->blocks, block->address, block);

    for (weir_stats *stats = stats_of(device, block); stats; stats = stats->total) {
        stats_raise(stats, WEIR_GAUGE_LIVE_BLOCKS, sizes_of(size), 1);
        stats_raise(stats, WEIR_GAUGE_REQUESTED_BYTES, sizes_of(size), requested);
        stats_raise(stats, WEIR_GAUGE_LIVE_BYTES, sizes_of(size), size);
        stats_raise(stats, WEIR_GAUGE_ACTIVE_BLOCKS, sizes_of(size), 1);
        stats_raise(stats, WEIR_GAUGE_ACTIVE_BYTES, sizes_of(size), size);
    }
    return block;
}

void weir_block_end(struct device *device, struct block *block)
{
    uint64_t size = block->buffer.size;
    weir_table_remove(&device->blocks, block->address);
    device->frees++;
    for (weir_stats *stats = stats_of(device, block); stats; stats = stats->total) {
        stats_lower(stats, WEIR_GAUGE_LIVE_BLOCKS, sizes_of(size), 1);
        stats_lower(stats, WEIR_GAUGE_REQUESTED_BYTES, sizes_of(size), block->requested);
        stats_lower(stats, WEIR_GAUGE_LIVE_BYTES, sizes_of(size), size);
    }
}

void weir_block_discard(struct device *device, struct block *block)
{
    uint64_t size = block->buffer.size;
    for (weir_stats *stats = stats_of(device, block); stats; stats = stats->total) {
        stats_lower(stats, WEIR_GAUGE_ACTIVE_BLOCKS, sizes_of(size), 1);
        stats_lower(stats, WEIR_GAUGE_ACTIVE_BYTES, sizes_of(size), size);
    }
    stream_unref(block->buffer.stream);
    list_remove(&block->buffer.link);
    stock_give(&device->block_stock, block);
}

void weir_block_shelve(struct device *device, struct block *block)
{
    weir_holes_free(&device->heap, block->span, block->buffer.stream, block->buffer.fence);
    weir_block_discard(device, block);
}

static weir_status fence_and_free(struct device *device, struct block *block, const weir_stream *handle)
{
    struct stream *stream = NULL;
    if (handle)
        WEIR_TRY(weir_device_working_stream(device, *handle, &stream));
    WEIR_TRY(stock_ensure(&device->heap.stamps, 1));
    WEIR_TRY(weir_buffer_free(&device->uses, &block->buffer, stream));
    weir_block_end(device, block);
    if (block->piece)
        weir_comm_pool_take_back(block_pool(block), block);
    else if (list_empty(&block->buffer.uses))
        weir_block_shelve(device, block);
    return WEIR_OK;
}

weir_status weir_block_free(struct device *device, struct block *block, const weir_stream *handle)
{
    if (!handle && block->piece)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT,
                         "%#" PRIx64 " is a block of the communication pool, which only weir_free takes",
                         block->address);
    if (!device->lost[0]) {
        weir_status status = fence_and_free(device, block, handle);
        if (status == WEIR_OK || weir_device_note(device, status) != WEIR_ERROR_DEVICE_LOST)
            return status;
    }
    weir_block_end(device, block); /* it stays active for good, so its memory is never reused */
    return WEIR_OK;
}

static bool is_own_address(const struct device *device, weir_address address)
{
    LIST_EACH (link, &device->heap.arenas)
        if (address - arena_of(link)->address < arena_of(link)->size)
            return true;
    LIST_EACH (pool, &device->comm_pools)
        LIST_EACH (link, &comm_pool_of(pool)->segments.all)
            if (address - segment_of(link)->region.address < segment_of(link)->region.size)
                return true;
    return false;
}

bool weir_block_explain(struct device *device, weir_address address)
{
    if (!is_own_address(device, address))
        return false;
    for (size_t i = 0; i < device->blocks.capacity; i++) {
        const struct block *block = device->blocks.slots[i].value;
        if (block && address - block->address < block->buffer.size) {
            weir_set_error("%#" PRIx64 " is an interior pointer, %" PRIu64
                           " bytes inside the block at %#" PRIx64,
                           address, address - block->address, block->address);
            return true;
        }
    }
    weir_set_error("%#" PRIx64
                   " is not a live block: it was already freed (a double free?), or never allocated",
                   address);
    return true;
}
