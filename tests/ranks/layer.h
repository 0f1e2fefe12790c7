/* The least of a collective layer: NCCL's calls between Weir's hooks, on a rank's network stream. */
#ifndef WEIR_TESTS_RANKS_LAYER_H
#define WEIR_TESTS_RANKS_LAYER_H

#include "tests/ranks/world.h"

enum operation {
    ALL_REDUCE,
    ALL_GATHER,
    REDUCE_SCATTER,
    SEND,
    RECEIVE
};

struct call {
    enum operation operation;
    char *from, *to; /* blocks; an all-reduce with no to is in place */
    size_t size;     /* one rank's share */
    int peer;
    weir_comm comm; /* NULL means the rank's own */
    uint32_t flags; /* work on the current stream runs on the compute stream */
};

struct pending {
    weir_work work;
    weir_stream stream;
    weir_sim_event *ended;
};

weir_work_info describe(const struct rank *rank, const struct call *call, void *buffers[2]);

/* The three steps of launch, for tests that put something between them. The first orders the network stream
 * after the compute stream. */
struct pending begin(const struct rank *rank, struct call call);
weir_status call_nccl(const struct rank *rank, struct call call);
void enqueued(const struct rank *rank, struct pending *pending);

struct pending launch(const struct rank *rank, struct call call);

/* Makes the compute stream wait. */
void wait_for(const struct rank *rank, struct pending pending);

bool has_ended(struct pending pending);

/* The state and failure of a rank's latest work item. */
weir_work_record latest_record(const struct rank *rank);

/* Allocates a block on count ranks, from first on, stride apart, sums it over comms, expects the right sum
 * and frees it. comms and pools are indexed by world rank, and NULL means the ranks' own. */
void sum_among(int first, int stride, int count, const weir_comm *comms, weir_comm_pool *const *pools,
               size_t size);

/* The same, on every rank's own communicator and pool. */
void sum_everywhere(size_t size);

#endif
