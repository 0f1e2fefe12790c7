/* NCCL's entry points, found at run time.
 *
 * A communicator may be given only to the copy of NCCL that made it, so a copy that the process has loaded
 * comes before any other. The library is never unloaded. A loaded table is read-only. */
#ifndef WEIR_DEVICE_NCCL_API_H
#define WEIR_DEVICE_NCCL_API_H

#include <nccl.h>

#include <weir/status.h>

struct nccl_api {
    const char *(*GetErrorString)(ncclResult_t result);
    const char *(*GetLastError)(ncclComm_t comm);
    ncclResult_t (*MemAlloc)(void **pointer, size_t size);
    ncclResult_t (*MemFree)(void *pointer);
    ncclResult_t (*CommRegister)(ncclComm_t comm, void *buffer, size_t size, void **registration);
    ncclResult_t (*CommDeregister)(ncclComm_t comm, void *registration);
    ncclResult_t (*CommCuDevice)(ncclComm_t comm, int *device);
};

/* Every failure is WEIR_ERROR_NO_NCCL. */
weir_status weir_nccl_load(const char *path, struct nccl_api *nccl);

#endif
