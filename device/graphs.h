/* The graph captures that are known of, and the graphs that came of them.
 *
 * The driver shim tells of every capture, and so does the simulator; without the shim, adapters tell of those
 * that they see. An epoch rises at each capture's begin and end. A graph may use any block that was live at
 * some moment of its capture, so a block's epochs at its allocation and its free are enough to tell.
 *
 * Its lock is taken after a device's, and is also the gate that keeps a capture from starting. */
#ifndef WEIR_DEVICE_GRAPHS_H
#define WEIR_DEVICE_GRAPHS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"

/* From its capture's begin until nothing that was made from it can be launched any more. */
struct weir_graph;

struct graphs {
    pthread_mutex_t lock;
    struct list all;
    size_t capturing;
    _Atomic uint64_t epoch;
    _Atomic uint64_t horizon;  /* no graph can use a block that was allocated in this epoch or later */
    _Atomic uint64_t releases; /* lets a holder of blocks notice one */
    atomic_bool complete;      /* every capture of the process is told of, before it begins */
};

/* The epochs in which a block, or each of several, was allocated and freed. */
struct lifetime {
    uint64_t born, freed;
};

void weir_graphs_init(struct graphs *graphs);
void weir_graphs_destroy(struct graphs *graphs);

/* Gives NULL if there is no host memory. The other two accept NULL, and the last also ends the capture. */
struct weir_graph *weir_graphs_begin(struct graphs *graphs);
void weir_graphs_end(struct weir_graph *graph);
void weir_graphs_release(struct weir_graph *graph);

static inline uint64_t graphs_epoch(const struct graphs *graphs)
{
    return atomic_load_explicit(&graphs->epoch, memory_order_relaxed);
}

/* For a block that is being freed. */
static inline bool graphs_may_know(const struct graphs *graphs, uint64_t born)
{
    return born < atomic_load_explicit(&graphs->horizon, memory_order_relaxed);
}

bool weir_graphs_may_use(struct graphs *graphs, struct lifetime lifetime);

/* If no capture is running, keeps any from starting until weir_graphs_admit, and gives true. */
bool weir_graphs_exclude(struct graphs *graphs);
void weir_graphs_admit(struct graphs *graphs);

#endif
