/* The algorithm that NCCL would give a collective, and whether that would run in the ranks' own buffers.
 *
 * As in NCCL, a symmetric kernel is tried first, then the cost model, and then the CTA policy may overrule
 * that. Only afterwards does registration decide whether the algorithm copies. The machine's lock is held. */
#ifndef WEIR_SIM_ROUTE_H
#define WEIR_SIM_ROUTE_H

#include "sim/zero_copy.h"

/* For a collective that every rank has called. eligible is as in weir_sim_counts. */
struct sim_route weir_sim_route(weir_sim *sim, const struct sim_team *team, const struct sim_shape *shapes,
                                bool differs, bool eligible);

#endif
