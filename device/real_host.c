/* The real driver: page-locked host memory. */
#include "device/real.h"

#include "base/host_room.h"

static weir_status device_active(weir_driver *driver, int device, bool *active)
{
    const struct cuda_api *cuda = &real_of(driver)->cuda;
    CUdevice handle;
    unsigned flags;
    int state = 0;
    WEIR_TRY(CUDA_CALL(cuda, device, DeviceGet, &handle, device));
    WEIR_TRY(CUDA_CALL(cuda, device, DevicePrimaryCtxGetState, handle, &flags, &state));
    *active = state != 0;
    return WEIR_OK;
}

static weir_status host_lock(weir_driver *driver, int device, size_t size, void **memory)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, MemHostAlloc, memory, size,
                 CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
}

static weir_status host_unlock(weir_driver *driver, int device, void *memory)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, MemFreeHost, memory);
}

static uint64_t host_room(weir_driver *driver)
{
    (void)driver;
    return weir_host_room("");
}

void weir_real_add_host(weir_driver *table)
{
    table->device_active = device_active;
    table->host_lock = host_lock;
    table->host_unlock = host_unlock;
    table->host_room = host_room;
}
