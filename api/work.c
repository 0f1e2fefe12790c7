#include <inttypes.h>

#include <weir/work.h>

#include "api/allocator.h"
#include "pools/comm/hooks.h"
#include "pools/wait.h"
#include "streams/work_events.h"

static weir_status check_info(const weir_work_info *info)
{
    if (info->struct_size < sizeof *info)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "struct_size is %zu; set it to sizeof(weir_work_info)",
                         info->struct_size);
    if (info->kind != WEIR_WORK_COLLECTIVE && info->kind != WEIR_WORK_POINT_TO_POINT)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%d is not a kind of work", (int)info->kind);
    if (info->flags & ~(uint32_t)(WEIR_WORK_ON_CURRENT_STREAM | WEIR_WORK_TIMED))
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "flags %#" PRIx32 " has a bit that is not known",
                         info->flags);
    if (info->buffer_count && !info->buffers)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "buffers is NULL, and buffer_count is %zu",
                         info->buffer_count);
    return WEIR_OK;
}

__attribute__((cold)) static weir_status refuse_stranger(weir_allocator *allocator, const void *pointer,
                                                         int ordinal)
{
    struct device *device;
    struct block *block;
    WEIR_TRY(weir_allocator_enter_block(allocator, pointer, &device, &block));
    return device_leave(device, WEIR_FAIL(WEIR_ERROR_INVALID_DEVICE,
                                          "buffer %p belongs to device %d, not to device %d", pointer,
                                          device->ordinal, ordinal));
}

weir_status weir_work_begin(weir_allocator *allocator, const weir_work_info *info, weir_work *work)
{
    struct device *device;
    const void *stranger = NULL;
    REQUIRE_ARGUMENT(work);
    *work = (weir_work){0};
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(info);
    WEIR_TRY(check_info(info));
    WEIR_TRY(weir_allocator_enter(allocator, info->device, &device));
    weir_status status = device_leave(device, weir_hook_begin(device, info, work, &stranger));
    return stranger ? refuse_stranger(allocator, stranger, info->device) : status;
}

__attribute__((cold)) static weir_status refuse_handle(const weir_allocator *allocator, weir_work handle)
{
    WEIR_TRY(weir_allocator_refuse_fork(allocator));
    return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "work %#" PRIx64 " did not come from weir_work_begin",
                     handle.id);
}

/* Takes no lock. */
static inline weir_status find_slot(weir_allocator *allocator, weir_work handle, struct device **device,
                                    struct work **slot)
{
    int ordinal = handle_device(handle);
    bool known = ordinal < allocator->device_count && !weir_allocator_forked(allocator);
    *device = known ? allocator->devices[ordinal] : NULL;
    *slot = *device ? slots_find(&(*device)->works.slots, handle) : NULL;
    return *slot ? WEIR_OK : refuse_handle(allocator, handle);
}

static inline weir_status enter_slot(weir_allocator *allocator, weir_work handle, struct device **device,
                                     struct work **slot)
{
    WEIR_TRY(find_slot(allocator, handle, device, slot));
    return device_enter(*device);
}

weir_status weir_work_enqueued(weir_allocator *allocator, weir_work work)
{
    struct device *device;
    struct work *slot;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(enter_slot(allocator, work, &device, &slot));
    return device_leave(device, weir_hook_enqueued(device, slot, work));
}

weir_status weir_work_waited(weir_allocator *allocator, weir_work work, weir_stream stream)
{
    struct device *device;
    struct work *slot;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(enter_slot(allocator, work, &device, &slot));
    return device_leave(device, weir_hook_waited(device, slot, work, stream));
}

weir_status weir_work_retired(weir_allocator *allocator, weir_work work, weir_stream stream)
{
    struct device *device;
    struct work *slot;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(enter_slot(allocator, work, &device, &slot));
    return device_leave(device, weir_hook_retired(device, slot, work, stream));
}

weir_status weir_work_completed(weir_allocator *allocator, weir_work work)
{
    struct device *device;
    struct work *slot;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(find_slot(allocator, work, &device, &slot));
    weir_entry_complete(&slot->entry, handle_generation(work));
    weir_try_emitting_work_end(&device->works, slot);
    return WEIR_OK;
}

weir_status weir_work_failed(weir_allocator *allocator, weir_work work, weir_work_failure failure)
{
    struct device *device;
    struct work *slot;
    REQUIRE_ARGUMENT(allocator);
    if (failure < WEIR_FAILURE_TIMEOUT || failure > WEIR_FAILURE_ABORTED)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%d is not a kind of failure", (int)failure);
    WEIR_TRY(find_slot(allocator, work, &device, &slot));
    weir_work_fail(&device->works, slot, handle_generation(work), failure);
    return WEIR_OK;
}

static weir_status poll_device(struct device *device)
{
    uint64_t advances = device->streams.clock.advances,
             blocks = device_total(device, WEIR_GAUGE_ACTIVE_BLOCKS);
    WEIR_TRY(weir_poll(device));
    WEIR_TRY(weir_collect(device));
    if (device->streams.clock.advances != advances ||
        device_total(device, WEIR_GAUGE_ACTIVE_BLOCKS) != blocks)
        emit_poll(device_trace(device));
    return WEIR_OK;
}

weir_status weir_work_poll(weir_allocator *allocator, int device)
{
    struct device *started;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(weir_allocator_peek(allocator, device, &started));
    if (!started)
        return WEIR_OK;
    WEIR_TRY(device_enter(started));
    return device_leave(started, poll_device(started));
}
