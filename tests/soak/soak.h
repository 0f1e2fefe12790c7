/* The soak runs random programs over the whole API, on the simulator. A seed gives a whole program: its
 * machine, options, threads and length. Worker processes take seeds in turn, so that the first process can
 * name the seed of one that crashes or hangs. */
#ifndef WEIR_TESTS_SOAK_H
#define WEIR_TESTS_SOAK_H

#include "actor_tally.h"
#include "check.h"

#include <sys/types.h>

#define MOST_WORKERS 256

struct soak_options {
    uint64_t operations; /* no seed starts once so many are done */
    uint64_t first_seed, last_seed;
    uint64_t order; /* in which the threads of every program take turns, or 0 to leave that to the seed */
    int jobs;
    bool replayable, twice, everything;
    unsigned patience; /* seconds, for one program */
};

struct worker {
    pid_t pid;
    uint64_t seed; /* that it is running */
    char failure[FAILURE_SIZE];
};

/* In memory that the processes share. */
struct soak {
    struct soak_options options;
    char folder[256]; /* for recordings */
    _Atomic uint64_t next_seed, operations, counts[TALLY_ITEMS];
    atomic_bool failed;
    struct worker workers[MOST_WORKERS];
};

/* It does unless its threads run freely. */
bool soak_replays(const struct soak *soak, uint64_t seed);

/* Runs programs until the soak is over, and says whether they all passed. */
bool soak_work(struct soak *soak, struct worker *worker);

#endif
