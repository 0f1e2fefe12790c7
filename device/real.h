/* The real driver's state, and the bracket round each of its calls.
 *
 * A call is a visit to a device: its primary context is pushed unless it is already current, and popped at
 * the end. Calls that CUDA bars while a thread captures a graph are made in the relaxed capture mode.
 * The calls that every work hook makes first try without the visit: see real_streams.c.
 *
 * Locking: lock guards the opening of a device and the publishing of nccl. Both are read-only afterwards, so
 * no call on an open device takes it. */
#ifndef WEIR_DEVICE_REAL_H
#define WEIR_DEVICE_REAL_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/list.h"
#include "device/cuda_api.h"
#include "device/driver.h"
#include "device/nccl_api.h"

struct real_device {
    CUdevice handle;
    CUcontext context; /* the primary one; NULL until the device is opened */
    struct weir_device_info info;
    CUmemAllocationProp page; /* every handle's properties, but for the fabric type */
    atomic_bool try_fabric;
    _Atomic uint64_t peers;     /* a bit for each device that gets access to its mappings */
    _Atomic uint64_t legacy_id; /* of the legacy stream; 0 until it is known */
};

struct real_driver {
    weir_driver table;
    struct cuda_api cuda;
    pthread_mutex_t lock;
    char *nccl_path;
    struct nccl_api nccl;
    atomic_bool nccl_loaded;
    atomic_bool warned_of_plain_memory, warned_of_rounding, warned_of_no_registration;
    int device_count;
    struct real_device devices[];
};

static inline struct real_driver *real_of(weir_driver *driver)
{
    return CONTAINER_OF(driver, struct real_driver, table);
}

/* Each fills its part of the table. */
void weir_real_add_memory(weir_driver *table);
void weir_real_add_host(weir_driver *table);
void weir_real_add_sharing(weir_driver *table);
void weir_real_add_streams(weir_driver *table);
void weir_real_add_nccl(weir_driver *table);
void weir_real_add_clock(weir_driver *table);

/* Fails if there is none. */
weir_status weir_real_count_devices(const struct cuda_api *cuda, int *count);

/* Sets the device's page properties and granularity. */
weir_status weir_real_describe_pages(const struct cuda_api *cuda, int device, struct real_device *state);

/* What ncclMemAlloc does not tell of a segment. The device's context is current. */
struct segment_facts {
    bool plain;  /* it fell back to cudaMalloc */
    size_t size; /* after its rounding; 0 if not known */
};
struct segment_facts weir_real_inspect_segment(const struct cuda_api *cuda, weir_address address);

enum capture_mode {
    MODE_KEPT,
    MODE_RELAXED
};

struct visit {
    const struct cuda_api *cuda;
    int device;
    bool pushed, relaxed;
    CUstreamCaptureMode callers_mode;
};

static inline void visit_relax(struct visit *visit)
{
    visit->callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    visit->relaxed = visit->cuda->ThreadExchangeStreamCaptureMode(&visit->callers_mode) == CUDA_SUCCESS;
}

static inline weir_status visit_begin(struct visit *visit, weir_driver *driver, int device,
                                      enum capture_mode mode)
{
    struct real_driver *real = real_of(driver);
    *visit = (struct visit){.cuda = &real->cuda, .device = device};
    CUcontext current;
    WEIR_TRY(CUDA_CALL(visit->cuda, device, CtxGetCurrent, &current));
    if (current != real->devices[device].context) {
        WEIR_TRY(CUDA_CALL(visit->cuda, device, CtxPushCurrent, real->devices[device].context));
        visit->pushed = true;
    }
    if (mode == MODE_RELAXED)
        visit_relax(visit);
    return WEIR_OK;
}

/* Gives status back. Undoing a visit fails only once CUDA has shut down, which the next call reports. */
static inline weir_status visit_end(struct visit *visit, weir_status status)
{
    if (visit->relaxed)
        visit->cuda->ThreadExchangeStreamCaptureMode(&visit->callers_mode);
    CUcontext popped;
    if (visit->pushed)
        visit->cuda->CtxPopCurrent(&popped);
    return status;
}

#define VISIT_CALL(visit, name, ...) CUDA_CALL((visit)->cuda, (visit)->device, name, __VA_ARGS__)

/* The body of a table function that is one driver call. */
#define RETURN_VISIT(driver, device, mode, name, ...)                                                        \
    do {                                                                                                     \
        struct visit visit_;                                                                                 \
        WEIR_TRY(visit_begin(&visit_, driver, device, mode));                                                \
        return visit_end(&visit_, VISIT_CALL(&visit_, name, __VA_ARGS__));                                   \
    } while (0)

#endif
