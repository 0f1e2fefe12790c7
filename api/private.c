#include <inttypes.h>

#include <weir/private.h>

#include "api/record.h"
#include "pools/budget.h"
#include "pools/events.h"
#include "pools/pressure.h"
#include "pools/private/memory.h"

static weir_status enter(const weir_private_pool *pool)
{
    WEIR_TRY(weir_allocator_refuse_fork(pool->allocator));
    return device_enter(pool->device);
}

static weir_status check_flags(uint32_t flags)
{
    if (flags & ~(uint32_t)(WEIR_PRIVATE_TRIMMABLE | WEIR_PRIVATE_NO_SPLIT))
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "flags %#" PRIx32 " has a bit that is not known",
                         flags);
    return WEIR_OK;
}

static weir_status check_info(const weir_private_info *info)
{
    if (info->struct_size < sizeof *info)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT,
                         "struct_size is %zu; set it to sizeof(weir_private_info)", info->struct_size);
    if (!info->allocate != !info->release)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT,
                         "allocate and release must both be set, or both be NULL");
    return check_flags(info->flags);
}

weir_status weir_private_create(weir_allocator *allocator, const weir_private_info *info,
                                weir_private_pool **pool)
{
    struct device *device;
    REQUIRE_ARGUMENT(pool);
    *pool = NULL;
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(info);
    WEIR_TRY(check_info(info));
    WEIR_TRY(weir_allocator_enter(allocator, info->device, &device));
    weir_status status = weir_private_pool_open(device, info, pool);
    if (*pool)
        (*pool)->allocator = allocator;
    return device_leave(device, status);
}

weir_status weir_private_set_flags(weir_private_pool *pool, uint32_t flags)
{
    REQUIRE_ARGUMENT(pool);
    WEIR_TRY(check_flags(flags));
    WEIR_TRY(enter(pool));
    bool changed = pool->info.flags != flags;
    pool->info.flags = flags;
    if (changed)
        weir_emit_private_pool(pool);
    return device_leave(pool->device, WEIR_OK);
}

weir_status weir_private_release(weir_private_pool *pool)
{
    if (!pool || weir_allocator_forked(pool->allocator))
        return WEIR_OK;
    struct device *device = pool->device;
    device_lock(device);
    weir_private_pool_release(pool);
    return device_leave(device, WEIR_OK);
}

static weir_status allocate_on(weir_private_pool *pool, size_t size, weir_stream handle, bool may_grow,
                               weir_address *address)
{
    struct device *device = pool->device;
    struct stream *stream;
    weir_status status = weir_device_stream(device, handle, &stream);
    if (status == WEIR_ERROR_CAPTURING)
        return WEIR_FAIL(status, "stream %p is capturing, so it needs weir_retain_stream first",
                         (void *)handle);
    WEIR_TRY(status);
    stream_ref(stream);
    if (size <= (pool->info.allocate ? BIN_SIZE_LIMIT : device->heap.card_bytes))
        status = weir_private_pool_alloc(pool, size, stream, may_grow, address);
    else if (may_grow)
        status = weir_budget_exhausted(device, &device->stats[WEIR_POOL_PRIVATE], size);
    if (status == WEIR_ERROR_OUT_OF_MEMORY && trace_running(device_trace(device)))
        weir_emit_out_of_memory(device, pool->number, stream, size);
    stream_unref(stream);
    return status;
}

static weir_status allocate(weir_private_pool *pool, size_t size, weir_stream stream, bool may_grow,
                            void **pointer)
{
    weir_address address = 0;
    WEIR_TRY(enter(pool));
    weir_status status = size ? allocate_on(pool, size, stream, may_grow, &address) : WEIR_OK;
    *pointer = (void *)(uintptr_t)address;
    return allocation_leave(pool->allocator, pool->device, status);
}

weir_status weir_private_alloc(weir_private_pool *pool, size_t size, weir_stream stream, void **pointer)
{
    REQUIRE_ARGUMENT(pointer);
    *pointer = NULL;
    REQUIRE_ARGUMENT(pool);
    return allocate(pool, size, stream, true, pointer);
}

weir_status weir_private_try_alloc(weir_private_pool *pool, size_t size, weir_stream stream, void **pointer)
{
    REQUIRE_ARGUMENT(pointer);
    *pointer = NULL;
    REQUIRE_ARGUMENT(pool);
    return allocate(pool, size, stream, false, pointer);
}

weir_status weir_private_alloc_at(weir_private_pool *pool, void *pointer, size_t size, size_t requested)
{
    REQUIRE_ARGUMENT(pool);
    REQUIRE_ARGUMENT(pointer);
    if (!requested || requested > size || size % WEIR_ALIGNMENT)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "no block has size %zu for a request of %zu", size,
                         requested);
    if ((uintptr_t)pointer % WEIR_ALIGNMENT)
        return WEIR_FAIL(WEIR_ERROR_INVALID_POINTER, "%p is not aligned as a block is", pointer);
    WEIR_TRY(enter(pool));
    return device_leave(pool->device, weir_private_pool_alloc_at(pool, (uintptr_t)pointer, size, requested));
}

weir_status weir_private_trim(weir_allocator *allocator, int device)
{
    struct device *started;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(weir_allocator_peek(allocator, device, &started));
    if (!started)
        return WEIR_OK;
    WEIR_TRY(device_enter(started));
    return device_leave(started, weir_trim_private_pools(started));
}

static void set_captures(struct device *device, size_t captures)
{
    device->streams.captures = captures;
    EMIT(device_trace(device), EVENT_CAPTURES, .value = captures);
}

weir_status weir_captures_begin(weir_allocator *allocator, int device)
{
    struct device *entered;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(weir_allocator_enter(allocator, device, &entered));
    /* What was freed before can then still change hands. */
    weir_status status = weir_fences_mark(&entered->streams, NULL);
    if (status == WEIR_OK)
        set_captures(entered, entered->streams.captures + 1);
    return device_leave(entered, status);
}

weir_status weir_captures_end(weir_allocator *allocator, int device)
{
    struct device *started;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(weir_allocator_peek(allocator, device, &started));
    bool matched = false;
    if (started) {
        device_lock(started);
        matched = started->streams.captures > 0;
        if (matched)
            set_captures(started, started->streams.captures - 1);
        device_unlock(started);
    }
    return matched ? WEIR_OK
                   : WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "weir_captures_end has no weir_captures_begin");
}
