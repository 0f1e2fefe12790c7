#include "pools/compute/fast_path.h"

#include "alloc/holes.h"
#include "pools/any_stream.h"
#include "pools/events.h"

static bool is_unwatched(struct device *device)
{
    return !device->lost[0] && !device->observer.call &&
           !(device->options.debug_poison | device->options.debug_guard);
}

static bool is_plain(const struct stream *stream)
{
    return stream && stream->free_list && !stream->nameless && !stream->foreign;
}

static bool is_not_capturing(struct device *device, const struct stream *stream)
{
    bool capturing;
    return device->driver->stream_capturing(device->driver, device->ordinal, stream->handle, &capturing) ==
               WEIR_OK &&
           !capturing;
}

static bool is_ready(const struct device *device)
{
    return list_empty(&device->uses.released) && !device->heap.view_freed &&
           index_has_room(&device->blocks) && heap_is_prepared(&device->heap, TAKE_CUTS);
}

bool weir_fast_alloc(struct device *device, uint64_t size, weir_stream handle, weir_address *address)
{
    struct stream *stream = streams_retained(&device->streams, handle);
    if (UNLIKELY(!size || size > BIN_SIZE_LIMIT || !is_plain(stream) || !is_unwatched(device) ||
                 !is_ready(device) ||
                 !(stream_is_retained_legacy(stream) || is_not_capturing(device, stream))))
        return false;
    uint64_t rounded = round_up(size, WEIR_ALIGNMENT);
    struct taken taken = weir_holes_take_fit(&device->heap, stream, zone_for(rounded), rounded);
    if (UNLIKELY(!taken.span))
        return false;
    struct block *block =
        weir_block_open(device, (struct home){.span = taken.span}, size, stream, taken.fence);
    *address = block->address;
    if (trace_running(device_trace(device)))
        weir_emit_allocation(device, block, 0);
    slack_note_allocation(&device->slack, stats_current(device->heap.stats, WEIR_GAUGE_LIVE_BYTES));
    return true;
}

static bool has_one_user(const struct device *device, const struct block *block)
{
    return block->span && list_empty(&block->buffer.uses) && !block->buffer.everywhere &&
           !device->relays.count;
}

static bool is_own(struct device *device, const struct stream *stream, const weir_stream *handle)
{
    return handle ? *handle == stream->handle && is_plain(stream) && is_not_capturing(device, stream)
                  : !is_any_stream(device, stream);
}

bool weir_fast_free(struct device *device, weir_address address, const weir_stream *handle)
{
    struct index_entry **place = index_find(&device->blocks, address);
    if (UNLIKELY(!place))
        return false;
    struct block *block = block_in_index(*place);
    struct stream *stream = block->buffer.stream;
    struct timeline *line = handle ? &stream->line : &device->streams.everything;
    uint64_t size = block->buffer.size;
    if (UNLIKELY(!has_one_user(device, block) || !stream->retains || !is_unwatched(device) ||
                 weir_fence_needs_mark(&device->streams, line, size) || !heap_is_prepared(&device->heap, 1) ||
                 !is_own(device, stream, handle)))
        return false;
    uint64_t tick = weir_fence_unmarked(&device->streams, line, size);
    struct fence fence =
        handle ? (struct fence){tick, block->buffer.fence.everywhere} : (struct fence){0, tick};
    stream_note_kept(stream, size);
    weir_block_close(device, place);
    weir_holes_free(&device->heap, span_of_room(block), stream, fence);
    if (trace_running(device_trace(device)))
        weir_emit_free(device, address, handle ? stream : NULL);
    return true;
}
