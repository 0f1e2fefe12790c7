/* The real driver: streams and events. */
#include "device/real.h"

static CUstream handle_of(weir_stream stream)
{
    return stream ? stream : CU_STREAM_LEGACY;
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

static weir_status stream_capturing(weir_driver *driver, int device, weir_stream stream, bool *capturing)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_KEPT));
    return visit_end(&visit, query_capture(&visit, handle_of(stream), capturing));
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

static weir_status stream_id(weir_driver *driver, int device, weir_stream stream, uint64_t *id)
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

static weir_status stream_describe(weir_driver *driver, int device, weir_stream stream,
                                   struct weir_stream_info *info)
{
    struct weir_stream_info found = {.device = device, .legacy = handle_of(stream) == CU_STREAM_LEGACY};
    if (!found.legacy && stream != CU_STREAM_PER_THREAD) {
        struct visit visit;
        WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
        WEIR_TRY(visit_end(&visit, query_device(&visit, stream, &found.device)));
    }
    *info = found;
    return WEIR_OK;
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

static weir_status event_create(weir_driver *driver, int device, weir_event *event)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, EventCreate, event, CU_EVENT_DISABLE_TIMING);
}

static weir_status event_destroy(weir_driver *driver, int device, weir_event event)
{
    RETURN_VISIT(driver, device, MODE_RELAXED, EventDestroy, event);
}

static weir_status event_record(weir_driver *driver, int device, weir_event event, weir_stream stream)
{
    RETURN_VISIT(driver, device, MODE_KEPT, EventRecord, event, handle_of(stream));
}

static weir_status event_done(weir_driver *driver, int device, weir_event event, bool *done)
{
    struct visit visit;
    WEIR_TRY(visit_begin(&visit, driver, device, MODE_RELAXED));
    return end_query(&visit, "cuEventQuery", visit.cuda->EventQuery(event), done);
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
    table->stream_describe = stream_describe;
    table->stream_capturing = stream_capturing;
    table->stream_idle = stream_idle;
    table->stream_wait = stream_wait;
    table->event_create = event_create;
    table->event_destroy = event_destroy;
    table->event_record = event_record;
    table->event_done = event_done;
    table->event_record_all = event_record_all;
}
