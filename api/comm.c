#include <weir/comm.h>

#include "api/allocator.h"
#include "pools/comm_memory.h"

weir_status weir_comm_attach(weir_allocator *allocator, int device, weir_comm comm)
{
    struct device *entered;
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(comm);
    WEIR_TRY(weir_allocator_enter(allocator, device, &entered));
    return device_leave(entered, weir_comm_pool_attach(entered, comm));
}

weir_status weir_comm_detach(weir_allocator *allocator, int device, weir_comm comm)
{
    struct device *entered;
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(comm);
    WEIR_TRY(weir_allocator_enter(allocator, device, &entered));
    return device_leave(entered, weir_comm_pool_detach(entered, comm));
}

weir_status weir_comm_trim(weir_allocator *allocator, int device)
{
    struct device *entered;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(weir_allocator_enter(allocator, device, &entered));
    return device_leave(entered, weir_comm_pool_trim(entered));
}

weir_status weir_comm_reset(weir_allocator *allocator, int device)
{
    struct device *entered;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(weir_allocator_enter(allocator, device, &entered));
    weir_comm_pool_reset(entered);
    return device_leave(entered, WEIR_OK);
}

weir_status weir_comm_digest(weir_allocator *allocator, int device, uint64_t *digest)
{
    struct device *entered;
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(digest);
    WEIR_TRY(weir_allocator_enter(allocator, device, &entered));
    *digest = entered->comm.digest;
    return device_leave(entered, WEIR_OK);
}

weir_status weir_comm_locate(weir_allocator *allocator, const void *pointer, uint64_t *segment,
                             size_t *offset)
{
    struct device *device;
    struct block *block;
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(segment);
    REQUIRE_ARGUMENT(offset);
    WEIR_TRY(weir_allocator_enter_block(allocator, pointer, &device, &block));
    if (!block->piece)
        return device_leave(
            device, WEIR_FAIL(WEIR_ERROR_INVALID_POINTER,
                              "%p is a block of the compute pool, not of the communication pool", pointer));
    *segment = block->piece->segment->number;
    *offset = block->piece->offset;
    return device_leave(device, WEIR_OK);
}
