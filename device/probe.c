#include "device/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/real.h"
#include "device/shim_interface.h"

#define KEEP_ERROR(field) snprintf(field, sizeof(field), "%s", weir_last_error())

struct prober {
    struct probe *probe;
    struct cuda_api cuda;
    struct nccl_api nccl;
};

static void note_trial(struct trial *trial, weir_status status)
{
    if (status == WEIR_OK) {
        trial->outcome = TRIAL_WORKED;
        return;
    }
    trial->outcome = status == WEIR_ERROR_OUT_OF_MEMORY ? TRIAL_INCONCLUSIVE : TRIAL_REFUSED;
    KEEP_ERROR(trial->error);
}

static CUmemAllocationProp page_of(CUdevice handle, int handle_types)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = (CUmemAllocationHandleType)handle_types,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = handle}};
}

static void read_abilities(const struct cuda_api *cuda, CUdevice handle, struct probe_device *device)
{
#define HAS(attribute) cuda_has(cuda, handle, attribute)
    device->virtual_memory = HAS(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    device->multicast = cuda->MulticastGetGranularity && HAS(ATTRIBUTE_MULTICAST_SUPPORTED);
    device->rdma = HAS(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED);
    device->rdma_with_virtual_memory = HAS(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    device->dma_buf = HAS(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
    device->posix_fd.advertised = HAS(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    device->fabric.advertised = HAS(ATTRIBUTE_FABRIC_SUPPORTED);
}

static weir_status read_identity(const struct cuda_api *cuda, int ordinal, CUdevice handle,
                                 struct probe_device *device)
{
    WEIR_TRY(CUDA_CALL(cuda, ordinal, DeviceGetName, device->name, (int)sizeof device->name - 1, handle));
    WEIR_TRY(CUDA_CALL(cuda, ordinal, DeviceTotalMem, &device->total_bytes, handle));
    WEIR_TRY(CUDA_CALL(cuda, ordinal, DeviceGetAttribute, &device->capability_major,
                       CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle));
    return CUDA_CALL(cuda, ordinal, DeviceGetAttribute, &device->capability_minor,
                     CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle);
}

static weir_status read_peers(const struct prober *prober, int ordinal, CUdevice handle, uint64_t *peers)
{
    for (int other = 0; other < prober->probe->device_count; other++) {
        CUdevice peer;
        int can = 0;
        if (other == ordinal)
            continue;
        WEIR_TRY(CUDA_CALL(&prober->cuda, other, DeviceGet, &peer, other));
        WEIR_TRY(CUDA_CALL(&prober->cuda, ordinal, DeviceCanAccessPeer, &can, handle, peer));
        *peers |= (uint64_t)(can != 0) << other;
    }
    return WEIR_OK;
}

static weir_status read_granularities(const struct prober *prober, int ordinal, CUdevice handle)
{
    const struct cuda_api *cuda = &prober->cuda;
    struct probe_device *device = &prober->probe->devices[ordinal];
    CUmemAllocationProp page = page_of(handle, 0);
    WEIR_TRY(CUDA_CALL(cuda, ordinal, MemGetAllocationGranularity, &device->least_granularity, &page,
                       CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    WEIR_TRY(CUDA_CALL(cuda, ordinal, MemGetAllocationGranularity, &device->granularity, &page,
                       CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    struct multicast_properties group = {.devices = (unsigned)prober->probe->device_count,
                                         .size = device->granularity,
                                         .handle_types = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
    size_t granularity;
    if (device->multicast && cuda->MulticastGetGranularity(&granularity, &group,
                                                           MULTICAST_GRANULARITY_RECOMMENDED) == CUDA_SUCCESS)
        device->multicast_granularity = granularity;
    return WEIR_OK;
}

static void try_handle_type(const struct prober *prober, int ordinal, CUdevice handle, int type,
                            struct probe_handle_type *facts)
{
    if (!facts->advertised)
        return;
    CUmemAllocationProp page = page_of(handle, type);
    CUmemGenericAllocationHandle made;
    size_t size = prober->probe->devices[ordinal].granularity;
    note_trial(&facts->creation, CUDA_CALL(&prober->cuda, ordinal, MemCreate, &made, size, &page, 0));
    if (facts->creation.outcome == TRIAL_WORKED)
        prober->cuda.MemRelease(made);
}

/* NCCL gives one result for a full device and for any other CUDA error, so a failure proves nothing. */
static void try_segment(const struct prober *prober, CUcontext context, size_t size)
{
    struct probe_segment *segment = &prober->probe->segment;
    void *pointer = NULL;
    segment->asked = size;
    ncclResult_t result = prober->nccl.MemAlloc(&pointer, size);
    prober->cuda.CtxSetCurrent(context);
    if (result != ncclSuccess) {
        segment->trial.outcome = TRIAL_INCONCLUSIVE;
        snprintf(segment->trial.error, sizeof segment->trial.error, "%s: %s",
                 prober->nccl.GetErrorString(result), prober->nccl.GetLastError(NULL));
        return;
    }
    struct segment_facts facts = weir_real_inspect_segment(&prober->cuda, (uintptr_t)pointer);
    segment->trial.outcome = TRIAL_WORKED;
    segment->plain = facts.plain;
    segment->given = facts.size;
    prober->nccl.MemFree(pointer);
}

static weir_status make_trials(const struct prober *prober, int ordinal, CUdevice handle, CUcontext context)
{
    struct probe *probe = prober->probe;
    struct probe_device *device = &probe->devices[ordinal];
    WEIR_TRY(read_granularities(prober, ordinal, handle));
    try_handle_type(prober, ordinal, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, &device->posix_fd);
    try_handle_type(prober, ordinal, handle, HANDLE_TYPE_FABRIC, &device->fabric);
    if (!*probe->nccl.error && probe->segment.trial.outcome == TRIAL_NOT_MADE)
        try_segment(prober, context, device->granularity);
    return WEIR_OK;
}

static weir_status open_for_trials(const struct prober *prober, int ordinal, CUdevice handle)
{
    const struct cuda_api *cuda = &prober->cuda;
    CUcontext context;
    WEIR_TRY(CUDA_CALL(cuda, ordinal, DevicePrimaryCtxRetain, &context, handle));
    weir_status status = CUDA_CALL(cuda, ordinal, CtxPushCurrent, context);
    if (status == WEIR_OK) {
        status = make_trials(prober, ordinal, handle, context);
        cuda->CtxPopCurrent(&context);
    }
    cuda->DevicePrimaryCtxRelease(handle);
    return status;
}

static weir_status probe_device(const struct prober *prober, int ordinal)
{
    struct probe_device *device = &prober->probe->devices[ordinal];
    CUdevice handle;
    WEIR_TRY(CUDA_CALL(&prober->cuda, ordinal, DeviceGet, &handle, ordinal));
    read_abilities(&prober->cuda, handle, device);
    WEIR_TRY(read_peers(prober, ordinal, handle, &device->peers));
    WEIR_TRY(read_identity(&prober->cuda, ordinal, handle, device));
    return device->virtual_memory ? open_for_trials(prober, ordinal, handle) : WEIR_OK;
}

static void probe_nccl(struct prober *prober, const char *path)
{
    struct probe *probe = prober->probe;
    if (weir_nccl_load(path, &prober->nccl) != WEIR_OK)
        KEEP_ERROR(probe->nccl.error);
    probe->nccl.version = prober->nccl.version;
    char *resolved = realpath(prober->nccl.file, NULL);
    snprintf(probe->nccl_path, sizeof probe->nccl_path, "%s", resolved ? resolved : prober->nccl.file);
    free(resolved);
}

static weir_status probe_driver(struct prober *prober, const char *path)
{
    struct probe *probe = prober->probe;
    weir_status status = weir_cuda_load(path, &prober->cuda);
    probe->driver.version = prober->cuda.version;
    probe->context_fence = prober->cuda.CtxRecordEvent != NULL;
    probe->shim = prober->cuda.shim && prober->cuda.shim->is_complete();
    WEIR_TRY(status);
    int count;
    WEIR_TRY(weir_real_count_devices(&prober->cuda, &count));
    probe->device_count = count < PROBE_MOST_DEVICES ? count : PROBE_MOST_DEVICES;
    return WEIR_OK;
}

void weir_probe(const char *cuda_path, const char *nccl_path, struct probe *probe)
{
    memset(probe, 0, sizeof *probe);
    struct prober prober = {.probe = probe};
    if (probe_driver(&prober, cuda_path) != WEIR_OK)
        KEEP_ERROR(probe->driver.error);
    probe_nccl(&prober, nccl_path);
    for (int ordinal = 0; ordinal < probe->device_count; ordinal++)
        if (probe_device(&prober, ordinal) != WEIR_OK)
            KEEP_ERROR(probe->devices[ordinal].error);
}
