/* Opening and closing a real GPU's machine. */
#include "gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HARDWARE_QUEUES 32

/* The build turns kernels.ptx into a list of its bytes. */
static const char kernels_ptx[] = {
#include "kernels.ptx.inc"
    0};

static const char *const kernel_names[GPU_KERNELS] = {
    [GPU_FILL] = "fill",   [GPU_COPY] = "copy", [GPU_EXPECT] = "expect",
    [GPU_DELAY] = "delay", [GPU_GATE] = "gate",
};

static bool start_context(struct gpu *gpu)
{
    const struct cuda_library *cuda = &gpu->cuda;
    return gpu_check(gpu, cuda->cuDeviceGet(&gpu->device, gpu->ordinal), "cuDeviceGet") &&
           gpu_check(gpu, cuda->cuDevicePrimaryCtxRetain(&gpu->context, gpu->device),
                     "cuDevicePrimaryCtxRetain") &&
           gpu_check(gpu, cuda->cuCtxSetCurrent(gpu->context), "cuCtxSetCurrent");
}

static bool load_kernels(struct gpu *gpu)
{
    bool loaded = CUDA(gpu, cuModuleLoadData, &gpu->module, kernels_ptx);
    for (int i = 0; loaded && i < GPU_KERNELS; i++)
        loaded = CUDA(gpu, cuModuleGetFunction, &gpu->kernels[i], gpu->module, kernel_names[i]);
    return loaded;
}

static bool make_mailbox(struct gpu *gpu)
{
    void *mailbox = NULL;
    if (!CUDA(gpu, cuMemHostAlloc, &mailbox, sizeof *gpu->mailbox, CU_MEMHOSTALLOC_DEVICEMAP))
        return false;
    gpu->mailbox = memset(mailbox, 0, sizeof *gpu->mailbox);
    return CUDA(gpu, cuMemHostGetDevicePointer, &gpu->mailbox_on_device, mailbox, 0);
}

static void warm_kernels(machine *m)
{
    m->fill(m, NULL, NULL, 0, 0);
    m->copy(m, NULL, NULL, NULL, 0);
    m->expect(m, NULL, NULL, 0, 0);
    m->delay(m, CU_STREAM_PER_THREAD, 0);
    struct gpu *gpu = (struct gpu *)m;
    m->gate_open(m, &gpu->mailbox->gates[0]); /* beforehand, in case the first launch waits for its kernel */
    m->gate_close(m, NULL);
}

static void warm_queues(machine *m, int device)
{
    weir_stream streams[HARDWARE_QUEUES];
    for (int i = 0; i < HARDWARE_QUEUES; i++) {
        streams[i] = m->stream_create(m, device, false);
        m->delay(m, streams[i], 0);
    }
    m->synchronize(m);
    for (int i = 0; i < HARDWARE_QUEUES; i++)
        m->stream_destroy(m, streams[i]);
}

/* NCCL starts its copy of the CUDA runtime at its first call. A machine without NCCL still opens. */
static void warm_nccl(struct gpu *gpu)
{
    void *buffer = NULL;
    gpu->has_nccl = nccl_load(&gpu->nccl, gpu->no_nccl_reason);
    if (gpu->has_nccl && NCCL(gpu, ncclMemAlloc, &buffer, 1 << 20))
        NCCL(gpu, ncclMemFree, buffer);
}

static void drain(struct gpu *gpu)
{
    for (size_t i = 0; i < GPU_GATES; i++)
        gpu->table.gate_open(&gpu->table, &gpu->mailbox->gates[i]);
    gpu->table.synchronize(&gpu->table);
}

static void close_machine(machine *m)
{
    struct gpu *gpu = (struct gpu *)m;
    if (gpu->mailbox) {
        drain(gpu);
        CUDA(gpu, cuMemFreeHost, gpu->mailbox);
    }
    for (machine_event *event = gpu->events, *next; event; event = next) {
        next = event->next;
        CUDA(gpu, cuEventDestroy, event->event);
        free(event);
    }
    if (gpu->has_ballast)
        CUDA(gpu, cuMemRelease, gpu->ballast);
    if (gpu->module)
        CUDA(gpu, cuModuleUnload, gpu->module);
    if (gpu->context)
        gpu->cuda.cuDevicePrimaryCtxRelease(gpu->device);
    free(gpu);
}

static bool start(struct gpu *gpu, char *reason)
{
    if (!cuda_load(&gpu->cuda, reason))
        return false;
    if (start_context(gpu) && load_kernels(gpu) && make_mailbox(gpu)) {
        warm_nccl(gpu);
        warm_kernels(&gpu->table);
        warm_queues(&gpu->table, gpu->ordinal);
    }
    const char *fault = fault_text(&gpu->fault);
    if (fault)
        (void)snprintf(reason, MACHINE_TEXT_SIZE, "%s", fault);
    return !fault;
}

machine *machine_open_gpu(int device, char reason[MACHINE_TEXT_SIZE])
{
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        (void)snprintf(reason, MACHINE_TEXT_SIZE, "out of host memory");
        return NULL;
    }
    gpu->table = gpu_table;
    gpu->table.close = close_machine;
    gpu->ordinal = device;
    if (!start(gpu, reason)) {
        close_machine(&gpu->table);
        return NULL;
    }
    return &gpu->table;
}
