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
    struct bench_buffer *buffer = &bench->buffers[kind];
    const struct layer *layer = &bench->layer;
    if (kind == PLAIN) {
        buffer->memory = plain_alloc(bytes);
        return NULL;
    }
    if (on_any_rank(bench->peers, !pools_are_on(bench)))
        return "the communication pool is off (DDP_DISABLE_COMM_MEM, or comm_pool in WEIR_CONF)";
    WEIR(weir_comm_pool_create(layer->allocator, layer->device,
                               kind == WINDOW ? WEIR_COMM_SYMMETRIC : WEIR_COMM_REGISTERED, &buffer->pool));
    WEIR(weir_comm_attach(buffer->pool, bench->group.comm));
    const char *obstacle = kind == WINDOW ? reserve_window(bench, buffer->pool, bytes) : NULL;
    if (obstacle)
        return obstacle;
    WEIR(weir_comm_alloc(buffer->pool, bytes, layer->compute, &buffer->memory));
    buffers_verify(bench, kind);
    return NULL;
}

void buffers_verify(struct bench *bench, enum buffers kind)
{
    weir_comm_pool *pool = bench->buffers[kind].pool;
    if (!pool || !bench->buffers[kind].memory)
        return;
    WEIR(weir_comm_verify(pool, bench->peers->ranks, peers_all_gather, bench->peers));
    if (pool_counter(pool, WEIR_COUNTER_UNREGISTERED_USES))
        fail(EXIT_FAULT, "%s buffers were used with a communicator that had not registered them",
             buffer_names[kind]);
}

void buffers_close(struct bench *bench, enum buffers kind)
{
    struct bench_buffer *buffer = &bench->buffers[kind];
    if (!buffer->pool) {
        plain_free(buffer->memory);
        return;
    }
    WEIR(weir_free(bench->layer.allocator, buffer->memory, bench->layer.compute));
    WEIR(weir_comm_detach(buffer->pool, bench->group.comm));
    WEIR(weir_comm_pool_destroy(buffer->pool));
}
