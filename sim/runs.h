/* What is known of each byte of a piece of memory, as runs of bytes of which the same is known.
 *
 * The runs tile the memory; an untouched one has none yet. An update splits the runs at its ends, and joins
 * equal neighbours afterwards. Values change when kernels execute and users when they are enqueued, so each
 * has runs of its own. The machine's lock is held. */
#ifndef WEIR_SIM_RUNS_H
#define WEIR_SIM_RUNS_H

#include "sim/order.h"
#include "sim/spans.h"

struct sim_run {
    struct sim_span span;
    uint32_t value;
    struct sim_use writer;   /* the last one */
    struct sim_uses readers; /* since then */
};

struct sim_runs {
    void *tree;
    uint64_t size;
    uint32_t first_value;
};

typedef void (*sim_run_visitor)(weir_sim *sim, struct sim_run *run, void *context);

/* Lets change alter each run of span, in order. */
void weir_sim_runs_update(weir_sim *sim, struct sim_runs *runs, struct sim_span span, sim_run_visitor change,
                          void *context);

/* The value at offset, and where its run ends. */
uint32_t weir_sim_runs_value(const struct sim_runs *runs, uint64_t offset, uint64_t *end);

void weir_sim_runs_destroy(struct sim_runs *runs);

#endif
