/* The real driver: NCCL's segments and registrations. NCCL acts on the runtime's current device, which
 * follows the current context, and may return with another one current. */
#include "device/real.h"

#include <string.h>

/* A failure is not remembered: the process may yet load NCCL. */
static weir_status load_nccl(struct real_driver *real)
{
    if (atomic_load(&real->nccl_loaded))
        return WEIR_OK;
    struct nccl_api nccl;
    WEIR_TRY(weir_nccl_load(real->nccl_path, &nccl));
    pthread_mutex_lock(&real->lock);
    if (!atomic_load(&real->nccl_loaded)) {
        real->nccl = nccl;
        atomic_store(&real->nccl_loaded, true);
    }
    pthread_mutex_unlock(&real->lock);
    return WEIR_OK;
}

static weir_status nccl_visit_begin(struct visit *visit, weir_driver *driver, int device)
{
    WEIR_TRY(load_nccl(real_of(driver)));
    return visit_begin(visit, driver, device, MODE_RELAXED);
}

static void restore_context(const struct cuda_api *cuda, CUcontext context)
{
    CUcontext current;
    if (cuda->CtxGetCurrent(&current) == CUDA_SUCCESS && current != context)
        cuda->CtxSetCurrent(context);
}

/* NCCL's latest warning, which holds the cause of a failure. */
static const char *last_warning(const struct nccl_api *nccl)
{
    const char *text = nccl->GetLastError(NULL);
    return text && *text ? text : "NCCL_DEBUG=WARN may tell more";
}

static weir_status nccl_failure(const struct nccl_api *nccl, weir_status status, const char *call,
                                ncclResult_t result)
{
    return WEIR_FAIL(status, "%s failed: %s: %s", call, nccl->GetErrorString(result), last_warning(nccl));
}

/* NCCL has one result for every CUDA error, so the device is asked whether it is lost or full. wanted is the
 * device memory that the call needed. */
static weir_status classify(struct visit *visit, const struct nccl_api *nccl, ncclResult_t result,
                            size_t wanted)
{
    if (result != ncclUnhandledCudaError)
        return WEIR_ERROR_NCCL;
    size_t available = SIZE_MAX, total;
    if (VISIT_CALL(visit, MemGetInfo, &available, &total) == WEIR_ERROR_DEVICE_LOST)
        return WEIR_ERROR_DEVICE_LOST;
    bool full = wanted && (available < wanted || strstr(last_warning(nccl), "out of memory"));
    return full ? WEIR_ERROR_OUT_OF_MEMORY : WEIR_ERROR_NCCL;
}

static weir_status nccl_visit_end(struct visit *visit, struct real_driver *real, const char *call,
                                  ncclResult_t result, size_t wanted)
{
    restore_context(visit->cuda, real->devices[visit->device].context);
    if (result == ncclSuccess)
        return visit_end(visit, WEIR_OK);
    weir_status status = classify(visit, &real->nccl, result, wanted);
    return visit_end(visit, nccl_failure(&real->nccl, status, call, result));
}

static weir_status segment_alloc(weir_driver *driver, int device, size_t size, weir_address *address)
{
    struct real_driver *real = real_of(driver);
    struct visit visit;
    WEIR_TRY(nccl_visit_begin(&visit, driver, device));
    void *pointer = NULL;
    WEIR_TRY(nccl_visit_end(&visit, real, "ncclMemAlloc", real->nccl.MemAlloc(&pointer, size), size));
    *address = (uintptr_t)pointer;
    return WEIR_OK;
}

static weir_status segment_free(weir_driver *driver, int device, weir_address address)
{
    struct real_driver *real = real_of(driver);
    struct visit visit;
    WEIR_TRY(nccl_visit_begin(&visit, driver, device));
    return nccl_visit_end(&visit, real, "ncclMemFree", real->nccl.MemFree((void *)address), 0);
}

static weir_status comm_register(weir_driver *driver, int device, weir_comm comm, weir_address address,
                                 size_t size, void **registration)
{
    struct real_driver *real = real_of(driver);
    struct visit visit;
    WEIR_TRY(nccl_visit_begin(&visit, driver, device));
    void *handle = NULL; /* NCCL may succeed without writing it */
    ncclResult_t result = real->nccl.CommRegister(comm, (void *)address, size, &handle);
    WEIR_TRY(nccl_visit_end(&visit, real, "ncclCommRegister", result, 0));
    *registration = handle;
    return WEIR_OK;
}

static weir_status comm_deregister(weir_driver *driver, int device, weir_comm comm, void *registration)
{
    if (!registration)
        return WEIR_OK;
    struct real_driver *real = real_of(driver);
    struct visit visit;
    WEIR_TRY(nccl_visit_begin(&visit, driver, device));
    return nccl_visit_end(&visit, real, "ncclCommDeregister", real->nccl.CommDeregister(comm, registration),
                          0);
}

static weir_status comm_device(weir_driver *driver, weir_comm comm, int *device)
{
    struct real_driver *real = real_of(driver);
    WEIR_TRY(load_nccl(real));
    CUcontext context;
    WEIR_TRY(CUDA_CALL(&real->cuda, -1, CtxGetCurrent, &context));
    ncclResult_t result = real->nccl.CommCuDevice(comm, device);
    restore_context(&real->cuda, context);
    return result == ncclSuccess ? WEIR_OK
                                 : nccl_failure(&real->nccl, WEIR_ERROR_NCCL, "ncclCommCuDevice", result);
}

void weir_real_add_nccl(weir_driver *table)
{
    table->segment_alloc = segment_alloc;
    table->segment_free = segment_free;
    table->comm_register = comm_register;
    table->comm_deregister = comm_deregister;
    table->comm_device = comm_device;
}
