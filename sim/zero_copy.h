/* NCCL's conditions for a collective to run in the ranks' own buffers.
 *
 * The buffers that count are both of an all-reduce, the output of an all-gather and the input of a
 * reduce-scatter. Ranks that differ in them would hang, copy silently or, in a window, give wrong data, so
 * each is a finding. The machine's lock is held. */
#ifndef WEIR_SIM_ZERO_COPY_H
#define WEIR_SIM_ZERO_COPY_H

#include "sim/nccl_calls.h"
#include "sim/stream.h"

/* Where a buffer lies in its registration. All zero if it has none. */
struct sim_placement {
    uint64_t registration, offset, registered_size, window;
    bool aligned;
};

enum sim_side {
    SIM_INPUT,
    SIM_OUTPUT,
    SIM_SIDES
};

static inline bool sim_side_counts(enum sim_operation operation, enum sim_side side)
{
    return operation == SIM_ALL_REDUCE || (operation == SIM_ALL_GATHER) == (side == SIM_OUTPUT);
}

/* What one rank brings to a collective. */
struct sim_shape {
    enum sim_operation operation;
    int rank;
    uint64_t size;         /* of the smaller buffer, or the only one */
    uint64_t window_calls; /* that the rank made before */
    bool averages;
    bool in_place; /* of an all-reduce */
    struct sim_placement sides[SIM_SIDES];
};

/* Also notes the use, by stream's next operation, in the registrations. */
struct sim_shape weir_sim_shape_of(weir_sim *sim, const struct sim_comm *comm,
                                   const struct sim_stream *stream, const struct sim_request *request);

/* Makes a finding if two calls of one collective differ in what must be the same. */
bool weir_sim_shapes_differ(weir_sim *sim, uint64_t number, const struct sim_shape *a,
                            const struct sim_shape *b);

/* Binds the registrations of a collective that every rank has called, and routes and counts it. */
void weir_sim_zero_copy_judge(weir_sim *sim, struct sim_team *team, uint64_t number,
                              const struct sim_shape *shapes, bool differs);

#endif
