/* Both ranks queue all-reduces, and rank 1 is killed once its first has ended. It queues one fewer than rank
 * 0, so however late the signal comes, rank 0 is left in a collective that cannot end. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/nccl/rank.h"

#define QUEUED 8
#define WORK_TIMEOUT_S 4
#define POLL_US 1000

struct queue {
    struct rank *rank;
    weir_comm_pool *pool;
    int length;
    weir_work works[QUEUED];
    cudaEvent_t ends[QUEUED];
};

static void fill_queue(struct queue *queue)
{
    struct rank *rank = queue->rank;
    struct collective exchange = exchange_of(&rank->group, ALL_REDUCE, LARGE_BUCKET);
    exchange_allocate(rank, queue->pool, &exchange);
    exchange_upload(rank, &exchange, rank->layer.compute);
    layer_fork(&rank->layer);
    barrier(rank);
    for (int i = 0; i < queue->length; i++) {
        queue->works[i] = layer_enqueue(&rank->layer, &exchange, rank->layer.side);
        CUDA(cudaEventCreateWithFlags(&queue->ends[i], cudaEventDisableTiming));
        CUDA(cudaEventRecord(queue->ends[i], rank->layer.side));
    }
    exchange_free(rank, &exchange, rank->layer.compute);
    barrier(rank);
}

static weir_work_failure await_end(const struct queue *queue, int index)
{
    for (int64_t deadline = seconds_from_now(WORK_TIMEOUT_S); now_ns() < deadline; usleep(POLL_US)) {
        ncclResult_t error;
        cudaError_t progress = cudaEventQuery(queue->ends[index]);
        NCCL(ncclCommGetAsyncError(queue->rank->group.comm, &error));
        if (error != ncclSuccess)
            return error == ncclRemoteError ? WEIR_FAILURE_REMOTE : WEIR_FAILURE_NCCL;
        if (progress == cudaSuccess)
            return WEIR_FAILURE_NONE;
        REQUIRE(progress == cudaErrorNotReady);
    }
    return WEIR_FAILURE_TIMEOUT;
}

static void show_records(weir_allocator *allocator)
{
    char text[4096] = "";
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    WEIR(weir_work_dump(allocator, ends[1]));
    close(ends[1]);
    REQUIRE(read(ends[0], text, sizeof text - 1) > 0);
    close(ends[0]);
    fputs(text, stdout);
    REQUIRE(strstr(text, "failed") && strstr(text, operation_names[ALL_REDUCE]));
}

static void require_pool_stopped(const struct queue *queue)
{
    void *block;
    REQUIRE(weir_comm_alloc(queue->pool, 1024, queue->rank->layer.compute, &block) == WEIR_ERROR_WORK_FAILED);
}

static void *watchdog(void *context)
{
    struct queue *queue = context;
    const struct layer *layer = &queue->rank->layer;
    weir_work_failure failure = WEIR_FAILURE_NONE;
    CUDA(cudaSetDevice(layer->device));
    for (int i = 0; i < queue->length; i++) {
        if (failure == WEIR_FAILURE_NONE)
            failure = await_end(queue, i);
        WEIR(failure == WEIR_FAILURE_NONE ? weir_work_completed(layer->allocator, queue->works[i])
                                          : weir_work_failed(layer->allocator, queue->works[i], failure));
    }
    weir_work_record last = latest_record(queue->rank);
    REQUIRE(last.state == WEIR_WORK_FAILED && last.failure == failure);
    show_records(layer->allocator);
    require_pool_stopped(queue);
    NCCL(ncclCommAbort(queue->rank->group.comm));
    WEIR(weir_comm_aborted(layer->allocator, layer->device, queue->rank->group.comm));
    return NULL;
}

static void require_working_memory(struct rank *rank, weir_comm_pool *pool)
{
    struct group alone = {.ranks = 1};
    struct collective copy = collective_of(&alone, ALL_REDUCE, LARGE_BUCKET);
    cudaStream_t stream = rank->layer.compute;
    exchange_allocate(rank, pool, &copy);
    exchange_upload(rank, &copy, stream);
    CUDA(cudaMemcpyAsync(copy.output, copy.input, pattern_input_bytes(&copy.pattern),
                         cudaMemcpyDeviceToDevice, stream));
    exchange_download(rank, &copy, stream);
    exchange_free(rank, &copy, stream);
    CUDA(cudaStreamSynchronize(stream));
    exchange_check(rank, &copy);
}

static void survive(struct queue *queue)
{
    struct rank *rank = queue->rank;
    pthread_t thread;
    uint64_t registrations = pool_counter(queue->pool, WEIR_COUNTER_REGISTRATIONS);
    REQUIRE(registrations > 0);
    REQUIRE(pthread_create(&thread, NULL, watchdog, queue) == 0);
    CUDA(cudaStreamSynchronize(rank->layer.side)); /* stuck until the abort */
    REQUIRE(pthread_join(thread, NULL) == 0);
    rank->group.comm = NULL;

    require_working_memory(rank, NULL);
    require_pool_stopped(queue);
    WEIR(weir_comm_reset(queue->pool));
    require_working_memory(rank, queue->pool);
    WEIR(weir_comm_trim(queue->pool));
    REQUIRE(pool_gauge(queue->pool, WEIR_GAUGE_RESERVED_BYTES, WEIR_CURRENT) == 0);
    REQUIRE(pool_counter(queue->pool, WEIR_COUNTER_REGISTRATIONS) == registrations);
    REQUIRE(pool_counter(queue->pool, WEIR_COUNTER_DEREGISTRATIONS) == 0);
    WEIR(weir_comm_pool_destroy(queue->pool));
}

void a_rank_outlives_its_killed_peer(struct rank *rank)
{
    struct queue queue = {.rank = rank, .length = QUEUED - rank->number};
    queue.pool = pool_open(rank, &rank->group, WEIR_COMM_REGISTERED, 0);
    exchange_now(rank, queue.pool, exchange_of(&rank->group, ALL_REDUCE, LARGE_BUCKET));
    fill_queue(&queue);
    if (rank->number == 1) {
        CUDA(cudaEventSynchronize(queue.ends[0]));
        await_death();
    }
    survive(&queue);
}
