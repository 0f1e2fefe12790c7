/* What is registered with each communicator. A registration hangs on its segment's mapping, so finding a
 * buffer's costs no more than finding the mapping. The machine's lock is held. */
#ifndef WEIR_SIM_REGISTRATION_H
#define WEIR_SIM_REGISTRATION_H

#include "sim/comm.h"
#include "sim/memory.h"

struct sim_registration {
    uint64_t handle;
    struct sim_comm *comm;
    struct sim_span span;
    struct list comm_link, mapping_link;
    struct sim_uses uses;
    size_t graphs;       /* captured buffers inside it */
    bool of_window_call; /* which only ncclCommWindowDeregister undoes */
    bool slot;           /* see node.h */
    uint64_t window;     /* the number of that call, from 1, if it made a symmetric window */
    uint64_t binding;    /* shared with the entries of other ranks that it was last used with, or 0 */
};

/* Registers a range, which must lie in one segment of comm's device. */
weir_status weir_sim_register(weir_sim *sim, const char *call, struct sim_comm *comm, uint64_t address,
                              uint64_t size, struct sim_registration **registration);
weir_status weir_sim_deregister(weir_sim *sim, const char *call, struct sim_comm *comm, void *handle,
                                bool of_window_call);
void weir_sim_deregister_all(weir_sim *sim, struct sim_comm *comm);

/* The registration with comm that holds all of span, a window for choice, or NULL. */
struct sim_registration *weir_sim_find_registration(weir_sim *sim, const struct sim_comm *comm,
                                                    struct sim_span span);

void weir_sim_registrations_install(weir_driver *driver);
void weir_sim_registrations_destroy(weir_sim *sim);

#endif
