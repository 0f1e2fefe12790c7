/* The CUDA driver and NCCL, loaded at run time so that a program starts on a machine with neither. */
#ifndef WEIR_EXAMPLES_LIBRARIES_H
#define WEIR_EXAMPLES_LIBRARIES_H

#include "machine.h"

#include <cuda.h>
#include <nccl.h>

#define CUDA_FUNCTIONS(X)                                                                                    \
    X(cuCtxPopCurrent)                                                                                       \
    X(cuCtxPushCurrent)                                                                                      \
    X(cuCtxSetCurrent)                                                                                       \
    X(cuCtxSynchronize)                                                                                      \
    X(cuDeviceGet)                                                                                           \
    X(cuDeviceGetCount)                                                                                      \
    X(cuDevicePrimaryCtxRelease)                                                                             \
    X(cuDevicePrimaryCtxRetain)                                                                              \
    X(cuEventCreate)                                                                                         \
    X(cuEventDestroy)                                                                                        \
    X(cuEventQuery)                                                                                          \
    X(cuEventRecord)                                                                                         \
    X(cuGetErrorName)                                                                                        \
    X(cuGraphDestroy)                                                                                        \
    X(cuGraphExecDestroy)                                                                                    \
    X(cuGraphInstantiateWithFlags)                                                                           \
    X(cuGraphLaunch)                                                                                         \
    X(cuInit)                                                                                                \
    X(cuLaunchKernel)                                                                                        \
    X(cuMemCreate)                                                                                           \
    X(cuMemFreeHost)                                                                                         \
    X(cuMemGetAllocationGranularity)                                                                         \
    X(cuMemGetInfo)                                                                                          \
    X(cuMemHostAlloc)                                                                                        \
    X(cuMemHostGetDevicePointer)                                                                             \
    X(cuMemRelease)                                                                                          \
    X(cuModuleGetFunction)                                                                                   \
    X(cuModuleLoadData)                                                                                      \
    X(cuModuleUnload)                                                                                        \
    X(cuStreamBeginCapture)                                                                                  \
    X(cuStreamCreate)                                                                                        \
    X(cuStreamDestroy)                                                                                       \
    X(cuStreamEndCapture)                                                                                    \
    X(cuStreamSynchronize)                                                                                   \
    X(cuStreamWaitEvent)

#define NCCL_FUNCTIONS(X)                                                                                    \
    X(ncclAllReduce)                                                                                         \
    X(ncclCommAbort)                                                                                         \
    X(ncclCommDestroy)                                                                                       \
    X(ncclCommGetAsyncError)                                                                                 \
    X(ncclCommInitRank)                                                                                      \
    X(ncclGetErrorString)                                                                                    \
    X(ncclGetLastError)                                                                                      \
    X(ncclGetUniqueId)                                                                                       \
    X(ncclMemAlloc)                                                                                          \
    X(ncclMemFree)

/* cuda.h turns some names into versioned ones, such as cuMemGetInfo_v2. Fields and symbols both follow it. */
#define LIBRARY_FIELD(name) __typeof__(name) *(name);

struct cuda_library {
    CUDA_FUNCTIONS(LIBRARY_FIELD)
};

struct nccl_library {
    NCCL_FUNCTIONS(LIBRARY_FIELD)
};

/* Neither library is ever unloaded. cuda_load also starts the driver. */
bool cuda_load(struct cuda_library *cuda, char reason[MACHINE_TEXT_SIZE]);
bool nccl_load(struct nccl_library *library, char reason[MACHINE_TEXT_SIZE]);

const char *cuda_error_name(const struct cuda_library *cuda, CUresult result);

#endif
