/* A small collective layer on NCCL and Weir's hooks. Every failure ends the process. */
#ifndef WEIR_TOOLS_BENCH_LAYER_H
#define WEIR_TOOLS_BENCH_LAYER_H

#include "tools/bench/gpu.h"
#include "tools/bench/pattern.h"

struct layer {
    weir_allocator *allocator;
    int device;
    CUstream compute, side; /* the caller's stream, and that of asynchronous work; both are retained */
    CUevent event;
};

void layer_open(struct layer *layer, int device);
void layer_close(struct layer *layer);

struct collective {
    struct pattern pattern;
    ncclComm_t comm;
    void *input, *output;
    void *whole; /* the one block that holds both, if it is in place */
    bool plain;  /* the buffers are not Weir's, so it hears nothing of the work */
};

/* Has a new salt, the same on every rank, and no buffers yet. */
struct collective collective_of(const struct group *group, enum operation operation, size_t count);

/* The NCCL calls alone. */
ncclResult_t collective_launch(const struct collective *collective, CUstream stream);

/* The begin hook alone. Work on the compute stream is declared as on the current stream. */
weir_work layer_begin(const struct layer *layer, const struct collective *collective, CUstream stream);

/* The NCCL calls, between the begin and enqueued hooks. */
weir_work layer_enqueue(const struct layer *layer, const struct collective *collective, CUstream stream);

/* Makes the side stream wait for the compute stream. */
void layer_fork(const struct layer *layer);

/* Makes the compute stream wait for the side stream, and tells Weir that it has waited for work. */
void layer_join(const struct layer *layer, weir_work work);

uint64_t pool_counter(weir_comm_pool *pool, weir_counter counter);
uint64_t pool_gauge(weir_comm_pool *pool, weir_gauge gauge, weir_reading reading);

#endif
