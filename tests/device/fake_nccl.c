#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The windows are declared here alike, whichever version's header this is. */
#define ncclCommWindowRegister header_window_register
#define ncclCommWindowDeregister header_window_deregister
#include <nccl.h>
#undef ncclCommWindowRegister
#undef ncclCommWindowDeregister
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size, void **win, int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, void *win);

#include "tests/device/fake.h"

/* Like NCCL at its worst, every call returns with another device current. */
static ncclResult_t finish(void)
{
    fake_set_current(&fake.contexts[fake_current() == &fake.contexts[0]]);
    return (ncclResult_t)fake.nccl_result;
}

static ncclResult_t device_call(const char *name)
{
    return fake_unsafe_call(name) == CUDA_SUCCESS ? finish() : ncclUnhandledCudaError;
}

ncclResult_t ncclGetVersion(int *version)
{
    fake.nccl_loads++;
    *version = fake.nccl_version;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    if (result == ncclRemoteError)
        return "remote process exited";
    return result == ncclUnhandledCudaError ? "unhandled cuda error" : "invalid usage";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return fake.nccl_warning;
}

#ifndef FAKE_WITHOUT_ALLOCATOR
static void log_like_nccl(void)
{
    const char *level = getenv("NCCL_DEBUG"), *path = getenv("NCCL_DEBUG_FILE");
    if (!level || strcmp(level, "INFO") != 0)
        return;
    FILE *log = path ? fopen(path, "w") : stdout;
    if (log)
        fputs("host:1:1 [0] NCCL INFO cudaDriverVersion 13000\n", log);
    if (log && path)
        fclose(log);
}

ncclResult_t ncclMemAlloc(void **ptr, size_t size)
{
    *ptr = (void *)FAKE_ADDRESS;
    log_like_nccl();
    bool rounds = fake.nccl_version < 22600 && fake.attributes[FAKE_MULTICAST_ATTRIBUTE];
    fake.segment_size = rounds ? FAKE_MULTICAST_GRANULARITY : size;
    fake.segments += !fake.nccl_result;
    return size == FAKE_GRANULARITY ? device_call("ncclMemAlloc") : ncclInvalidArgument;
}
#endif

ncclResult_t ncclMemFree(void *ptr)
{
    fake.segments--;
    return ptr == (void *)FAKE_ADDRESS ? device_call("ncclMemFree") : ncclInvalidArgument;
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle)
{
    if (buff != (void *)FAKE_ADDRESS || size != FAKE_GRANULARITY)
        return ncclInvalidArgument;
    if (!fake.nccl_skips_registration) {
        comm->registrations++;
        *handle = &comm->registrations;
    }
    return device_call("ncclCommRegister");
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
    if (handle != &comm->registrations)
        return ncclInvalidUsage;
    comm->registrations--;
    return device_call("ncclCommDeregister");
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    *device = comm->device;
    return finish();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    if (!comm)
        return ncclInvalidArgument;
    *asyncError = (ncclResult_t)comm->async_result;
    return ncclSuccess;
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size, void **win, int flags)
{
    if (!comm || buff != (void *)FAKE_ADDRESS || size != FAKE_GRANULARITY || flags != 1)
        return ncclInvalidArgument;
    if (fake.nccl_result == ncclInProgress)
        comm->late_window = win;
    else if (!fake.nccl_skips_registration && !fake.nccl_result)
        *win = &comm->windows;
    comm->windows += *win || comm->late_window;
    return device_call("ncclCommWindowRegister");
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, void *win)
{
    if (win != &comm->windows)
        return ncclInvalidUsage;
    comm->windows--;
    return device_call("ncclCommWindowDeregister");
}
