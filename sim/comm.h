/* Communicators, one handle a rank, and what is registered with each. A registration hangs on its segment's
 * mapping, so finding a buffer's costs no more than finding the mapping. The machine's lock is held. */
#ifndef WEIR_SIM_COMM_H
#define WEIR_SIM_COMM_H

#include "sim/memory.h"

/* What the ranks of a communicator share. */
struct sim_group {
    int ranks, live_ranks;
    uint64_t matched;       /* collectives that every rank has called */
    struct table unmatched; /* the later ones, by number */
};

struct sim_comm {
    struct sim_group *group;
    struct sim_device *device;
    int rank;
    uint64_t collectives; /* called so far */
    struct list registrations;
};

struct sim_registration {
    uint64_t handle;
    struct sim_comm *comm;
    struct sim_span span;
    struct list comm_link, mapping_link;
    struct sim_uses uses;
};

weir_status weir_sim_find_comm(weir_sim *sim, weir_comm handle, struct sim_comm **comm);

/* The registration with comm that holds all of span, or NULL. */
struct sim_registration *weir_sim_find_registration(weir_sim *sim, const struct sim_comm *comm,
                                                    struct sim_span span);

void weir_sim_comms_install(weir_driver *driver);
void weir_sim_comms_destroy(weir_sim *sim);

#endif
