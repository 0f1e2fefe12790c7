/* NCCL's entry points, found at run time.
 *
 * A communicator may be given only to the copy of NCCL that made it, so a copy that the process has loaded
 * comes before any other. The library is never unloaded. A loaded table is read-only. */
#ifndef WEIR_DEVICE_NCCL_API_H
#define WEIR_DEVICE_NCCL_API_H

#include <nccl.h>

#include <weir/status.h>

#include "device/nccl_versions.h"

/* NCCL_WIN_COLL_SYMMETRIC, which the headers before 2.27 lack. */
enum {
    WINDOW_SYMMETRIC = 1
};

struct nccl_api {
    int version;      /* as NCCL_VERSION gives it from 2.9, such as 22809 */
    const char *file; /* the loader's name for the library */
    const char *(*GetErrorString)(ncclResult_t result);
    const char *(*GetLastError)(ncclComm_t comm);
    ncclResult_t (*MemAlloc)(void **pointer, size_t size);
    ncclResult_t (*MemFree)(void *pointer);
    ncclResult_t (*CommRegister)(ncclComm_t comm, void *buffer, size_t size, void **registration);
    ncclResult_t (*CommDeregister)(ncclComm_t comm, void *registration);
    ncclResult_t (*CommCuDevice)(ncclComm_t comm, int *device);
    ncclResult_t (*CommGetAsyncError)(ncclComm_t comm, ncclResult_t *state);

    /* NULL before 2.27. What a window points to differs between versions. */
    ncclResult_t (*CommWindowRegister)(ncclComm_t comm, void *buffer, size_t size, void **window, int flags);
    ncclResult_t (*CommWindowDeregister)(ncclComm_t comm, void *window);
};

/* Every failure is WEIR_ERROR_NO_NCCL, and leaves the version and the file set, to 0 and "" if not known. */
weir_status weir_nccl_load(const char *path, struct nccl_api *nccl);

#endif
