/* The real driver: memory that other processes and devices use. */
#include "device/real.h"

#include <fcntl.h>
#include <string.h>

_Static_assert(sizeof(struct weir_legacy_handle) == sizeof(CUipcMemHandle), "a legacy handle is CUDA's");

static weir_status mapping_describe(weir_driver *driver, int device, weir_address address,
                                    struct weir_mapping *mapping)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
    CUdeviceptr base;
    weir_status status = VISIT_CALL(&visit, MemGetAddressRange, &base, &mapping->size, address);
    if (status == WEIR_OK) {
        mapping->address = base;
        mapping->legacy = weir_real_inspect_segment(visit.cuda, address).plain;
    }
    return visit_end(&visit, status);
}

static weir_status export_handle(struct visit *visit, weir_address address, int *descriptor)
{
    CUmemGenericAllocationHandle handle;
    WEIR_TRY(VISIT_CALL(visit, MemRetainAllocationHandle, &handle, (void *)address));
    weir_status status = VISIT_CALL(visit, MemExportToShareableHandle, descriptor, handle,
                                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    visit->cuda->MemRelease(handle);
    if (status != WEIR_OK)
        return WEIR_FAIL(status,
                         "%s; the memory must allow POSIX file descriptors, and ulimit -n a few more of them",
                         weir_last_error());
    fcntl(*descriptor, F_SETFD, FD_CLOEXEC);
    return WEIR_OK;
}

static weir_status mapping_export(weir_driver *driver, int device, weir_address address, int *descriptor)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
    return visit_end(&visit, export_handle(&visit, address, descriptor));
}

static weir_status handle_import(weir_driver *driver, int device, int descriptor, weir_handle *handle)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
    CUmemGenericAllocationHandle imported;
    WEIR_TRY(visit_end(&visit,
                       VISIT_CALL(&visit, MemImportFromShareableHandle, &imported,
                                  (void *)(uintptr_t)descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)));
    *handle = imported;
    return WEIR_OK;
}

static weir_status legacy_export(weir_driver *driver, int device, weir_address address,
                                 struct weir_legacy_handle *handle)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
    CUipcMemHandle exported = {0};
    WEIR_TRY(visit_end(&visit, VISIT_CALL(&visit, IpcGetMemHandle, &exported, address)));
    memcpy(handle, &exported, sizeof exported);
    return WEIR_OK;
}

static weir_status legacy_open(weir_driver *driver, int device, const struct weir_legacy_handle *handle,
                               weir_address *address)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
    CUipcMemHandle given;
    memcpy(&given, handle, sizeof given);
    CUdeviceptr opened;
    WEIR_TRY(visit_end(
        &visit, VISIT_CALL(&visit, IpcOpenMemHandle, &opened, given, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)));
    *address = opened;
    return WEIR_OK;
}

static weir_status legacy_close(weir_driver *driver, int device, weir_address address)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, IpcCloseMemHandle, address);
}

/* Freeing either kind of memory waits for every stream, as programs on a caching allocator count on, and
 * unlike cuCtxSynchronize it disturbs no capture. Host memory may wait for other devices too, so it serves
 * only on a card that is quite full. */
static weir_status allocate_and_free(struct visit *visit)
{
    CUdeviceptr byte;
    void *host_byte;
    if (visit->cuda->MemAlloc(&byte, 1) == CUDA_SUCCESS)
        return VISIT_CALL(visit, MemFree, byte);
    WEIR_TRY(
        VISIT_CALL(visit, MemHostAlloc, &host_byte, 1, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    return VISIT_CALL(visit, MemFreeHost, host_byte);
}

static weir_status synchronize(weir_driver *driver, int device)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
    return visit_end(&visit, allocate_and_free(&visit));
}

static weir_status open_context_to(weir_driver *driver, int device, int peer)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, peer, MODE_RELAXED));
    CUresult result = visit.cuda->CtxEnablePeerAccess(real_of(driver)->devices[device].context, 0);
    if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
        result = CUDA_SUCCESS;
    return visit_end(&visit, cuda_status(visit.cuda, peer, "cuCtxEnablePeerAccess", result));
}

static weir_status peer_allow(weir_driver *driver, int device, int peer)
{
    struct real_driver *real = real_of(driver);
    int can;
    WEIR_TRY(CUDA_CALL(&real->cuda, peer, DeviceCanAccessPeer, &can, real->devices[peer].handle,
                       real->devices[device].handle));
    if (!can)
        return WEIR_FAIL(WEIR_ERROR_INVALID_DEVICE,
                         "device %d has no direct path to the memory of device %d; see nvidia-smi topo -m",
                         peer, device);
    WEIR_TRY(open_context_to(driver, device, peer));
    real->devices[device].peers |= (uint64_t)1 << peer;
    return WEIR_OK;
}

static weir_status stream_create(weir_driver *driver, int device, weir_stream *stream)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, StreamCreate, stream, CU_STREAM_NON_BLOCKING);
}

static weir_status stream_destroy(weir_driver *driver, int device, weir_stream stream)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, StreamDestroy, stream);
}

void weir_real_add_sharing(weir_driver *table)
{
    table->mapping_describe = mapping_describe;
    table->mapping_export = mapping_export;
    table->handle_import = handle_import;
    table->legacy_export = legacy_export;
    table->legacy_open = legacy_open;
    table->legacy_close = legacy_close;
    table->synchronize = synchronize;
    table->peer_allow = peer_allow;
    table->stream_create = stream_create;
    table->stream_destroy = stream_destroy;
}
