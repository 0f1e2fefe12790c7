/* The real driver: streams and events.
 *
 * An event, or a stream other than the two special ones, names its own context, so the calls that work hooks
 * make on them first go straight to CUDA. Any answer but the usual one is asked for again in a visit, which
 * also serves a thread that has no context. */
#include "base/hints.h"
#include "device/real.h"

static CUstream handle_of(weir_stream stream)
{
    return stream ? stream : CU_STREAM_LEGACY;
}

static bool is_ordinary(weir_stream stream)
{
    return (uintptr_t)stream > WEIR_STREAM_PER_THREAD;
}

static bool is_plainly_not_capturing(const struct cuda_api *cuda, weir_stream stream)
{
    CUstreamCaptureStatus capture;
    return is_ordinary(stream) && cuda->StreamIsCapturing(stream, &capture) == CUDA_SUCCESS &&
           capture == CU_STREAM_CAPTURE_STATUS_NONE;
}

static weir_status query_capture(struct visit *visit, CUstream stream, bool *capturing)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = visit->cuda->StreamIsCapturing(stream, &capture);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return weir_cuda_failure(visit->cuda, visit->device, "cuStreamIsCapturing", result);
    *capturing = result != CUDA_SUCCESS || capture != CU_STREAM_CAPTURE_STATUS_NONE;
    return WEIR_OK;
}

SLOW_PATH static weir_status visit_for_capture(weir_driver *driver, int device, weir_stream stream,
                                               bool *capturing)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_KEPT));
    return visit_end(&visit, query_capture(&visit, handle_of(stream), capturing));
}

static weir_status stream_capturing(weir_driver *driver, int device, weir_stream stream, bool *capturing)
{
    if (!is_plainly_not_capturing(&real_of(driver)->cuda, stream))
        return visit_for_capture(driver, device, stream, capturing);
    *capturing = false;
    return WEIR_OK;
}

/* Some drivers refuse cuStreamGetId and cuStreamGetCtx on a capturing stream, and invalidate its capture too.
 */
static weir_status refuse_capture(struct visit *visit, CUstream stream)
{
    bool capturing = false;
    WEIR_TRY(query_capture(visit, stream, &capturing));
    return capturing ? WEIR_FAIL(WEIR_ERROR_CAPTURING, "stream %p is capturing a graph", (void *)stream)
                     : WEIR_OK;
}

static weir_status query_id(struct visit *visit, CUstream stream, uint64_t *id)
{
    unsigned long long answer;
    WEIR_TRY(refuse_capture(visit, stream));
    WEIR_TRY(VISIT_CALL(visit, StreamGetId, stream, &answer));
    *id = answer;
    return WEIR_OK;
}

SLOW_PATH static weir_status visit_for_id(weir_driver *driver, int device, weir_stream stream, uint64_t *id)
{
    _Atomic uint64_t *legacy_id = &real_of(driver)->devices[device].legacy_id;
    bool legacy = handle_of(stream) == CU_STREAM_LEGACY;
    uint64_t known = legacy ? atomic_load_explicit(legacy_id, memory_order_relaxed) : 0;
    if (known) {
        *id = known;
        return WEIR_OK;
    }
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_KEPT));
    WEIR_TRY(visit_end(&visit, query_id(&visit, handle_of(stream), id)));
    if (legacy)
        atomic_store_explicit(legacy_id, *id, memory_order_relaxed);
    return WEIR_OK;
}

static weir_status stream_id(weir_driver *driver, int device, weir_stream stream, uint64_t *id)
{
    const struct cuda_api *cuda = &real_of(driver)->cuda;
    unsigned long long answer;
    if (!is_plainly_not_capturing(cuda, stream) || cuda->StreamGetId(stream, &answer) != CUDA_SUCCESS)
        return visit_for_id(driver, device, stream, id);
    *id = answer;
    return WEIR_OK;
}

static weir_status query_device(struct visit *visit, CUstream stream, int *device)
{
    CUcontext context;
    WEIR_TRY(refuse_capture(visit, stream));
    WEIR_TRY(VISIT_CALL(visit, StreamGetCtx, stream, &context));
    WEIR_TRY(VISIT_CALL(visit, CtxPushCurrent, context));
    weir_status status = VISIT_CALL(visit, CtxGetDevice, device);
    visit->cuda->CtxPopCurrent(&context);
    return status;
}

/* The stream is of the visited device, whose context is current. */
static weir_status query_other_context(struct visit *visit, CUstream stream, bool *other)
{
    CUcontext primary, context;
    struct CUgreenCtx_st *green = NULL;
    WEIR_TRY(VISIT_CALL(visit, CtxGetCurrent, &primary));
    WEIR_TRY(VISIT_CALL(visit, StreamGetCtx, stream, &context));
    if (context != primary && visit->cuda->StreamGetGreenCtx)
        WEIR_TRY(VISIT_CALL(visit, StreamGetGreenCtx, stream, &green));
    *other = context != primary && !green;
    return WEIR_OK;
}

static weir_status stream_describe(weir_driver *driver, int device, weir_stream stream,
                                   struct weir_stream_info *info)
{
    struct weir_stream_info found = {.device = device, .legacy = handle_of(stream) == CU_STREAM_LEGACY};
    if (!found.legacy && stream != CU_STREAM_PER_THREAD) {
        struct visit visit;
        WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
        weir_status status = query_device(&visit, stream, &found.device);
        if (status == WEIR_OK && found.device == device)
            status = query_other_context(&visit, stream, &found.other_context);
        WEIR_TRY(visit_end(&visit, status));
    }
    *info = found;
    return WEIR_OK;
}

