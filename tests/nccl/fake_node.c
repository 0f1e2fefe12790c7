/* A node for weir bench, in one library: the fake driver with the calls that it lacks, NCCL between processes
 * and cuBLAS. The build names the calls that only succeed. Device memory is the host's, all work is done at
 * once, and a made-up clock times it.
 *
 * FAKE_NODE is "GPUS REGISTERED WINDOW SPOIL": how long a collective takes in those two kinds of memory,
 * where plain takes 100 and 0 means that there are no windows; and whether rank 1 gets a wrong value in a
 * window. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Its declaration of windows differs between versions. */
#define ncclCommWindowRegister header_window_register
#define ncclCommWindowDeregister header_window_deregister
#include <nccl.h>
#undef ncclCommWindowRegister
#undef ncclCommWindowDeregister

#include "tests/device/fake.h"

#define MOST_FLOATS (1 << 20)
#define PLAIN_US 100

static struct board {
    pthread_barrier_t barrier;
    float inputs[FAKE_MOST_DEVICES][MOST_FLOATS];
} * board;

static struct range {
    uintptr_t start;
    size_t size;
    long cost_us;
} registered, window;

static int rank, ranks;
static bool spoils, fresh; /* only data that has just been uploaded is worth moving */
static long now_us;

__attribute__((constructor)) static void read_settings(void)
{
    char *text = getenv("FAKE_NODE");
    if (!text)
        return;
    fake.devices = (int)strtol(text, &text, 10);
    registered.cost_us = strtol(text, &text, 10);
    window.cost_us = strtol(text, &text, 10);
    spoils = strtol(text, &text, 10);
}

static int get_uuid(CUuuid *uuid, CUdevice device)
{
    *uuid = (CUuuid){{(char)device}};
    return 0;
}

static int get_bus(char *bus, int size, CUdevice device)
{
    snprintf(bus, (size_t)size, "0000:0%d:00.0", device);
    return 0;
}

static int get_priorities(int *least, int *greatest)
{
    return *least = *greatest = 0;
}

static int create_stream(CUstream *stream)
{
    static unsigned count;
    *stream = malloc(sizeof **stream);
    **stream = (struct CUstream_st){.context = fake_current(), .id = ++count};
    return 0;
}

static int record(CUevent event, CUstream stream)
{
    event->stream = stream;
    event->milliseconds = (float)now_us / 1000;
    return 0;
}

static int allocate(void **memory, size_t size)
{
    return posix_memalign(memory, FAKE_GRANULARITY, size) ? CUDA_ERROR_OUT_OF_MEMORY : 0;
}

static int release(void *memory)
{
    free(memory);
    return 0;
}

static int copy(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
    return 0;
}

static int fill(void *to, unsigned char byte, size_t size)
{
    memset(to, byte, size);
    fresh = true;
    return 0;
}

int succeed(void)
{
    return 0;
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *symbolStatus)
{
    static const struct {
        const char *name;
        void *function;
    } own[] = {{"cuDeviceGetUuid", get_uuid},
               {"cuDeviceGetPCIBusId", get_bus},
               {"cuCtxGetStreamPriorityRange", get_priorities},
               {"cuStreamCreateWithPriority", create_stream},
               {"cuStreamSynchronize", succeed},
               {"cuEventSynchronize", succeed},
               {"cuEventRecord", record},
               {"cuMemAlloc", allocate},
               {"cuMemHostAlloc", allocate},
               {"cuMemFree", release},
               {"cuMemFreeHost", release},
               {"cuMemcpyHtoDAsync", copy},
               {"cuMemcpyDtoHAsync", copy},
               {"cuMemsetD8Async", fill}};
    for (size_t i = 0; i < sizeof own / sizeof *own; i++) {
        if (strcmp(symbol, own[i].name) == 0) {
            *pfn = own[i].function;
            return CUDA_SUCCESS;
        }
    }
    __typeof__(cuGetProcAddress) *next = dlsym(dlopen(FAKE_CUDA, RTLD_NOW), "cuGetProcAddress_v2");
    return next(symbol, pfn, cudaVersion, flags, symbolStatus);
}

