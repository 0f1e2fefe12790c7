#include "tests/shim/fake_driver.h"

#include <string.h>

/* The cuGetProcAddress of tests/device, under the name that the build gives it. */
result fake_look_up(const char *name, void **function, int version, uint64_t flags, int *status);

static struct fake_driver controls;
static _Thread_local struct fake_stream own_stream;
static bool objects[64];
static char contexts[2];

struct fake_driver *fake_driver(void)
{
    return &controls;
}

static void call(void (*callback)(void))
{
    if (callback)
        callback();
}

static struct fake_stream *stream_of(handle stream)
{
    return stream == PER_THREAD_STREAM ? &own_stream : stream;
}

static result make(handle *object)
{
    bool *vacant = memchr(objects, false, sizeof objects);
    *vacant = true;
    *object = vacant;
    return SUCCESS;
}

static result destroy(handle object)
{
    *(bool *)object = false;
    call(controls.after_destroy);
    return SUCCESS;
}

static result allocate(void)
{
    controls.allocations++;
    return controls.refusals && controls.refusals-- ? OUT_OF_MEMORY : SUCCESS;
}

/* NOLINTBEGIN(misc-unused-parameters) */
result cuStreamBeginCaptureToGraph(handle stream, handle graph, const handle *nodes, const void *edges,
                                   size_t count, int mode)
{
    call(controls.in_begin);
    if (!stream || stream_of(stream)->status)
        return FAKE_FAILURE;
    stream_of(stream)->status = FAKE_CAPTURING;
    stream_of(stream)->graph = graph;
    return graph ? SUCCESS : make(&stream_of(stream)->graph);
}

result cuStreamBeginCapture_v2(handle stream, int mode)
{
    return cuStreamBeginCaptureToGraph(stream, NULL, NULL, NULL, 0, mode);
}

result cuStreamBeginCapture_v2_ptsz(handle stream, int mode)
{
    return cuStreamBeginCapture_v2(stream ? stream : PER_THREAD_STREAM, mode);
}

result cuStreamBeginCapture_v9(handle stream, long a, long b, long c, long d, long e, long f, long sum)
{
    return a + b + c + d + e + f == sum ? cuStreamBeginCapture_v2(stream, 0) : FAKE_FAILURE;
}

result cuStreamEndCapture(handle stream, handle *graph)
{
    struct fake_stream *state = stream_of(stream);
    call(controls.in_end);
    *graph = NULL;
    if (!state->status || state->ends_fail)
        return FAKE_FAILURE;
    if (state->status == FAKE_INVALIDATED)
        destroy(state->graph);
    else
        *graph = state->graph;
    state->status = 0;
    return *graph ? SUCCESS : FAKE_FAILURE;
}

result cuStreamEndCapture_ptsz(handle stream, handle *graph)
{
    return cuStreamEndCapture(stream ? stream : PER_THREAD_STREAM, graph);
}

result cuStreamIsCapturing(handle stream, int *status)
{
    *status = stream ? stream_of(stream)->status : 0;
    return SUCCESS;
}

result cuStreamGetCaptureInfo_v2(handle stream, int *status, uint64_t *id, handle *graph,
                                 const handle **nodes, size_t *count)
{
    *graph = stream_of(stream)->graph;
    return cuStreamIsCapturing(stream, status);
}

result cuStreamGetCtx(handle stream, handle *context)
{
    *context = &contexts[stream ? stream_of(stream)->device : 0];
    return SUCCESS;
}

result cuCtxGetCurrent(handle *context)
{
    return cuStreamGetCtx(NULL, context);
}

result cuCtxGetDevice(int *device)
{
    *device = 0;
    return SUCCESS;
}

result cuStreamDestroy_v2(handle stream)
{
    return SUCCESS;
}

result cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    *active = 1;
    return SUCCESS;
}

result cuDevicePrimaryCtxRetain(handle *context, int device)
{
    *context = &contexts[device];
    return SUCCESS;
}

result cuDevicePrimaryCtxRelease_v2(int device)
{
    return SUCCESS;
}

result cuDevicePrimaryCtxReset_v2(int device)
{
    return SUCCESS;
}

result cuGraphCreate(handle *graph, unsigned flags)
{
    return make(graph);
}

result cuGraphClone(handle *clone, handle graph)
{
    return make(clone);
}

result cuGraphDestroy(handle graph)
{
    return destroy(graph);
}

result cuGraphAddChildGraphNode(handle *node, handle graph, const handle *after, size_t count, handle child)
{
    return make(node);
}

result cuGraphAddNode_v2(handle *node, handle graph, const handle *after, const void *edges, size_t count,
                         struct node_parameters *values)
{
    static handle body;
    if (values->type == NODE_CONDITIONAL)
        make(values->conditional.bodies = &body);
    return make(node);
}

result cuGraphInstantiateWithFlags(handle *executable, handle graph, unsigned long long flags)
{
    return allocate() == SUCCESS ? make(executable) : OUT_OF_MEMORY;
}

result cuGraphExecUpdate_v2(handle executable, handle graph, void *verdict)
{
    return verdict ? SUCCESS : FAKE_FAILURE;
}

result cuGraphExecKernelNodeSetParams_v2(handle executable, handle node, const void *values)
{
    return SUCCESS;
}

result cuGraphExecDestroy(handle executable)
{
    return destroy(executable);
}

result cuMemAlloc_v2(uint64_t *address, size_t size)
{
    return size ? allocate() : FAKE_FAILURE;
}

result cuMemCreate(uint64_t *made, size_t size, const struct fake_page *page, unsigned long long flags)
{
    *made = 1;
    return allocate();
}

result cuIpcGetMemHandle(struct fake_ipc_handle *shared, uint64_t address)
{
    return FAKE_FAILURE;
}

result cuIpcOpenMemHandle_v2(uint64_t *address, struct fake_ipc_handle shared, unsigned flags)
{
    return FAKE_FAILURE;
}

result cuIpcCloseMemHandle(uint64_t address)
{
    return FAKE_FAILURE;
}

result cuMemGetAddressRange_v2(uint64_t *start, size_t *size, uint64_t address)
{
    *start = address;
    *size = FAKE_RANGE_SIZE;
    return SUCCESS;
}

result cuPointerGetAttributes(unsigned count, int *attributes, void **values, uint64_t address)
{
    for (unsigned i = 0; i < count; i++)
        *(uint64_t *)values[i] = attributes[i] == 12 ? FAKE_RANGE_SIZE : 0;
    return SUCCESS;
}
/* NOLINTEND(misc-unused-parameters) */

static result not_exported(void)
{
    return SUCCESS;
}

result cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status)
{
    if (strcmp(name, "cuStreamBeginCapture") == 0 && version > 13000)
        *function = version > 90000 ? (void *)not_exported : (void *)cuStreamBeginCapture_v9;
    else if (strcmp(name, "cuStreamBeginCapture") == 0)
        *function = flags == 2 ? cuStreamBeginCapture_v2_ptsz : cuStreamBeginCapture_v2;
    else if (strcmp(name, "cuGetProcAddress") == 0)
        *function = cuGetProcAddress_v2;
    else if (strcmp(name, "cuMemCreate") == 0)
        *function = cuMemCreate;
    else
        return fake_look_up(name, function, version, flags, status);
    return SUCCESS;
}
