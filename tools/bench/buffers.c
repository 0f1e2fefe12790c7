/* The three kinds of buffer. */
#include <stdio.h>
#include <string.h>

#include "base/bytes.h"
#include "tools/bench/bench.h"

void *plain_alloc(size_t bytes)
{
    CUdeviceptr address;
    DRIVER(MemAlloc, &address, bytes);
    return (void *)(uintptr_t)address;
}

void plain_free(void *memory)
{
    if (memory)
        DRIVER(MemFree, (uintptr_t)memory);
}

static bool pools_are_on(const struct bench *bench)
{
    char value[16];
    WEIR(weir_get_option(bench->layer.allocator, "comm_pool", value, sizeof value));
    return strcmp(value, "on") == 0;
}

/* NCCL may also accept the call and make no window. */
static const char *reserve_window(struct bench *bench, weir_comm_pool *pool, size_t bytes)
{
    static char cause[REASON_SIZE];
    weir_status status = weir_comm_reserve(pool, bytes, NULL);
    if (status != WEIR_ERROR_NO_NCCL && status != WEIR_ERROR_NCCL)
        check_weir(status, "weir_comm_reserve");
    snprintf(cause, sizeof cause, "%s",
             status == WEIR_OK ? "NCCL made no window for these ranks; weir doctor may say why"
                               : weir_last_error());
    return on_any_rank(bench->peers, status != WEIR_OK || !pool_counter(pool, WEIR_COUNTER_WINDOWS)) ? cause
                                                                                                     : NULL;
}

const char *buffers_open(struct bench *bench, enum buffers kind, size_t bytes)
{
    struct buffer_pair *pair = &bench->pairs[kind];
    const struct layer *layer = &bench->layer;
    if (kind == PLAIN) {
        pair->input = plain_alloc(bytes);
        pair->output = plain_alloc(bytes);
        return NULL;
    }
    if (on_any_rank(bench->peers, !pools_are_on(bench)))
        return "the communication pool is off (DDP_DISABLE_COMM_MEM, or comm_pool in WEIR_CONF)";
    WEIR(weir_comm_pool_create(layer->allocator, layer->device,
                               kind == WINDOW ? WEIR_COMM_SYMMETRIC : WEIR_COMM_REGISTERED, &pair->pool));
    WEIR(weir_comm_attach(pair->pool, bench->group.comm));
    size_t segment = 2 * round_up(bytes, WEIR_ALIGNMENT); /* one for both, as DDP and FSDP2 get */
    const char *obstacle = kind == WINDOW ? reserve_window(bench, pair->pool, segment) : NULL;
    if (obstacle)
        return obstacle;
    if (kind == REGISTERED)
        WEIR(weir_comm_reserve(pair->pool, segment, NULL));
    WEIR(weir_comm_alloc(pair->pool, bytes, layer->compute, &pair->input));
    WEIR(weir_comm_alloc(pair->pool, bytes, layer->compute, &pair->output));
    buffers_verify(bench, kind);
    return NULL;
}

void buffers_verify(struct bench *bench, enum buffers kind)
{
    weir_comm_pool *pool = bench->pairs[kind].pool;
    if (!pool || !bench->pairs[kind].input)
        return;
    WEIR(weir_comm_verify(pool, bench->peers->ranks, peers_all_gather, bench->peers));
    if (pool_counter(pool, WEIR_COUNTER_UNREGISTERED_USES))
        fail(EXIT_FAULT, "%s buffers were used with a communicator that had not registered them",
             buffer_names[kind]);
}

void buffers_close(struct bench *bench, enum buffers kind)
{
    struct buffer_pair *pair = &bench->pairs[kind];
    if (!pair->pool) {
        plain_free(pair->input);
        plain_free(pair->output);
        return;
    }
    WEIR(weir_free(bench->layer.allocator, pair->input, bench->layer.compute));
    WEIR(weir_free(bench->layer.allocator, pair->output, bench->layer.compute));
    WEIR(weir_comm_detach(pair->pool, bench->group.comm));
    WEIR(weir_comm_pool_destroy(pair->pool));
}
