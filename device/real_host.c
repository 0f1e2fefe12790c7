/* The real driver: page-locked host memory. */
#include "device/real.h"

#include <sys/mman.h>

#include "base/host_room.h"
#include "device/host_pages.h"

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

static bool registers_in_place(const struct real_driver *real)
{
    for (int i = 0; i < real->device_count; i++) {
        CUdevice handle;
        if (real->cuda.DeviceGet(&handle, i) != CUDA_SUCCESS ||
            !cuda_has(&real->cuda, handle, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM))
            return false;
    }
    return true;
}

static weir_status register_pages(weir_driver *driver, int device, void *memory, size_t size)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, MemHostRegister, memory, size,
                 CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
}

static weir_status unregister_pages(weir_driver *driver, int device, void *memory)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, MemHostUnregister, memory);
}

static weir_status allocate(weir_driver *driver, int device, void **memory, size_t size)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, MemHostAlloc, memory, size,
                 CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
}

/* Whatever keeps memory from being registered, the driver may still allocate it. */
static weir_status host_lock(weir_driver *driver, int device, struct weir_locked *locked)
{
    size_t size = locked->size;
    void *memory =
        size >= HOST_HUGE_PAGE && registers_in_place(real_of(driver)) ? weir_host_pages_map(size) : NULL;
    locked->registered = memory && register_pages(driver, device, memory, size) == WEIR_OK;
    if (memory && !locked->registered)
        munmap(memory, size);
    WEIR_TRY(locked->registered ? WEIR_OK : allocate(driver, device, &memory, size));
    locked->memory = memory;
    return WEIR_OK;
}

/* Programs rely on cuMemFreeHost's wait for the device, which unregistering does not promise. */
static weir_status host_unlock(weir_driver *driver, int device, const struct weir_locked *locked)
{
    if (!locked->registered)
        RETURN_VISIT(driver, device, MODE_RELAXED, MemFreeHost, locked->memory);
    WEIR_TRY(driver->synchronize(driver, device));
    WEIR_TRY(unregister_pages(driver, device, locked->memory));
    munmap(locked->memory, locked->size);
    return WEIR_OK;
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
