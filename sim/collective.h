/* NCCL's kernels. The n-th calls of all ranks are one collective, and the n-th send from one rank to another
 * is a collective of two with the n-th receive. A kernel has a part in each of its calls' collectives.
 *
 * Data moves when the last part's stream reaches it, and each kernel ends in its own time once all its parts
 * have moved: as with NCCL, one rank's end shows that all have started, and not that they have ended. So what
 * came before any rank's call is known to a host that sees any rank end. A kernel touches only its own
 * device, so a stream's clock takes in only the ranks on that device, which keeps a collective's cost at
 * ranks times their logarithm. The machine's lock is held. */
#ifndef WEIR_SIM_COLLECTIVE_H
#define WEIR_SIM_COLLECTIVE_H

#include "sim/nccl_calls.h"
#include "sim/stream.h"

/* Puts one kernel on stream, which is not capturing. */
weir_status weir_sim_collectives_enqueue(weir_sim *sim, struct sim_comm *comm, struct sim_stream *stream,
                                         const struct sim_request *requests, size_t count);

/* Lets comm's kernels exit: all, or those that some rank has not called. They never run for the others. */
void weir_sim_collectives_abort(weir_sim *sim, struct sim_comm *comm, bool all);

/* Lets comm's kernels outlive it. */
void weir_sim_collectives_leave(struct sim_comm *comm);

void weir_sim_collectives_destroy(struct sim_team *team);

#endif
