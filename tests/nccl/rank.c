#include "tests/nccl/rank.h"

#include <inttypes.h>
#include <unistd.h>

#define HOLD_US 15000

void barrier(struct rank *rank)
{
    largest_of_ranks(rank->peers, 0);
}

weir_comm_pool *pool_open(struct rank *rank, const struct group *group, weir_comm_kind kind, size_t window)
{
    weir_comm_pool *pool;
    WEIR(weir_comm_pool_create(rank->layer.allocator, rank->layer.device, kind, &pool));
    WEIR(weir_comm_attach(pool, group->comm));
    if (kind == WEIR_COMM_SYMMETRIC) {
        WEIR(weir_comm_reserve(pool, window, NULL));
        REQUIRE(pool_counter(pool, WEIR_COUNTER_REGISTRATIONS) == 1);
    }
    return pool;
}

void pool_close(weir_comm_pool *pool, const struct group *group)
{
    WEIR(weir_comm_detach(pool, group->comm));
    REQUIRE(pool_counter(pool, WEIR_COUNTER_REGISTRATIONS) > 0);
    REQUIRE(pool_counter(pool, WEIR_COUNTER_DEREGISTRATIONS) ==
            pool_counter(pool, WEIR_COUNTER_REGISTRATIONS));
    REQUIRE(pool_counter(pool, WEIR_COUNTER_UNREGISTERED_USES) == 0);
    WEIR(weir_comm_pool_destroy(pool));
}

void pool_verify(struct rank *rank, weir_comm_pool *pool)
{
    WEIR(weir_comm_verify(pool, RANKS, peers_all_gather, rank->peers));
}

void *block_of(struct rank *rank, weir_comm_pool *pool, size_t bytes, cudaStream_t stream)
{
    void *block;
    if (pool)
        WEIR(weir_comm_alloc(pool, bytes, stream, &block));
    else
        WEIR(weir_alloc(rank->layer.allocator, rank->layer.device, bytes, stream, &block));
    return block;
}

bool overlaps(const void *block, size_t bytes, const void *other, size_t other_bytes)
{
    return (uintptr_t)block < (uintptr_t)other + other_bytes && (uintptr_t)other < (uintptr_t)block + bytes;
}

struct collective exchange_of(const struct group *group, enum operation operation, size_t floats)
{
    bool shared_out = operation == ALL_GATHER || operation == REDUCE_SCATTER;
    return collective_of(group, operation, shared_out ? (floats + RANKS - 1) / RANKS : floats);
}

void exchange_allocate(struct rank *rank, weir_comm_pool *pool, struct collective *exchange)
{
    exchange->input = block_of(rank, pool, pattern_input_bytes(&exchange->pattern), rank->layer.compute);
    exchange->output = block_of(rank, pool, pattern_output_bytes(&exchange->pattern), rank->layer.compute);
    pattern_fill(&exchange->pattern, rank->host_input);
}

void exchange_upload(struct rank *rank, const struct collective *exchange, cudaStream_t stream)
{
    CUDA(cudaMemcpyAsync(exchange->input, rank->host_input, pattern_input_bytes(&exchange->pattern),
                         cudaMemcpyHostToDevice, stream));
}

void exchange_download(struct rank *rank, const struct collective *exchange, cudaStream_t stream)
{
    CUDA(cudaMemcpyAsync(rank->host_output, exchange->output, pattern_output_bytes(&exchange->pattern),
                         cudaMemcpyDeviceToHost, stream));
}

void exchange_free(struct rank *rank, const struct collective *exchange, cudaStream_t stream)
{
    WEIR(weir_free(rank->layer.allocator, exchange->input, stream));
    WEIR(weir_free(rank->layer.allocator, exchange->output, stream));
}

void exchange_check(struct rank *rank, const struct collective *exchange)
{
    uint64_t wrong = pattern_count_wrong(&exchange->pattern, rank->host_output);
    if (wrong)
        fail(EXIT_WRONG, "%s with a count of %zu gave %" PRIu64 " wrong values",
             operation_names[exchange->pattern.operation], exchange->pattern.count, wrong);
}

void exchange_now(struct rank *rank, weir_comm_pool *pool, struct collective exchange)
{
    cudaStream_t stream = rank->layer.compute;
    exchange_allocate(rank, pool, &exchange);
    exchange_upload(rank, &exchange, stream);
    layer_enqueue(&rank->layer, &exchange, stream);
    exchange_download(rank, &exchange, stream);
    exchange_free(rank, &exchange, stream);
    CUDA(cudaStreamSynchronize(stream));
    exchange_check(rank, &exchange);
}

static void hold_stream(void *unused)
{
    (void)unused;
    usleep(HOLD_US);
}

/* Returns whether the new blocks lie on the input. */
static bool overwrite_successors(struct rank *rank, weir_comm_pool *pool, const struct collective *exchange,
                                 cudaStream_t stream)
{
    size_t sizes[] = {pattern_input_bytes(&exchange->pattern), pattern_output_bytes(&exchange->pattern)};
    void *blocks[2];
    bool reused = false;
    for (int i = 0; i < 2; i++) {
        blocks[i] = block_of(rank, pool, sizes[i], stream);
        CUDA(cudaMemsetAsync(blocks[i], 0xff, sizes[i], stream));
        reused |= overlaps(blocks[i], sizes[i], exchange->input, sizes[0]);
    }
    for (int i = 0; i < 2; i++)
        WEIR(weir_free(rank->layer.allocator, blocks[i], stream));
    return reused;
}

bool exchange_with_reuse(struct rank *rank, weir_comm_pool *pool, struct collective exchange, bool current)
{
    const struct layer *layer = &rank->layer;
    cudaStream_t stream = current ? layer->compute : layer->side;
    exchange_allocate(rank, pool, &exchange);
    exchange_upload(rank, &exchange, layer->compute);
    if (!current)
        layer_fork(layer);
    CUDA(cudaLaunchHostFunc(stream, hold_stream, NULL));
    weir_work work = layer_enqueue(layer, &exchange, stream);
    WEIR(weir_free(layer->allocator, exchange.input, layer->compute));
    exchange_download(rank, &exchange, stream);
    WEIR(weir_free(layer->allocator, exchange.output, stream));
    bool reused = overwrite_successors(rank, pool, &exchange, current ? layer->side : layer->compute);
    layer_join(layer, current ? (weir_work){0} : work);
    CUDA(cudaStreamSynchronize(layer->compute));
    exchange_check(rank, &exchange);
    return reused;
}

static void keep_record(void *context, const weir_work_record *record)
{
    *(weir_work_record *)context = *record;
}

weir_work_record latest_record(struct rank *rank)
{
    weir_work_record record = {0};
    WEIR(weir_work_visit(rank->layer.allocator, rank->layer.device, keep_record, &record));
    REQUIRE(record.sequence > 0);
    return record;
}

bool nccl_has_windows(void)
{
    int version;
    NCCL(ncclGetVersion(&version));
    return version >= NCCL_VERSION(2, 27, 0);
}