static int first_open_device(struct real_driver *real)
{
    int device = 0;
    pthread_mutex_lock(&real->lock);
    while (device < real->device_count && !real->devices[device].context)
        device++;
    pthread_mutex_unlock(&real->lock);
    return device < real->device_count ? device : -1;
}

/* A thread with no context borrows that of an open device, since a driver may insist on one. */
static weir_status stream_device(weir_driver *driver, weir_stream stream, int *device)
{
    struct real_driver *real = real_of(driver);
    struct visit visit = {.cuda = &real->cuda, .device = -1};
    CUcontext current;
    *device = 0;
    WEIR_TRY(VISIT_CALL(&visit, CtxGetCurrent, &current));
    if (!is_ordinary(stream))
        return current ? VISIT_CALL(&visit, CtxGetDevice, device) : WEIR_OK;
    int open = current ? -1 : first_open_device(real);
    if (open >= 0)
        WEIR_TRY(visit_begin(&visit, driver, open, MODE_KEPT));
    return visit_end(&visit, query_device(&visit, stream, device));
}

static weir_status end_query(struct visit *visit, const char *call, CUresult result, bool *done)
{
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        return visit_end(visit, weir_cuda_failure(visit->cuda, visit->device, call, result));
    *done = result == CUDA_SUCCESS;
    return visit_end(visit, WEIR_OK);
}

static weir_status stream_idle(weir_driver *driver, int device, weir_stream stream, bool *idle)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
    return end_query(&visit, "cuStreamQuery", visit.cuda->StreamQuery(handle_of(stream)), idle);
}

static weir_status stream_wait(weir_driver *driver, int device, weir_stream stream, weir_event event)
{
    RETURN_VISIT(driver, device, MODE_KEPT, StreamWaitEvent, handle_of(stream), event, 0);
}

static weir_status fill(weir_driver *driver, int device, weir_stream stream, weir_address address,
                        size_t size, uint32_t word)
{
    CUcontext current;
    WEIR_TRY(CUDA_CALL(&real_of(driver)->cuda, device, CtxGetCurrent, &current));
    if (!is_ordinary(stream) && current && current != real_of(driver)->devices[device].context)
        return WEIR_OK;
    RETURN_VISIT(driver, device, MODE_RELAXED, MemsetD32Async, address, word, size / sizeof word,
                 handle_of(stream));
}

static weir_status event_create(weir_driver *driver, int device, weir_event *event)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, EventCreate, event, CU_EVENT_DISABLE_TIMING);
}

static weir_status event_destroy(weir_driver *driver, int device, weir_event event)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, EventDestroy, event);
}

SLOW_PATH static weir_status visit_to_record(weir_driver *driver, int device, weir_event event,
                                             weir_stream stream)
{
    RETURN_VISIT(driver, device, MODE_KEPT, EventRecord, event, handle_of(stream));
}

static weir_status event_record(weir_driver *driver, int device, weir_event event, weir_stream stream)
{
    if (is_ordinary(stream) && real_of(driver)->cuda.EventRecord(event, stream) == CUDA_SUCCESS)
        return WEIR_OK;
    return visit_to_record(driver, device, event, stream);
}

SLOW_PATH static weir_status visit_to_query(weir_driver *driver, int device, weir_event event, bool *done)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
    return end_query(&visit, "cuEventQuery", visit.cuda->EventQuery(event), done);
}

static weir_status event_done(weir_driver *driver, int device, weir_event event, bool *done)
{
    struct visit in_place = {.cuda = &real_of(driver)->cuda, .device = device};
    visit_relax(&in_place);
    CUresult result = in_place.relaxed ? in_place.cuda->EventQuery(event) : CUDA_ERROR_UNKNOWN;
    visit_end(&in_place, WEIR_OK);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        return visit_to_query(driver, device, event, done);
    *done = result == CUDA_SUCCESS;
    return WEIR_OK;
}

static weir_status create_timer(weir_driver *driver, int device, weir_event *event)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, EventCreate, event, CU_EVENT_DEFAULT);
}

static weir_status timer_elapsed(weir_driver *driver, int device, weir_event start, weir_event end,
                                 uint64_t *nanoseconds)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
    float milliseconds = 0;
    bool done = false;
    WEIR_TRY(end_query(&visit, "cuEventElapsedTime", visit.cuda->EventElapsedTime(&milliseconds, start, end),
                       &done));
    *nanoseconds = done && milliseconds > 0 ? (uint64_t)((double)milliseconds * 1e6) : 0;
    return WEIR_OK;
}

static weir_status event_record_all(weir_driver *driver, int device, weir_event event)
{
    struct real_driver *real = real_of(driver);
    if (!real->cuda.CtxRecordEvent)
        return WEIR_FAIL(WEIR_ERROR_CUDA, "cuCtxRecordEvent needs a driver for CUDA 12.5 or later");
    RETURN_VISIT(driver, device, MODE_RELAXED, CtxRecordEvent, real->devices[device].context, event);
}

void weir_real_add_streams(weir_driver *table)
{
    table->stream_id = stream_id;
    table->stream_device = stream_device;
    table->stream_describe = stream_describe;
    table->stream_capturing = stream_capturing;
    table->stream_idle = stream_idle;
    table->stream_wait = stream_wait;
    table->fill = fill;
    table->event_create = event_create;
    table->event_destroy = event_destroy;
    table->event_record = event_record;
    table->event_done = event_done;
    table->timer_create = create_timer;
    table->timer_elapsed = timer_elapsed;
    table->event_record_all = event_record_all;
}
