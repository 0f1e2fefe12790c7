/* Communicators, one handle a rank.
 *
 * A non-blocking one does its work at an alarm in virtual time, and takes no call until the host has seen it
 * ready: as elsewhere, time passing proves nothing. The machine's lock is held. */
#ifndef WEIR_SIM_COMM_H
#define WEIR_SIM_COMM_H

#include "sim/host_wait.h"

struct sim_route {
    weir_sim_algorithm algorithm;
    weir_sim_path path;
};

/* The multicast objects that a communicator makes for itself. The last holds all of its windows. */
enum {
    SIM_CREDITS_SLOT,
    SIM_BUFFERS_SLOT,
    SIM_WINDOWS_SLOT,
    SIM_COMM_SLOTS
};

/* What the ranks of a communicator share. */
struct sim_team {
    int ranks, live_ranks, nodes;
    uint32_t flags;
    bool shares_a_device, has_multicast;
    int aborted_rank; /* the first, or -1 */
    weir_sim_counts counts;
    struct sim_route route; /* of the latest collective that is counted */
    struct table unmatched; /* the collectives that some rank has yet to call, by number */
    struct table windows;   /* and likewise the window calls */
    struct table channels;  /* for sends and receives, by pair of ranks */
};

struct sim_comm {
    uint64_t handle;
    struct sim_team *team;
    struct sim_device *device;
    int rank;
    bool leads_node, slots[SIM_COMM_SLOTS];
    bool averages;
    uint64_t collectives, windows; /* called so far */
    struct list registrations;
    size_t graph_nodes; /* its calls in graphs and captures that still exist */

    struct list queued;     /* calls that have not reached their streams */
    struct list group_link; /* in the open group that holds those */
    uint64_t group_thread;
    struct list kernels; /* that have not ended */

    bool failed;
    bool busy;           /* the host has not seen it ready */
    bool working;        /* its alarm has not rung */
    uint64_t busy_ns;    /* 0 for a seeded time */
    void **window_out;   /* where a window goes once it is made */
    uint64_t window_due; /* that window */
    struct sim_stall stall;
};

/* Each refuses a busy communicator. */
weir_status weir_sim_find_comm(weir_sim *sim, weir_comm handle, struct sim_comm **comm);
weir_status weir_sim_find_comm_on(weir_sim *sim, int device, weir_comm handle, struct sim_comm **comm);

/* WEIR_ERROR_NCCL if comm has an error, its own or a peer's. */
weir_status weir_sim_comm_health(const struct sim_comm *comm);

/* Does what was asked of comm: at once, or after a busy time if it is non-blocking. */
weir_status weir_sim_comm_work(weir_sim *sim, struct sim_comm *comm);

void weir_sim_comms_install(weir_driver *driver);
void weir_sim_comms_destroy(weir_sim *sim);

#endif
