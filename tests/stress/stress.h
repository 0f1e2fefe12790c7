/* Random actors on a full card. Resident blocks, like a model's weights, take all of it but a few GiB. The
 * actors want more than that rest, so pages move all the time, while kernels fill and check every block. */
#ifndef WEIR_TESTS_STRESS_H
#define WEIR_TESTS_STRESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define STRESS_GRACE_S 120 /* for a slow machine to get as far as a run must */

struct stress_options {
    uint64_t seed;
    unsigned seconds;
    int threads;
    size_t size; /* the limit option; 0 for the whole card */
    bool unguarded;
    bool simulated;
};

extern struct stress_options stress_options;

/* A body for run_with_fixture. It prints what it did. */
void stress(void);

#endif
