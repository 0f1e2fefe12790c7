/* The program's calls to NCCL, and groups.
 *
 * A call is queued on its communicator until the thread's outermost group ends and the communicator has done
 * its work. Its calls for one stream then become one kernel, or one node of a graph. The machine's lock is
 * held. */
#ifndef WEIR_SIM_NCCL_CALLS_H
#define WEIR_SIM_NCCL_CALLS_H

#include "sim/comm.h"
#include "sim/spans.h"

enum sim_operation {
    SIM_ALL_REDUCE,
    SIM_ALL_GATHER,
    SIM_REDUCE_SCATTER,
    SIM_SEND,
    SIM_RECEIVE
};

struct sim_request {
    enum sim_operation operation;
    int peer;
    struct sim_span from, to; /* empty where the operation has none */
    bool averages;
};

bool weir_sim_nccl_in_group(weir_sim *sim);

/* Whether a queued call of comm touches span. */
bool weir_sim_nccl_queued_in(const struct sim_comm *comm, struct sim_span span);

/* Both empty comm's queue: on to the streams, and for good. */
weir_status weir_sim_nccl_flush(weir_sim *sim, struct sim_comm *comm);
void weir_sim_nccl_forget(struct sim_comm *comm);

#endif
