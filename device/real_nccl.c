/* The real driver: NCCL's segments and registrations. NCCL acts on the runtime's current device, which
 * follows the current context, and may return with another one current. */
#include "device/real.h"

#include <string.h>

#include "base/bytes.h"
#include "base/log.h"
#include "device/shim.h"

/* A failure is not remembered: the process may yet load NCCL. */
__attribute__((cold, noinline)) static weir_status publish_nccl(struct real_driver *real)
{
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

static weir_status load_nccl(struct real_driver *real)
{
    return atomic_load(&real->nccl_loaded) ? WEIR_OK : publish_nccl(real);
}

static weir_status nccl_visit_begin(struct visit *visit, weir_driver *driver, int device)
{
    WEIR_TRY(load_nccl(real_of(driver)));
    WEIR_TRY(visit_begin(visit, driver, device, MODE_RELAXED));
    shim_own_calls_begin(visit->cuda->shim);
    return WEIR_OK;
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
    shim_own_calls_end(visit->cuda->shim);
    restore_context(visit->cuda, real->devices[visit->device].context);
    if (result == ncclSuccess)
        return visit_end(visit, WEIR_OK);
    weir_status status = classify(visit, &real->nccl, result, wanted);
    return visit_end(visit, nccl_failure(&real->nccl, status, call, result));
}

struct segment_facts weir_real_inspect_segment(const struct cuda_api *cuda, weir_address address)
{
    int legacy = 0; /* only cudaMalloc's memory can be shared the legacy way */
    if (cuda->PointerGetAttribute(&legacy, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, address) !=
        CUDA_SUCCESS)
        legacy = 0;
    CUdeviceptr base;
    size_t size;
    if (cuda->MemGetAddressRange(&base, &size, address) != CUDA_SUCCESS)
        size = 0;
    return (struct segment_facts){.plain = legacy != 0, .size = size};
}

static void warn_of_surprises(struct real_driver *real, struct segment_facts facts, size_t size)
{
    if (facts.plain && !atomic_exchange(&real->warned_of_plain_memory, true))
        weir_log(
            WEIR_LOG_WARNING,
            "ncclMemAlloc gave cudaMalloc memory, as it does under NCCL_CUMEM_ENABLE=0: collectives will "
            "copy, and releasing a segment will wait for the whole device; see weir doctor");
    if (facts.size > size && !atomic_exchange(&real->warned_of_rounding, true))
        weir_log(WEIR_LOG_WARNING,
                 "NCCL %d.%d.%d rounded a segment of %s up to %s, and Weir does not count the excess",
                 NCCL_PARTS(real->nccl.version), BYTES_TEXT(size), BYTES_TEXT(facts.size));
}

static weir_status segment_granularity(weir_driver *driver, int device, size_t *granularity)
{
    struct real_driver *real = real_of(driver);
    const struct real_device *state = &real->devices[device];
    WEIR_TRY(load_nccl(real));
    *granularity = state->info.granularity;
    if (real->nccl.version >= NCCL_WITH_FINE_SEGMENTS || !real->cuda.MulticastGetGranularity ||
        !cuda_has(&real->cuda, state->handle, ATTRIBUTE_MULTICAST_SUPPORTED))
        return WEIR_OK;
    struct multicast_properties group = {.devices = (unsigned)real->device_count,
                                         .size = state->info.granularity,
                                         .handle_types = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
    RETURN_VISIT(driver, device, MODE_RELAXED, MulticastGetGranularity, granularity, &group,
                 MULTICAST_GRANULARITY_RECOMMENDED);
}

static weir_status segment_alloc(weir_driver *driver, int device, size_t size, weir_address *address)
{
    struct real_driver *real = real_of(driver);
    struct visit visit;
    WEIR_TRY(nccl_visit_begin(&visit, driver, device));
    void *pointer = NULL;
    ncclResult_t result = real->nccl.MemAlloc(&pointer, size);
    if (result == ncclSuccess) {
        restore_context(&real->cuda, real->devices[device].context);
        warn_of_surprises(real, weir_real_inspect_segment(&real->cuda, (uintptr_t)pointer), size);
    }
    WEIR_TRY(nccl_visit_end(&visit, real, "ncclMemAlloc", result, size));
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
    if (!handle && !atomic_exchange(&real->warned_of_no_registration, true))
        weir_log(WEIR_LOG_WARNING,
                 "ncclCommRegister registered nothing, as it does under NCCL_LOCAL_REGISTER=0 or "
                 "NCCL_P2P_USE_CUDA_MEMCPY=1: collectives will copy; see weir doctor");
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

static weir_status window_visit_begin(struct visit *visit, weir_driver *driver, int device)
{
    struct real_driver *real = real_of(driver);
    WEIR_TRY(load_nccl(real));
    if (!real->nccl.CommWindowRegister)
        return WEIR_FAIL(
            WEIR_ERROR_NO_NCCL,
            "%s is NCCL %d.%d.%d, and symmetric windows need 2.27 or later; upgrade it, or use a "
            "registered pool",
            real->nccl.file, NCCL_PARTS(real->nccl.version));
    return nccl_visit_begin(visit, driver, device);
}

/* A non-blocking communicator goes on in the background, and comm_state tells how that ends. */
static ncclResult_t started(ncclResult_t result)
{
    return result == ncclInProgress ? ncclSuccess : result;
}

/* NCCL keeps the caller's own pointer, to write through later, and may succeed without writing at all. */
static weir_status window_register(weir_driver *driver, int device, weir_comm comm, weir_address address,
                                   size_t size, void **window)
{
    struct real_driver *real = real_of(driver);
    struct visit visit;
    WEIR_TRY(window_visit_begin(&visit, driver, device));
    *window = NULL;
    ncclResult_t result =
        real->nccl.CommWindowRegister(comm, (void *)address, size, window, WINDOW_SYMMETRIC);
    return nccl_visit_end(&visit, real, "ncclCommWindowRegister", started(result), 0);
}

static weir_status window_deregister(weir_driver *driver, int device, weir_comm comm, void *window)
{
    if (!window)
        return WEIR_OK;
    struct real_driver *real = real_of(driver);
    struct visit visit;
    WEIR_TRY(window_visit_begin(&visit, driver, device));
    ncclResult_t result = real->nccl.CommWindowDeregister(comm, window);
    return nccl_visit_end(&visit, real, "ncclCommWindowDeregister", started(result), 0);
}

__attribute__((cold, noinline)) static enum weir_comm_state failed_state(const struct nccl_api *nccl,
                                                                         ncclResult_t error)
{
    weir_set_error("the communicator has failed: %s: %s", nccl->GetErrorString(error), last_warning(nccl));
    return error == ncclRemoteError ? COMM_REMOTE_FAILED : COMM_FAILED;
}

/* NCCL only reads the communicator's words, so this needs no context. */
static weir_status comm_state(weir_driver *driver, weir_comm comm, enum weir_comm_state *state)
{
    struct real_driver *real = real_of(driver);
    WEIR_TRY(load_nccl(real));
    ncclResult_t error = ncclSuccess, result = real->nccl.CommGetAsyncError(comm, &error);
    if (result != ncclSuccess)
        return nccl_failure(&real->nccl, WEIR_ERROR_NCCL, "ncclCommGetAsyncError", result);
    if (error == ncclSuccess)
        *state = COMM_READY;
    else
        *state = error == ncclInProgress ? COMM_BUSY : failed_state(&real->nccl, error);
    return WEIR_OK;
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
    table->segment_granularity = segment_granularity;
    table->segment_alloc = segment_alloc;
    table->segment_free = segment_free;
    table->comm_register = comm_register;
    table->comm_deregister = comm_deregister;
    table->window_register = window_register;
    table->window_deregister = window_deregister;
    table->comm_state = comm_state;
    table->comm_device = comm_device;
}
