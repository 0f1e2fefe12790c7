/* A pool through the life of its communicators. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "tests/nccl/rank.h"

#define LATENESS_US 200000

static uint64_t segments_of(weir_comm_pool *pool)
{
    return pool_gauge(pool, WEIR_GAUGE_HANDLES, WEIR_CURRENT);
}

static uint64_t registrations_held(weir_comm_pool *pool)
{
    return pool_counter(pool, WEIR_COUNTER_REGISTRATIONS) - pool_counter(pool, WEIR_COUNTER_DEREGISTRATIONS);
}

void a_split_communicator_attached_late_sees_every_segment(struct rank *rank)
{
    struct group first = rank->group, reversed = {.rank = RANKS - 1 - rank->number, .ranks = RANKS};
    weir_comm_pool *pool = pool_open(rank, &first, WEIR_COMM_REGISTERED, 0);
    exchange_now(rank, pool, exchange_of(&first, ALL_REDUCE, SMALL_BUCKET));
    uint64_t early = segments_of(pool);
    REQUIRE(early > 0 && registrations_held(pool) == early);

    NCCL(ncclCommSplit(first.comm, 0, reversed.rank, &reversed.comm, NULL));
    WEIR(weir_comm_attach(pool, reversed.comm));
    REQUIRE(registrations_held(pool) == 2 * early);
    exchange_now(rank, pool, exchange_of(&reversed, ALL_GATHER, LARGE_BUCKET));
    exchange_now(rank, pool, exchange_of(&first, ALL_GATHER, LARGE_BUCKET));
    REQUIRE(segments_of(pool) > early && registrations_held(pool) == 2 * segments_of(pool));

    WEIR(weir_comm_detach(pool, first.comm));
    REQUIRE(registrations_held(pool) == segments_of(pool));
    barrier(rank);
    group_destroy(&first);
    rank->group = reversed;
    exchange_with_reuse(rank, pool, exchange_of(&reversed, REDUCE_SCATTER, LARGE_BUCKET), false);
    exchange_now(rank, pool, exchange_of(&reversed, ALL_REDUCE, LARGE_BUCKET));
    REQUIRE(registrations_held(pool) == segments_of(pool));
    pool_verify(rank, pool);
    pool_close(pool, &reversed);
}

/* A copy enqueued just after the enqueued hook reads the result only if that hook waited for the launch. */
static void exchange_each_operation(struct rank *rank, weir_comm_pool *pool, const struct group *group)
{
    for (enum operation operation = 0; operation < OPERATIONS; operation++) {
        exchange_with_reuse(rank, pool, exchange_of(group, operation, SMALL_BUCKET), false);
        exchange_now(rank, pool, exchange_of(group, operation, SMALL_BUCKET));
    }
    pool_verify(rank, pool);
    pool_close(pool, group);
}

/* The test never polls the communicator, so all the waiting is Weir's. */
void a_non_blocking_communicator_is_waited_for(struct rank *rank)
{
    weir_comm_pool *pool;
    WEIR(weir_comm_pool_default(rank->layer.allocator, rank->layer.device, &pool));
    WEIR(weir_comm_reserve(pool, MIB, NULL));
    struct group group = group_create(rank->peers, false);
    WEIR(weir_comm_attach(pool, group.comm));
    REQUIRE(registrations_held(pool) == 1);

    exchange_each_operation(rank, pool_open(rank, &group, WEIR_COMM_REGISTERED, 0), &group);
    if (nccl_has_windows())
        exchange_each_operation(rank, pool_open(rank, &group, WEIR_COMM_SYMMETRIC, 64 * MIB), &group);
    WEIR(weir_comm_detach(pool, group.comm));
    barrier(rank);
    group_destroy(&group);
}

/* Rank 1 enqueues late, so rank 0's collective cannot have ended when it detaches. */
static void detach_in_flight(struct rank *rank, weir_comm_kind kind, cudaStream_t stream)
{
    const struct layer *layer = &rank->layer;
    weir_comm_pool *pool = pool_open(rank, &rank->group, kind, 64 * MIB);
    struct collective exchange = exchange_of(&rank->group, ALL_REDUCE, SMALL_BUCKET);
    cudaEvent_t ended;
    CUDA(cudaEventCreateWithFlags(&ended, cudaEventDisableTiming));
    exchange_now(rank, pool, exchange_of(&rank->group, ALL_REDUCE, SMALL_BUCKET)); /* NCCL connects here */
    exchange_allocate(rank, pool, &exchange);
    exchange_upload(rank, &exchange, layer->compute);
    layer_fork(layer);
    if (rank->number == 1) {
        barrier(rank);
        usleep(LATENESS_US);
    }

    weir_work work = layer_begin(layer, &exchange, stream);
    NCCL(collective_launch(&exchange, stream));
    CUDA(cudaEventRecord(ended, stream));
    REQUIRE(weir_comm_detach(pool, rank->group.comm) == WEIR_ERROR_INVALID_STATE);
    WEIR(weir_work_enqueued(layer->allocator, work));
    if (rank->number == 0) {
        REQUIRE(cudaEventQuery(ended) == cudaErrorNotReady);
        barrier(rank);
    }
    WEIR(weir_comm_detach(pool, rank->group.comm));
    REQUIRE(cudaEventQuery(ended) == cudaSuccess);
    REQUIRE(registrations_held(pool) == 0);

    exchange_download(rank, &exchange, stream);
    exchange_free(rank, &exchange, stream);
    CUDA(cudaStreamSynchronize(stream));
    exchange_check(rank, &exchange);
    CUDA(cudaEventDestroy(ended));
    WEIR(weir_comm_pool_destroy(pool));
}

void detach_waits_for_work_in_flight(struct rank *rank)
{
    detach_in_flight(rank, WEIR_COMM_REGISTERED, rank->layer.side);
    detach_in_flight(rank, WEIR_COMM_REGISTERED, rank->layer.compute);
    if (nccl_has_windows())
        detach_in_flight(rank, WEIR_COMM_SYMMETRIC, rank->layer.side);
}

static void churn(struct rank *rank, weir_comm_pool *pool, int blocks, size_t bytes)
{
    for (int i = 0; i < blocks; i++)
        WEIR(weir_free(rank->layer.allocator, block_of(rank, pool, bytes, rank->layer.compute),
                       rank->layer.compute));
}

void verify_names_the_allocation_that_diverged(struct rank *rank)
{
    weir_comm_pool *pool = pool_open(rank, &rank->group, WEIR_COMM_REGISTERED, 0);
    churn(rank, NULL, 1 + rank->number, (size_t)(3 + 40 * rank->number) * MIB);
    churn(rank, pool, 36, 2 * MIB);
    pool_verify(rank, pool);

    churn(rank, pool, 1, rank->number == 0 ? 1500000 : 1600000);
    churn(rank, pool, 20, 2 * MIB);
    REQUIRE(weir_comm_verify(pool, RANKS, peers_all_gather, rank->peers) == WEIR_ERROR_RANKS_DIFFER);
    const char *text = weir_last_error();
    printf("     rank %d was told: %s\n", rank->number, text);
    REQUIRE(strstr(text, "at allocation 37:") && strstr(text, "1500000") && strstr(text, "1600000"));

    WEIR(weir_comm_reset(pool));
    WEIR(weir_comm_trim(pool));
    exchange_now(rank, pool, exchange_of(&rank->group, ALL_REDUCE, SMALL_BUCKET));
    pool_verify(rank, pool);
    pool_close(pool, &rank->group);
}
