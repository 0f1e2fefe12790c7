/* A collective captured in a graph. */
#include <stdio.h>

#include "base/bytes.h"
#include "tests/nccl/rank.h"

#define LAUNCHES 4

/* Asks NCCL alone, with no part for Weir, so that a fault of Weir's cannot pass as a reason to skip. */
static bool nccl_can_capture(struct rank *rank, char reason[REASON_SIZE])
{
    cudaStream_t stream = rank->layer.side;
    struct collective probe = exchange_of(&rank->group, ALL_REDUCE, SMALL_BUCKET);
    cudaGraph_t graph = NULL;
    CUDA(cudaMalloc(&probe.input, pattern_input_bytes(&probe.pattern)));
    probe.output = probe.input;
    NCCL(collective_launch(&probe, stream)); /* NCCL connects here */
    CUDA(cudaStreamSynchronize(stream));
    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    ncclResult_t result = collective_launch(&probe, stream);
    cudaError_t ended = cudaStreamEndCapture(stream, &graph);
    snprintf(reason, REASON_SIZE, "NCCL cannot capture here (NCCL: %s; CUDA: %s) %s",
             ncclGetErrorString(result), cudaGetErrorString(ended), ncclGetLastError(NULL));
    if (graph)
        CUDA(cudaGraphDestroy(graph));
    CUDA(cudaFree(probe.input));
    return largest_of_ranks(rank->peers, result != ncclSuccess || ended != cudaSuccess) == 0;
}

static weir_work capture(struct rank *rank, const struct collective *exchange, cudaGraph_t *graph)
{
    cudaStream_t stream = rank->layer.side;
    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    weir_work work = layer_begin(&rank->layer, exchange, stream);
    exchange_upload(rank, exchange, stream);
    NCCL(collective_launch(exchange, stream));
    exchange_download(rank, exchange, stream);
    WEIR(weir_work_enqueued(rank->layer.allocator, work));
    CUDA(cudaStreamEndCapture(stream, graph));
    return work;
}

static void launch_beside_another_block(struct rank *rank, weir_comm_pool *pool, struct collective *exchange,
                                        cudaGraphExec_t executable)
{
    const struct layer *layer = &rank->layer;
    size_t bytes = pattern_input_bytes(&exchange->pattern);
    exchange->pattern = exchange_of(&rank->group, ALL_REDUCE, SMALL_BUCKET).pattern;
    pattern_fill(&exchange->pattern, rank->host_input);
    CUDA(cudaGraphLaunch(executable, layer->side));
    void *other = block_of(rank, pool, bytes, layer->compute);
    REQUIRE(!overlaps(other, bytes, exchange->input, bytes) &&
            !overlaps(other, bytes, exchange->output, bytes));
    WEIR(weir_free(layer->allocator, other, layer->compute));
    CUDA(cudaStreamSynchronize(layer->side));
    exchange_check(rank, exchange);
    WEIR(weir_work_poll(layer->allocator, layer->device));
}

static void replay_from(struct rank *rank, weir_comm_pool *pool)
{
    const struct layer *layer = &rank->layer;
    struct collective exchange = exchange_of(&rank->group, ALL_REDUCE, SMALL_BUCKET);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    exchange_allocate(rank, pool, &exchange);
    layer_fork(layer);
    weir_work work = capture(rank, &exchange, &graph);
    CUDA(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    exchange_free(rank, &exchange, layer->compute);
    for (int i = 0; i < LAUNCHES; i++)
        launch_beside_another_block(rank, pool, &exchange, executable);
    REQUIRE(latest_record(rank).state == WEIR_WORK_CAPTURED);
    REQUIRE(pool_gauge(pool, WEIR_GAUGE_ACTIVE_BLOCKS, WEIR_CURRENT) == 2);
    REQUIRE(weir_comm_detach(pool, rank->group.comm) == WEIR_ERROR_INVALID_STATE);

    CUDA(cudaGraphExecDestroy(executable));
    CUDA(cudaGraphDestroy(graph));
    WEIR(weir_work_retired(layer->allocator, work, layer->side));
    exchange_now(rank, pool, exchange_of(&rank->group, ALL_REDUCE, SMALL_BUCKET));
    REQUIRE(pool_gauge(pool, WEIR_GAUGE_ACTIVE_BLOCKS, WEIR_CURRENT) == 0);
    pool_verify(rank, pool);
    pool_close(pool, &rank->group);
}

void a_captured_collective_holds_its_buffers_for_every_launch(struct rank *rank)
{
    char reason[REASON_SIZE];
    if (!nccl_can_capture(rank, reason)) {
        skip_case(reason);
        NCCL(ncclCommAbort(rank->group.comm));
        rank->group.comm = NULL;
        return;
    }
    replay_from(rank, pool_open(rank, &rank->group, WEIR_COMM_REGISTERED, 0));
    if (nccl_has_windows())
        replay_from(rank, pool_open(rank, &rank->group, WEIR_COMM_SYMMETRIC, 32 * MIB));
}
