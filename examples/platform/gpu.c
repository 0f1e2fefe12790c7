/* The machine's calls, on CUDA and NCCL. */
#include "gpu.h"

#include <weir/allocator.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GATE_PATIENCE_NS 8000000000ULL
#define THREADS_PER_BLOCK 256U
#define MAX_BLOCKS 1024U

_Static_assert(sizeof(ncclUniqueId) <= sizeof((machine_comm_name){0}.bytes), "a name holds NCCL's id");

static struct gpu *gpu_of(machine *m)
{
    return (struct gpu *)m;
}

bool gpu_check(struct gpu *gpu, CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        fault_set(&gpu->fault, "%s: %s", call, cuda_error_name(&gpu->cuda, result));
    return result == CUDA_SUCCESS;
}

void gpu_enter(struct gpu *gpu)
{
    gpu_check(gpu, gpu->cuda.cuCtxPushCurrent(gpu->context), "cuCtxPushCurrent");
}

bool gpu_leave(struct gpu *gpu, CUresult result, const char *call)
{
    bool succeeded = gpu_check(gpu, result, call);
    CUcontext popped = NULL;
    gpu_check(gpu, gpu->cuda.cuCtxPopCurrent(&popped), "cuCtxPopCurrent");
    return succeeded;
}

bool gpu_leave_nccl(struct gpu *gpu, ncclResult_t result, const char *call)
{
    if (result != ncclSuccess)
        fault_set(&gpu->fault, "%s: %s: %s", call, gpu->nccl.ncclGetErrorString(result),
                  gpu->nccl.ncclGetLastError(NULL));
    gpu_leave(gpu, CUDA_SUCCESS, call);
    return result == ncclSuccess;
}

static bool is_own_device(struct gpu *gpu, int device)
{
    if (device != gpu->ordinal)
        fault_set(&gpu->fault, "this machine is device %d, not device %d", gpu->ordinal, device);
    return device == gpu->ordinal;
}

static weir_status create_allocator(machine *m, const char *conf, weir_allocator **allocator)
{
    (void)m;
    return weir_create(conf, allocator);
}

static const char *first_fault(machine *m)
{
    struct gpu *gpu = gpu_of(m);
    uint64_t wrong = gpu->mailbox->wrong_word;
    if (gpu->mailbox->gate_abandoned)
        fault_set(&gpu->fault, "a gate gave up: the host waited for work behind it, or never opened it");
    if (wrong)
        fault_set(&gpu->fault, "a kernel read 0x%08x where it expected 0x%08x", (unsigned)wrong,
                  (unsigned)(wrong >> 32));
    return fault_text(&gpu->fault);
}

static bool saw_wrong_word(machine *m)
{
    return gpu_of(m)->mailbox->wrong_word != 0;
}

