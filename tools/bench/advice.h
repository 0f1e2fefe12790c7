/* Which setting the measurements support, for DDP and for FSDP2.
 *
 * The evidence is the gain over plain memory of each collective that the framework makes, as a geometric mean
 * over sizes like its own, and that of a matrix product beside it. A gain within 5% is no evidence. A setting
 * is advised only if something gains and nothing loses. */
#ifndef WEIR_TOOLS_BENCH_ADVICE_H
#define WEIR_TOOLS_BENCH_ADVICE_H

#include "tools/bench/settings.h"

/* One operation at one size. Each figure is the worst rank's, and 0 for a kind that was not measured. */
struct comparison {
    struct pattern pattern;
    bool overlap;
    bool uncovered;            /* the collectives ended well before the products */
    double cost[BUFFER_KINDS]; /* the time; or for an overlap, the product's time over its time alone */
};

struct results {
    const char *caveat; /* why the times mean nothing, or NULL */
    uint64_t iterations, wrong;
    size_t count;
    struct comparison comparisons[COLLECTIVES * (MAX_SIZES + 1)];
};

enum job {
    DDP,
    FSDP2,
    JOBS
};

struct advice {
    const char *job;
    const char *verdict; /* faster, slower, mixed, same or unknown */
    const char *setting; /* NULL to leave the default */
    char reason[REASON_SIZE];
};

struct advice advise(const struct results *results, enum job job);

/* 0 where either side was not measured. */
double gain_of(const struct comparison *comparison, enum buffers kind);

#endif
