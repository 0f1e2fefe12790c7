/* The algorithm and protocol that NCCL's cost model gives a collective on H100s, from its size alone.
 *
 * Each candidate costs a latency plus its bytes over a bandwidth, and the cheapest wins. The constants are
 * those of NCCL 2.28's graph/tuning.cc for Hopper on an Intel host; docs/simulator.md lists the links that
 * are assumed. Everything here is a pure function. */
#ifndef WEIR_SIM_TUNING_H
#define WEIR_SIM_TUNING_H

#include <weir/sim.h>

struct sim_tuning_case {
    int ranks, nodes;
    bool all_reduce; /* else an all-gather or a reduce-scatter, which cost the same */
    bool nvls;       /* whether the communicator and the reduction allow it */
    uint64_t bytes;  /* of the larger buffer */
};

struct sim_choice {
    weir_sim_algorithm algorithm;
    bool low_latency; /* the protocol is LL or LL128, not Simple */
};

/* There are two ranks or more. */
struct sim_choice weir_sim_tune(struct sim_tuning_case asked);

#endif
