#include "pools/comm/hooks.h"

#include <stdlib.h>
#include <string.h>

#include "pools/comm/communicators.h"
#include "pools/stream_lookup.h"
#include "streams/work_events.h"

/* Any more of an item's buffers are looked up twice. */
enum {
    SURVEYED_BLOCKS = 8
};

struct survey {
    uint64_t bytes, pools;
    bool movable; /* some buffer is the compute pool's */
    struct block *blocks[SURVEYED_BLOCKS];
};

static struct block *block_at(const struct device *device, const void *pointer)
{
    return device_block(device, (uintptr_t)pointer);
}

/* Returns the first buffer that is not a live block of this device, or NULL. */
static const void *survey_buffers(const struct device *device, const weir_work_info *info,
                                  struct survey *survey)
{
    survey->bytes = survey->pools = 0;
    survey->movable = false;
    for (size_t i = 0; i < info->buffer_count; i++) {
        if (!info->buffers[i])
            continue;
        struct block *block = block_at(device, info->buffers[i]);
        if (!block)
            return info->buffers[i];
        if (i < SURVEYED_BLOCKS)
            survey->blocks[i] = block;
        survey->bytes += block->requested;
        survey->pools |= block->buffer.pool;
        survey->movable |= !block->buffer.pool;
    }
    return NULL;
}

__attribute__((cold)) static weir_status refuse_graph_registration(void)
{
    const char *setting = getenv("NCCL_GRAPH_REGISTER");
    if (setting && strcmp(setting, "0") == 0)
        return WEIR_OK;
    return WEIR_FAIL(
        WEIR_ERROR_CAPTURING,
        "NCCL would register the compute pool's pages, which move, for a captured collective; take the "
        "buffers from a communication pool, or start the process with NCCL_GRAPH_REGISTER=0");
}

static void add_buffers(struct device *device, struct work *work, const weir_work_info *info,
                        const struct survey *survey, uint64_t attached)
{
    for (size_t i = 0; i < info->buffer_count; i++) {
        if (!info->buffers[i])
            continue;
        struct block *block = i < SURVEYED_BLOCKS ? survey->blocks[i] : block_at(device, info->buffers[i]);
        weir_work_add_buffer(&device->works, work, &block->buffer);
        emit_work_buffer(device_trace(device), work_sequence(work), block->address);
        const struct piece *piece = block_piece(block);
        if (!piece)
            continue;
        weir_comm_pool *pool = piece->segment->pool;
        if (pool->segments.latest == piece)
            pool->segments.latest = NULL;
        if (info->comm && (block->buffer.pool & ~attached))
            stats_count(&pool->stats, WEIR_COUNTER_UNREGISTERED_USES, 1);
    }
}

weir_status weir_hook_begin(struct device *device, const weir_work_info *info, weir_work *handle,
                            const void **stranger)
{
    struct communicator *communicator = NULL;
    struct survey survey;
    struct stream *stream;
    struct work *work;
    if (info->comm)
        WEIR_TRY(weir_comm_catch_up(device, info->comm, &communicator));
    *stranger = survey_buffers(device, info, &survey);
    if (*stranger)
        return WEIR_ERROR_INVALID_POINTER;
    weir_status status = weir_device_working_stream(device, info->stream, &stream);
    if (status == WEIR_ERROR_CAPTURING) {
        stream = NULL;
        status = info->comm && survey.movable ? refuse_graph_registration() : WEIR_OK;
    }
    WEIR_TRY(status);

    uint64_t attached = communicator ? communicator->pools : 0, pools = survey.pools | attached;
    WEIR_TRY(weir_work_open(&device->works, info, stream, info->bytes ? info->bytes : survey.bytes,
                            pools ? pools : DEFAULT_POOL_BIT, &work));
    if (trace_running(device_trace(device)))
        weir_emit_work(&device->works, work, communicator ? communicator->number : 0, 0);
    add_buffers(device, work, info, &survey, attached);
    *handle = weir_slot_handle(work, device->ordinal);
    return WEIR_OK;
}

/* Waits until the work's communicator has put it on its stream, or never will. */
static weir_status await_launch(struct device *device, struct work *work, weir_work handle)
{
    enum weir_comm_state state;
    if (!work->comm || entry_failed(&work->entry))
        return WEIR_OK;
    weir_status status = weir_comm_await(device, work->comm, &state);
    if (status == WEIR_OK && state == COMM_READY)
        return WEIR_OK;
    if (status == WEIR_OK)
        weir_work_fail(&device->works, work, handle_generation(handle),
                       state == COMM_REMOTE_FAILED ? WEIR_FAILURE_REMOTE : WEIR_FAILURE_NCCL);
    /* Failed work holds its buffers until the abort, which outlasts any kernel launched after this fence. */
    bool given_up = work_active(work, handle) && entry_failed(&work->entry);
    return given_up && status != WEIR_ERROR_DEVICE_LOST ? WEIR_OK : status;
}

weir_status weir_hook_enqueued(struct device *device, struct work *slot, weir_work handle)
{
    struct work *work = work_active(slot, handle);
    if (work && !work_fenced(work))
        WEIR_TRY(await_launch(device, work, handle));
    work = work_active(slot, handle);
    if (!work)
        return WEIR_OK;
    if (work_fenced(work))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the work is not awaiting weir_work_enqueued");
    if (work_captured(work))
        return WEIR_OK;
    if (!weir_work_needs_no_fence(&device->works, work) ||
        (work->comm && !weir_comm_note_untracked(device, work->comm, work->stream)))
        return weir_work_fence(&device->works, work);
    weir_work_untrack(&device->works, work);
    return WEIR_OK;
}

weir_status weir_hook_waited(struct device *device, struct work *slot, weir_work handle, weir_stream waiter)
{
    struct work *work = work_active(slot, handle);
    struct stream *stream;
    if (!work || work_captured(work))
        return WEIR_OK;
    if (!work_fenced(work))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "weir_work_waited comes after weir_work_enqueued");
    WEIR_TRY(
        weir_device_working_stream(device, waiter, &stream)); /* a captured wait would order nothing now */
    return work_active(slot, handle) ? weir_work_discharge(&device->works, work, stream) : WEIR_OK;
}

weir_status weir_hook_retired(struct device *device, struct work *slot, weir_work handle, weir_stream after)
{
    struct work *work = work_active(slot, handle);
    struct stream *stream;
    if (!work)
        return WEIR_OK;
    if (!work_captured(work) || work_fenced(work))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "weir_work_retired is for captured work, once");
    WEIR_TRY(weir_device_working_stream(device, after, &stream));
    return weir_work_fence_captured(&device->works, work, stream);
}