static struct board *open_board(void)
{
    int file = open("board", O_RDWR | O_CREAT, 0600);
    void *mapped = ftruncate(file, sizeof *board)
                       ? MAP_FAILED
                       : mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return mapped;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int myrank,
                                    ncclConfig_t *config)
{
    static struct ncclComm own;
    (void)commId, (void)config;
    own.device = fake_current()->device;
    *comm = &own;
    rank = myrank;
    ranks = nranks;
    board = open_board();
    if (rank == 0) { /* the others come to it after a step on their own channel */
        pthread_barrierattr_t shared;
        pthread_barrierattr_init(&shared);
        pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
        pthread_barrier_init(&board->barrier, &shared, (unsigned)ranks);
    }
    return ncclSuccess;
}

static bool lies_in(const struct range *range, const void *input, const void *output)
{
    return (uintptr_t)input - range->start < range->size && (uintptr_t)output - range->start < range->size;
}

/* The output is the sum of every rank's count floats from first on or, in a gather, those one after another.
 */
static ncclResult_t exchange(const float *input, size_t inputs, float *output, size_t first, size_t count,
                             bool gather)
{
    bool in_window = lies_in(&window, input, output);
    now_us += in_window                             ? window.cost_us
              : lies_in(&registered, input, output) ? registered.cost_us
                                                    : PLAIN_US;
    if (!fresh || inputs > MOST_FLOATS)
        return fresh ? ncclInvalidArgument : ncclSuccess;
    fresh = false;
    memcpy(board->inputs[rank], input, inputs * sizeof *input);
    pthread_barrier_wait(&board->barrier);
    for (size_t from = 0; from < (size_t)ranks; from++)
        for (size_t i = 0; i < count; i++)
            output[gather ? from * count + i : i] =
                board->inputs[from][first + i] + (from && !gather ? output[i] : 0);
    output[count - 1] += (float)(spoils && in_window && rank == 1);
    pthread_barrier_wait(&board->barrier);
    return ncclSuccess;
}

/* NOLINTBEGIN(misc-unused-parameters): the signatures are NCCL's */

/* The collectives insist on being in place. */

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return sendbuff == recvbuff ? exchange(sendbuff, count, recvbuff, 0, count, false) : ncclInvalidUsage;
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream)
{
    return sendbuff == (float *)recvbuff + (size_t)rank * sendcount
               ? exchange(sendbuff, sendcount, recvbuff, 0, sendcount, true)
               : ncclInvalidUsage;
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    size_t first = recvcount * (size_t)rank;
    return recvbuff == (const float *)sendbuff + first
               ? exchange(sendbuff, recvcount * (size_t)ranks, recvbuff, first, recvcount, false)
               : ncclInvalidUsage;
}

/* A segment that gets no window is registered too, and is never used. */
static ncclResult_t note(struct range *range, void *start, size_t size, void **handle)
{
    if (range->cost_us && !range->size)
        *range = (struct range){(uintptr_t)start, size, range->cost_us};
    *handle = range->cost_us ? range : NULL;
    return ncclSuccess;
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle)
{
    return note(&registered, buff, size, handle);
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size, void **win, int flags)
{
    return note(&window, buff, size, win);
}

ncclResult_t ncclMemAlloc(void **ptr, size_t size)
{
    return allocate(ptr, size) ? ncclUnhandledCudaError : ncclSuccess;
}

ncclResult_t ncclMemFree(void *ptr)
{
    return (ncclResult_t)release(ptr);
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = fake.nccl_version;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return "invalid usage";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    return "";
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    *device = comm->device;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    return *asyncError = ncclSuccess;
}

/* NOLINTEND(misc-unused-parameters) */

int cublasGemmEx(void)
{
    now_us += PLAIN_US;
    return 0;
}
