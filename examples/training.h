/* One rank of a mock data-parallel job. Each step's backward pass fills gradient buckets, and each bucket is
 * summed across the ranks while the next is computed. Every word of every sum is checked on the device. */
#ifndef WEIR_EXAMPLES_TRAINING_H
#define WEIR_EXAMPLES_TRAINING_H

#include "collective.h"
#include "peer.h"

#define STEPS 6
#define BUCKETS 5

struct pool_report {
    uint64_t allocations;
    uint64_t peak_live_bytes;
    uint64_t peak_reserved_bytes;
    uint64_t counters[WEIR_COUNTER_COUNT];
};

/* Plain bytes, which may go through a pipe. */
struct rank_report {
    char failure[MACHINE_TEXT_SIZE]; /* empty if there was none */
    bool pool_on;
    uint64_t sums_checked;
    uint64_t digest;
    struct pool_report compute, comm;
};

struct rank {
    machine *machine;
    int number;
    int device;
    struct peer peer;
    bool lose_peer; /* after the last step, rank 1 misses a collective and rank 0 has to recover */
    struct rank_report report;
    weir_allocator *allocator;
    weir_stream stream;
    struct collective_group group;
};

/* Runs the job for a rank whose fields up to lose_peer are set, and says whether it succeeded. After a
 * failure nothing is cleaned up, since the peer may never arrive. */
bool train(struct rank *rank);

#endif
