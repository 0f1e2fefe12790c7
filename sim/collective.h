/* All-reduce. The n-th calls of all ranks are one collective.
 *
 * It sums when the last rank's stream reaches it, and each rank then ends in its own time: as with NCCL, one
 * rank's end shows that all have started, and not that they have ended. So what came before any rank's call
 * comes before what a rank enqueues once all have called, and is known to a host that sees any rank end. The
 * machine's lock is held. */
#ifndef WEIR_SIM_COLLECTIVE_H
#define WEIR_SIM_COLLECTIVE_H

#include "sim/comm.h"

/* Lets comm's rank out of the collectives that some rank has not called. They never run for the others. */
void weir_sim_collectives_abort(weir_sim *sim, struct sim_comm *comm);

void weir_sim_collectives_destroy(struct sim_group *group);

#endif
