#include "debug/poison.h"

#include "base/log.h"
#include "pools/any_stream.h"
#include "pools/wait.h"

static bool succeeds(struct device *device, weir_status status)
{
    if (weir_device_note(device, status) != WEIR_OK)
        weir_log(WEIR_LOG_WARNING, "debug_poison may have left a block unfilled: %s", weir_last_error());
    return status == WEIR_OK;
}

static weir_status fill(struct device *device, const struct block *block, weir_stream handle, uint32_t word)
{
    return device->driver->fill(device->driver, device->ordinal, handle, block->address, block->buffer.size,
                                word);
}

/* Polls at every call, so that a freed block is filled soon after it may be. */
static weir_status catch_up(struct device *device)
{
    WEIR_TRY(weir_poll(device));
    return weir_collect(device);
}

/* The block may be freed on another stream, untouched, so a fence over all streams must cover the fill. */
static weir_status fill_new(struct device *device, struct block *block, weir_stream handle)
{
    struct stream *stream = block->buffer.stream;
    bool capturing;
    WEIR_TRY(device->driver->stream_capturing(device->driver, device->ordinal, handle, &capturing));
    if (capturing)
        return WEIR_OK;
    WEIR_TRY(fill(device, block, handle, WEIR_POISON_NEW));
    return weir_fence_cover(&device->streams, stream);
}

/* A block for any stream is in use at once, so no fill can come first. */
void weir_poison_new(struct device *device, struct block *block, weir_stream handle)
{
    if (is_any_stream(device, block->buffer.stream) || succeeds(device, fill_new(device, block, handle)))
        succeeds(device, catch_up(device));
}

static weir_status open_poisoner(struct device *device)
{
    WEIR_TRY(weir_device_own_stream(device, &device->poisoner));
    weir_stream handle = device->poisoner;
    return streams_retained(&device->streams, handle) ? WEIR_OK : weir_device_retain(device, handle);
}

static bool has_other_users(const struct device *device, const struct block *block,
                            const struct stream *stream)
{
    return stream != block->buffer.stream || !list_empty(&block->buffer.uses) || block->buffer.everywhere ||
           device->relays.count;
}

static weir_status prepare_free(struct device *device, struct block *block, const weir_stream *handle,
                                bool *at_once)
{
    struct stream *stream = NULL;
    bool capturing;
    WEIR_TRY(open_poisoner(device));
    if (handle)
        WEIR_TRY(weir_device_working_stream(device, *handle, &stream));
    WEIR_TRY(weir_streams_capturing(&device->streams, &capturing));
    *at_once = !has_other_users(device, block, stream);
    block->wants_poison = !*at_once && !capturing;
    if (block->wants_poison)
        weir_block_use_everywhere(device, block);
    return WEIR_OK;
}

weir_status weir_poison_and_free(struct device *device, struct block *block, const weir_stream *handle)
{
    if (!block->span || device->lost[0])
        return weir_block_free(device, block, handle);
    bool at_once = false;
    weir_status status = weir_device_note(device, prepare_free(device, block, handle, &at_once));
    if (status != WEIR_OK && status != WEIR_ERROR_DEVICE_LOST)
        return status;
    if (at_once && handle)
        succeeds(device, fill(device, block, *handle, WEIR_POISON_FREED));
    WEIR_TRY(weir_block_free(device, block, handle));
    if (!device->lost[0])
        succeeds(device, catch_up(device));
    return WEIR_OK;
}

/* Work that was waited for releases a block before it has ended, and that block goes unfilled. */
bool weir_poison_released(struct device *device, struct block *block)
{
    struct streams *streams = &device->streams;
    struct stream *poisoner = streams_retained(streams, device->poisoner);
    block->wants_poison = false;
    if (!fence_passed(streams, block->buffer.stream, block->buffer.fence) ||
        !succeeds(device, slab_ensure(&device->uses.slab, 1)) ||
        !succeeds(device, fill(device, block, device->poisoner, WEIR_POISON_FREED)))
        return false;
    weir_buffer_hold_again(&device->uses, &block->buffer, poisoner,
                           (struct fence){.tick = timeline_fence(&streams->clock, &poisoner->line)});
    succeeds(device, weir_fences_mark_streams(streams));
    return true;
}
