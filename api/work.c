#include <inttypes.h>

#include <weir/work.h>

#include "api/allocator.h"
#include "pools/comm_memory.h"

static weir_status check_info(const weir_work_info *info)
{
    if (info->struct_size < sizeof *info)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "struct_size is %zu; set it to sizeof(weir_work_info)",
                         info->struct_size);
    if (info->kind != WEIR_WORK_COLLECTIVE && info->kind != WEIR_WORK_POINT_TO_POINT)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%d is not a kind of work", (int)info->kind);
    if (info->buffer_count && !info->buffers)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "buffers is NULL, and buffer_count is %zu",
                         info->buffer_count);
    return WEIR_OK;
}

static struct block *block_at(const struct device *device, const void *pointer)
{
    return weir_table_get(&device->blocks, (uintptr_t)pointer);
}

/* The first buffer that is not a live block of this device, or NULL. */
static const void *find_stranger(const struct device *device, const weir_work_info *info)
{
    for (size_t i = 0; i < info->buffer_count; i++)
        if (info->buffers[i] && !block_at(device, info->buffers[i]))
            return info->buffers[i];
    return NULL;
}

static weir_status refuse_stranger(weir_allocator *allocator, const void *pointer, int ordinal)
{
    struct device *device;
    struct block *block;
    WEIR_TRY(weir_allocator_enter_block(allocator, pointer, &device, &block));
    return device_leave(device, WEIR_FAIL(WEIR_ERROR_INVALID_DEVICE,
                                          "buffer %p belongs to device %d, not to device %d", pointer,
                                          device->ordinal, ordinal));
}

static weir_status begin(struct device *device, const weir_work_info *info, weir_work *handle)
{
    struct stream *stream;
    WEIR_TRY(weir_device_stream(device, info->stream, &stream));
    WEIR_TRY(weir_stream_refuse_capture(&device->streams, stream));
    WEIR_TRY(weir_works_prepare(&device->works, info->buffer_count));
    if (info->comm)
        WEIR_TRY(weir_comm_pool_register(device, info->comm));
    struct work *work = weir_work_open(&device->works, stream, info->kind);
    for (size_t i = 0; i < info->buffer_count; i++)
        if (info->buffers[i])
            weir_work_add_buffer(&device->works, work, &block_at(device, info->buffers[i])->buffer);
    *handle = weir_work_handle(&device->works, work);
    return WEIR_OK;
}

weir_status weir_work_begin(weir_allocator *allocator, const weir_work_info *info, weir_work *work)
{
    struct device *device;
    REQUIRE_ARGUMENT(work);
    *work = (weir_work){0};
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(info);
    WEIR_TRY(check_info(info));
    WEIR_TRY(weir_allocator_enter(allocator, info->device, &device));
    const void *stranger = find_stranger(device, info);
    if (!stranger)
        return device_leave(device, begin(device, info, work));
    device_unlock(device);
    return refuse_stranger(allocator, stranger, info->device);
}

/* Takes no lock. */
static weir_status find_work(weir_allocator *allocator, weir_work handle, struct device **device,
                             struct work **work)
{
    WEIR_TRY(weir_allocator_refuse_fork(allocator));
    if (weir_allocator_peek(allocator, work_device(handle), device) != WEIR_OK || !*device ||
        !weir_work_find(&(*device)->works, handle, work))
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "work %#" PRIx64 " did not come from weir_work_begin",
                         handle.id);
    return WEIR_OK;
}

/* Looks twice, since the item may be forgotten until the lock is held. */
static weir_status enter_work(weir_allocator *allocator, weir_work handle, struct device **device,
                              struct work **work)
{
    WEIR_TRY(find_work(allocator, handle, device, work));
    WEIR_TRY(weir_allocator_enter(allocator, (*device)->ordinal, device));
    weir_work_find(&(*device)->works, handle, work);
    return WEIR_OK;
}

weir_status weir_work_enqueued(weir_allocator *allocator, weir_work work)
{
    struct device *device;
    struct work *item;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(enter_work(allocator, work, &device, &item));
    return device_leave(device, item ? weir_work_fence(&device->works, item) : WEIR_OK);
}

static weir_status discharge(struct device *device, weir_work handle, weir_stream waiter)
{
    struct stream *stream;
    struct work *work;
    WEIR_TRY(weir_device_stream(device, waiter, &stream)); /* which may forget the item */
    weir_work_find(&device->works, handle, &work);
    return work ? weir_work_discharge(&device->works, work, stream) : WEIR_OK;
}

weir_status weir_work_waited(weir_allocator *allocator, weir_work work, weir_stream stream)
{
    struct device *device;
    struct work *item;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(enter_work(allocator, work, &device, &item));
    return device_leave(device, discharge(device, work, stream));
}

weir_status weir_work_completed(weir_allocator *allocator, weir_work work)
{
    struct device *device;
    struct work *item;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(find_work(allocator, work, &device, &item));
    if (item)
        weir_work_complete(item, work);
    return WEIR_OK;
}

weir_status weir_work_failed(weir_allocator *allocator, weir_work work)
{
    struct device *device;
    struct work *item;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(find_work(allocator, work, &device, &item));
    atomic_store(&device->works.failed, true);
    return WEIR_OK;
}
