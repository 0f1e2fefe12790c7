/* Preloaded into a rank by record.py. It writes a line of numbers to the file $SPY_LOG for each call that
 * PyTorch makes to a communication pool, to NCCL, or to order CUDA streams.
 *
 * Ranks that share a GPU talk through sockets, so only the start of a large collective is passed on. The
 * job's results are then wrong, but its calls are the same. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include <weir/comm.h>
#include <weir/memory.h>

#define CUDA "libcudart.so.13"
#define NCCL "libnccl.so.2"
#define WEIR "libweir.so.0"
#define REAL(library, name) ((__typeof__(&name))look_up(library, #name))
#define NOTE(...) note(__func__, (const size_t[]){__VA_ARGS__}, sizeof((size_t[]){__VA_ARGS__}))
#define N(pointer) ((size_t)(pointer))

static int log_file = -1;
static _Thread_local bool in_window_call;

__attribute__((constructor)) static void open_log(void)
{
    log_file = open(getenv("SPY_LOG"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
}

static void *look_up(const char *library, const char *name)
{
    void *loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *function = loaded ? dlsym(loaded, name) : NULL;
    if (!function) {
        fprintf(stderr, "spy: no loaded %s has %s\n", library, name);
        abort();
    }
    return function;
}

static void note(const char *name, const size_t *numbers, size_t bytes)
{
    char line[256] = "";
    int length = 0;
    for (size_t i = 0; i < bytes / sizeof *numbers; i++)
        length += sprintf(line + length, " %zu", numbers[i]);
    dprintf(log_file, "%s%s\n", name, line);
}

static size_t shortened(size_t count)
{
    return count > 65536 ? 256 : count;
}

void spy_step(void)
{
    NOTE(0);
}

weir_status weir_comm_pool_create(weir_allocator *allocator, int device, weir_comm_kind kind,
                                  weir_comm_pool **pool)
{
    weir_status status = REAL(WEIR, weir_comm_pool_create)(allocator, device, kind, pool);
    if (status == WEIR_OK)
        NOTE(N(*pool), kind);
    return status;
}

weir_status weir_comm_reserve(weir_comm_pool *pool, size_t size, uint64_t *segment)
{
    NOTE(N(pool), size);
    return REAL(WEIR, weir_comm_reserve)(pool, size, segment);
}

weir_status weir_comm_trim(weir_comm_pool *pool)
{
    NOTE(N(pool));
    return REAL(WEIR, weir_comm_trim)(pool);
}

weir_status weir_comm_alloc(weir_comm_pool *pool, size_t size, weir_stream stream, void **pointer)
{
    weir_status status = REAL(WEIR, weir_comm_alloc)(pool, size, stream, pointer);
    if (status == WEIR_OK && *pointer)
        NOTE(N(*pointer), N(pool), N(stream), size);
    return status;
}

weir_status weir_comm_alloc_at(weir_comm_pool *pool, uint64_t segment, size_t offset, size_t size,
                               weir_stream stream, void **pointer)
{
    weir_status status = REAL(WEIR, weir_comm_alloc_at)(pool, segment, offset, size, stream, pointer);
    if (status == WEIR_OK && *pointer)
        NOTE(N(*pointer), N(pool), N(stream), size, segment, offset);
    return status;
}

weir_status weir_free(weir_allocator *allocator, void *pointer, weir_stream stream)
{
    NOTE(N(pointer), N(stream));
    return REAL(WEIR, weir_free)(allocator, pointer, stream);
}

weir_status weir_free_unjoined(weir_allocator *allocator, void *pointer)
{
    NOTE(N(pointer));
    return REAL(WEIR, weir_free_unjoined)(allocator, pointer);
}

weir_status weir_record_stream(weir_allocator *allocator, void *pointer, weir_stream stream)
{
    NOTE(N(pointer), N(stream));
    return REAL(WEIR, weir_record_stream)(allocator, pointer, stream);
}

int cudaEventRecord(void *event, void *stream)
{
    NOTE(N(event), N(stream));
    return REAL(CUDA, cudaEventRecord)(event, stream);
}

int cudaEventRecordWithFlags(void *event, void *stream, unsigned flags)
{
    NOTE(N(event), N(stream));
    return REAL(CUDA, cudaEventRecordWithFlags)(event, stream, flags);
}

int cudaStreamWaitEvent(void *stream, void *event, unsigned flags)
{
    NOTE(N(event), N(stream));
    return REAL(CUDA, cudaStreamWaitEvent)(stream, event, flags);
}

int ncclCommRegister(void *comm, void *segment, size_t size, void **handle)
{
    if (!in_window_call)
        NOTE(N(comm), N(segment), size);
    return REAL(NCCL, ncclCommRegister)(comm, segment, size, handle);
}

int ncclCommWindowRegister(void *comm, void *segment, size_t size, void **window, int flags)
{
    NOTE(N(comm), N(segment), size, (size_t)flags);
    in_window_call = true;
    int result = REAL(NCCL, ncclCommWindowRegister)(comm, segment, size, window, flags);
    in_window_call = false;
    return result;
}

int ncclAllReduce(void *from, void *to, size_t count, unsigned type, unsigned op, void *comm, void *stream)
{
    NOTE(N(comm), N(stream), N(from), N(to), count, type, op);
    return REAL(NCCL, ncclAllReduce)(from, to, shortened(count), type, op, comm, stream);
}

int ncclReduceScatter(void *from, void *to, size_t count, unsigned type, unsigned op, void *comm,
                      void *stream)
{
    NOTE(N(comm), N(stream), N(from), N(to), count, type, op);
    return REAL(NCCL, ncclReduceScatter)(from, to, shortened(count), type, op, comm, stream);
}

int ncclAllGather(void *from, void *to, size_t count, unsigned type, void *comm, void *stream)
{
    NOTE(N(comm), N(stream), N(to), N(from), count, type, 0);
    return REAL(NCCL, ncclAllGather)(from, to, shortened(count), type, comm, stream);
}

int ncclSend(void *from, size_t count, unsigned type, int peer, void *comm, void *stream)
{
    NOTE(N(comm), N(stream), count, type);
    return REAL(NCCL, ncclSend)(from, count, type, peer, comm, stream);
}

int ncclRecv(void *to, size_t count, unsigned type, int peer, void *comm, void *stream)
{
    NOTE(N(comm), N(stream), count, type);
    return REAL(NCCL, ncclRecv)(to, count, type, peer, comm, stream);
}

/* DDP's broadcast of the parameters, which no pool has a part in. */
int ncclBcast(void *buffer, size_t count, unsigned type, int root, void *comm, void *stream)
{
    return REAL(NCCL, ncclBcast)(buffer, shortened(count), type, root, comm, stream);
}
