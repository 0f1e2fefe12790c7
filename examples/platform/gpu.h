/* The state of a real GPU's machine. gpu_start.c sets it up and takes it down; gpu.c has its calls.
 *
 * Whatever might synchronise the device on first use is used once at the start, since behind a closed gate it
 * would hang. The opening thread has the context current, as in most programs. On other threads it is current
 * only during a call, so that Weir meets threads with no context too. */
#ifndef WEIR_EXAMPLES_GPU_H
#define WEIR_EXAMPLES_GPU_H

#include "fault.h"
#include "libraries.h"
#include "machine.h"

#define GPU_GATES 4096

enum gpu_kernel {
    GPU_FILL,
    GPU_COPY,
    GPU_EXPECT,
    GPU_DELAY,
    GPU_GATE,
    GPU_KERNELS
};

struct machine_gate {
    _Atomic uint32_t open;
};

struct machine_event {
    CUevent event;
    machine_event *next;
};

/* Host memory that kernels read and write. */
struct gpu_mailbox {
    _Atomic uint64_t wrong_word; /* the word found, and above it the word expected; or 0 */
    _Atomic uint64_t gate_abandoned;
    machine_gate gates[GPU_GATES]; /* a ring */
};

struct gpu {
    machine table;
    struct fault fault;
    struct cuda_library cuda;
    struct nccl_library nccl;
    bool has_nccl;
    char no_nccl_reason[MACHINE_TEXT_SIZE];
    int ordinal;
    CUdevice device;
    CUcontext context;
    CUmodule module;
    CUfunction kernels[GPU_KERNELS];
    struct gpu_mailbox *mailbox;
    CUdeviceptr mailbox_on_device;
    atomic_size_t gates_used;
    machine_event *_Atomic events;
    bool has_ballast;
    CUmemGenericAllocationHandle ballast;
};

/* Every entry but close. */
extern const machine gpu_table;

/* Each says whether result is a success, and sets the fault if not. The *_leave pair also undoes gpu_enter.
 */
void gpu_enter(struct gpu *gpu);
bool gpu_check(struct gpu *gpu, CUresult result, const char *call);
bool gpu_leave(struct gpu *gpu, CUresult result, const char *call);
bool gpu_leave_nccl(struct gpu *gpu, ncclResult_t result, const char *call);

/* Calls a function of the driver or of NCCL with the context current, and says whether it succeeded. */
#define CUDA(gpu, function, ...)                                                                             \
    (gpu_enter(gpu), gpu_leave(gpu, (gpu)->cuda.function(__VA_ARGS__), #function))
#define NCCL(gpu, function, ...)                                                                             \
    (gpu_enter(gpu), gpu_leave_nccl(gpu, (gpu)->nccl.function(__VA_ARGS__), #function))

#endif
