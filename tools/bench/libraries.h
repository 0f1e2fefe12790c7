/* The CUDA driver and NCCL, found at run time, so that the command starts without them. Every failure ends
 * the process. */
#ifndef WEIR_TOOLS_BENCH_LIBRARIES_H
#define WEIR_TOOLS_BENCH_LIBRARIES_H

#include <cudaTypedefs.h>
#include <nccl.h>

#include "tools/bench/fail.h"

/* Each with the version that introduced its signature. */
#define DRIVER_FUNCTIONS(X)                                                                                  \
    X(GetErrorString, 6000)                                                                                  \
    X(Init, 2000)                                                                                            \
    X(DeviceGetCount, 2000)                                                                                  \
    X(DeviceGet, 2000)                                                                                       \
    X(DeviceGetName, 2000)                                                                                   \
    X(DeviceGetUuid, 11040)                                                                                  \
    X(DeviceGetPCIBusId, 4010)                                                                               \
    X(DevicePrimaryCtxRetain, 7000)                                                                          \
    X(CtxSetCurrent, 4000)                                                                                   \
    X(CtxGetStreamPriorityRange, 5050)                                                                       \
    X(StreamCreateWithPriority, 5050)                                                                        \
    X(StreamDestroy, 4000)                                                                                   \
    X(StreamSynchronize, 2000)                                                                               \
    X(StreamWaitEvent, 3020)                                                                                 \
    X(EventCreate, 2000)                                                                                     \
    X(EventDestroy, 4000)                                                                                    \
    X(EventRecord, 2000)                                                                                     \
    X(EventSynchronize, 2000)                                                                                \
    X(EventElapsedTime, 2000)                                                                                \
    X(MemAlloc, 3020)                                                                                        \
    X(MemFree, 3020)                                                                                         \
    X(MemHostAlloc, 2020)                                                                                    \
    X(MemFreeHost, 2000)                                                                                     \
    X(MemcpyHtoDAsync, 3020)                                                                                 \
    X(MemcpyDtoHAsync, 3020)                                                                                 \
    X(MemsetD8Async, 3020)

#define NCCL_FUNCTIONS(X)                                                                                    \
    X(GetVersion)                                                                                            \
    X(GetErrorString)                                                                                        \
    X(GetLastError)                                                                                          \
    X(GetUniqueId)                                                                                           \
    X(CommInitRankConfig)                                                                                    \
    X(CommGetAsyncError)                                                                                     \
    X(CommFinalize)                                                                                          \
    X(CommDestroy)                                                                                           \
    X(AllReduce)                                                                                             \
    X(AllGather)                                                                                             \
    X(ReduceScatter)                                                                                         \
    X(Send)                                                                                                  \
    X(Recv)                                                                                                  \
    X(GroupStart)                                                                                            \
    X(GroupEnd)

extern struct driver_functions {
#define DRIVER_MEMBER(name, version) PFN_cu##name##_v##version name;
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
} driver;

extern struct nccl_functions {
#define NCCL_MEMBER(name) __typeof__(nccl##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    NCCL_FUNCTIONS(NCCL_MEMBER)
    const char *file;
} nccl;

/* Loads both, as Weir's options say, and gives the number of GPUs. With none, the status is EXIT_NO_GPU.
 * usual_nccl serves unless the options name one; NULL leaves it to the loader. */
int libraries_load(const char *usual_nccl);

/* Fills a pointer to a function, and says whether the library has it. */
bool library_find(void *library, const char *name, void *function);

void check_driver(CUresult result, const char *call);
#define DRIVER(name, ...) check_driver(driver.name(__VA_ARGS__), "cu" #name)

/* ncclInProgress passes. */
void check_nccl(ncclResult_t result, const char *call);
#define NCCL(call) check_nccl(call, #call)

#endif
