/* What each rank puts into an operation, and what must come out.
 *
 * A value is a small whole number, made from its index, its rank and a salt. Sums are therefore exact in any
 * order, and data from another place, rank or round does not pass. */
#ifndef WEIR_TOOLS_BENCH_PATTERN_H
#define WEIR_TOOLS_BENCH_PATTERN_H

#include <stddef.h>
#include <stdint.h>

enum operation {
    ALL_REDUCE,
    ALL_GATHER,
    REDUCE_SCATTER,
    COLLECTIVES,
    SEND_RECEIVE = COLLECTIVES, /* to the next rank and from the one before, in a group */
    OPERATIONS
};

extern const char *const operation_names[OPERATIONS];

struct pattern {
    enum operation operation;
    size_t count; /* as NCCL takes it: one rank's share, in an all-gather or a reduce-scatter */
    int rank, ranks;
    uint32_t salt;
};

size_t pattern_input_bytes(const struct pattern *pattern);
size_t pattern_output_bytes(const struct pattern *pattern);
size_t pattern_bytes(const struct pattern *pattern); /* the larger */

void pattern_fill(const struct pattern *pattern, float *input);
uint64_t pattern_count_wrong(const struct pattern *pattern, const float *output);

#endif