static weir_stream stream_create(machine *m, int device, bool blocking)
{
    CUstream stream = NULL;
    if (is_own_device(gpu_of(m), device))
        CUDA(gpu_of(m), cuStreamCreate, &stream, blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
    return stream;
}

static void stream_destroy(machine *m, weir_stream stream)
{
    CUDA(gpu_of(m), cuStreamDestroy, stream);
}

static void stream_synchronize(machine *m, weir_stream stream)
{
    CUDA(gpu_of(m), cuStreamSynchronize, stream);
}

static void synchronize(machine *m)
{
    gpu_enter(gpu_of(m));
    gpu_leave(gpu_of(m), gpu_of(m)->cuda.cuCtxSynchronize(), "cuCtxSynchronize");
}

static void nap(machine *m, unsigned microseconds)
{
    (void)m;
    usleep(microseconds);
}

static machine_event *event_create(machine *m, int device)
{
    struct gpu *gpu = gpu_of(m);
    machine_event *event = calloc(1, sizeof *event);
    if (!event)
        fault_set(&gpu->fault, "out of host memory");
    if (!event || !is_own_device(gpu, device) ||
        !CUDA(gpu, cuEventCreate, &event->event, CU_EVENT_DISABLE_TIMING)) {
        free(event);
        return NULL;
    }
    event->next = atomic_exchange(&gpu->events, event);
    return event;
}

static void event_record(machine *m, machine_event *event, weir_stream stream)
{
    if (event)
        CUDA(gpu_of(m), cuEventRecord, event->event, stream);
}

static void event_wait(machine *m, weir_stream stream, machine_event *event)
{
    if (event)
        CUDA(gpu_of(m), cuStreamWaitEvent, stream, event->event, 0);
}

static bool event_passed(machine *m, machine_event *event)
{
    if (!event)
        return false;
    gpu_enter(gpu_of(m));
    CUresult result = gpu_of(m)->cuda.cuEventQuery(event->event);
    gpu_leave(gpu_of(m), result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result, "cuEventQuery");
    return result == CUDA_SUCCESS;
}

/* A kernel with a size gets a grid to match; one without gets a single thread. */
static void launch(machine *m, enum gpu_kernel kernel, weir_stream stream, uint64_t to, uint64_t from,
                   uint64_t size, uint64_t value)
{
    uint64_t wanted = size / sizeof(uint32_t) / THREADS_PER_BLOCK + 1;
    unsigned blocks = wanted < MAX_BLOCKS ? (unsigned)wanted : MAX_BLOCKS;
    unsigned threads = size ? THREADS_PER_BLOCK : 1;
    void *arguments[] = {&to, &from, &size, &value};
    CUDA(gpu_of(m), cuLaunchKernel, gpu_of(m)->kernels[kernel], blocks, 1, 1, threads, 1, 1, 0, stream,
         arguments, NULL);
}

/* Where kernels see a field of the mailbox. */
static uint64_t on_device(machine *m, const volatile void *field)
{
    return gpu_of(m)->mailbox_on_device + ((uintptr_t)field - (uintptr_t)gpu_of(m)->mailbox);
}

static void fill(machine *m, weir_stream stream, void *pointer, size_t size, uint32_t value)
{
    launch(m, GPU_FILL, stream, (uintptr_t)pointer, 0, size, value);
}

static void expect(machine *m, weir_stream stream, const void *pointer, size_t size, uint32_t value)
{
    launch(m, GPU_EXPECT, stream, on_device(m, &gpu_of(m)->mailbox->wrong_word), (uintptr_t)pointer, size,
           value);
}

static void copy(machine *m, weir_stream stream, void *to, const void *from, size_t size)
{
    launch(m, GPU_COPY, stream, (uintptr_t)to, (uintptr_t)from, size, 0);
}

static void delay(machine *m, weir_stream stream, uint64_t nanoseconds)
{
    launch(m, GPU_DELAY, stream, 0, 0, 0, nanoseconds);
}

static machine_gate *gate_close(machine *m, weir_stream stream)
{
    struct gpu *gpu = gpu_of(m);
    size_t index = gpu->gates_used++;
    machine_gate *gate = &gpu->mailbox->gates[index % GPU_GATES];
    if (index >= GPU_GATES && !atomic_exchange(&gate->open, 0))
        fault_set(&gpu->fault, "a gate is still closed %d gates later", GPU_GATES);
    launch(m, GPU_GATE, stream, on_device(m, &gpu->mailbox->gate_abandoned), on_device(m, gate), 0,
           GATE_PATIENCE_NS);
    return gate;
}

static void gate_open(machine *m, machine_gate *gate)
{
    (void)m;
    gate->open = 1;
}

static void capture_begin(machine *m, weir_stream stream)
{
    CUDA(gpu_of(m), cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static bool capture_end(machine *m, weir_stream stream)
{
    struct gpu *gpu = gpu_of(m);
    CUgraph graph = NULL;
    gpu_enter(gpu);
    bool valid = gpu->cuda.cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS;
    gpu_leave(gpu, valid ? gpu->cuda.cuGraphDestroy(graph) : CUDA_SUCCESS, "cuGraphDestroy");
    return valid;
}

static machine_graph *capture_keep(machine *m, weir_stream stream)
{
    CUgraph graph = NULL;
    CUgraphExec launchable = NULL;
    if (!CUDA(gpu_of(m), cuStreamEndCapture, stream, &graph))
        return NULL;
    CUDA(gpu_of(m), cuGraphInstantiateWithFlags, &launchable, graph, 0);
    CUDA(gpu_of(m), cuGraphDestroy, graph);
    return (machine_graph *)launchable;
}

static void graph_launch(machine *m, machine_graph *graph, weir_stream stream)
{
    CUDA(gpu_of(m), cuGraphLaunch, (CUgraphExec)graph, stream);
}

static void graph_destroy(machine *m, machine_graph *graph)
{
    CUDA(gpu_of(m), cuGraphExecDestroy, (CUgraphExec)graph);
}

static size_t free_bytes(machine *m, int device)
{
    size_t available = 0;
    size_t total = 0;
    if (is_own_device(gpu_of(m), device))
        CUDA(gpu_of(m), cuMemGetInfo, &available, &total);
    return available;
}

/* Ballast is a handle that is never mapped, since releasing one does not wait for the device. */
static void set_ballast(machine *m, int device, size_t size)
{
    struct gpu *gpu = gpu_of(m);
    if (!is_own_device(gpu, device))
        return;
    if (gpu->has_ballast)
        CUDA(gpu, cuMemRelease, gpu->ballast);
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu->device}};
    size_t unit = 1;
    CUDA(gpu, cuMemGetAllocationGranularity, &unit, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    gpu->has_ballast = size >= unit && CUDA(gpu, cuMemCreate, &gpu->ballast, size / unit * unit, &kind, 0);
}

static bool has_nccl(struct gpu *gpu)
{
    if (!gpu->has_nccl)
        fault_set(&gpu->fault, "no NCCL: %s", gpu->no_nccl_reason);
    return gpu->has_nccl;
}

static machine_comm_name comm_name(machine *m, int ranks)
{
    machine_comm_name name = {.ranks = ranks};
    ncclUniqueId id;
    if (has_nccl(gpu_of(m)) && NCCL(gpu_of(m), ncclGetUniqueId, &id))
        memcpy(name.bytes, &id, sizeof id);
    return name;
}

/* After a fault the name may be empty, and NCCL must not be sent looking for its peers with that. */
static weir_comm comm_join(machine *m, const machine_comm_name *name, int rank)
{
    ncclUniqueId id;
    memcpy(&id, name->bytes, sizeof id);
    ncclComm_t comm = NULL;
    if (!has_nccl(gpu_of(m)) || first_fault(m))
        return NULL;
    return NCCL(gpu_of(m), ncclCommInitRank, &comm, name->ranks, id, rank) ? comm : NULL;
}

static void comm_destroy(machine *m, weir_comm comm)
{
    if (has_nccl(gpu_of(m)))
        NCCL(gpu_of(m), ncclCommDestroy, comm);
}

static void comm_abort(machine *m, weir_comm comm)
{
    if (has_nccl(gpu_of(m)))
        NCCL(gpu_of(m), ncclCommAbort, comm);
}

static weir_work_failure comm_failure(machine *m, weir_comm comm)
{
    ncclResult_t state = ncclSuccess;
    if (!has_nccl(gpu_of(m)) || !NCCL(gpu_of(m), ncclCommGetAsyncError, comm, &state))
        return WEIR_FAILURE_NCCL;
    if (state == ncclSuccess || state == ncclInProgress)
        return WEIR_FAILURE_NONE;
    return state == ncclRemoteError ? WEIR_FAILURE_REMOTE : WEIR_FAILURE_NCCL;
}

static void all_reduce(machine *m, weir_comm comm, weir_stream stream, const void *from, void *to,
                       size_t size)
{
    if (has_nccl(gpu_of(m)))
        NCCL(gpu_of(m), ncclAllReduce, from, to, size / sizeof(uint32_t), ncclUint32, ncclSum, comm, stream);
}

const machine gpu_table = {
    .create_allocator = create_allocator,
    .fault = first_fault,
    .saw_wrong_word = saw_wrong_word,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_synchronize = stream_synchronize,
    .synchronize = synchronize,
    .nap = nap,
    .event_create = event_create,
    .event_record = event_record,
    .event_wait = event_wait,
    .event_passed = event_passed,
    .fill = fill,
    .expect = expect,
    .copy = copy,
    .delay = delay,
    .gate_close = gate_close,
    .gate_open = gate_open,
    .capture_begin = capture_begin,
    .capture_end = capture_end,
    .capture_keep = capture_keep,
    .graph_launch = graph_launch,
    .graph_destroy = graph_destroy,
    .free_bytes = free_bytes,
    .set_ballast = set_ballast,
    .comm_name = comm_name,
    .comm_join = comm_join,
    .comm_destroy = comm_destroy,
    .comm_abort = comm_abort,
    .comm_failure = comm_failure,
    .all_reduce = all_reduce,
};
