/* Graphs: the calls that a capture took, kept as copies of their arguments. A launch makes them again on one
 * stream, in the order of their capture, so it is checked and judged like any other work. The machine's lock
 * is held. */
#ifndef WEIR_SIM_GRAPH_H
#define WEIR_SIM_GRAPH_H

#include "sim/stream.h"

struct sim_node_kind {
    weir_status (*launch)(weir_sim *sim, struct sim_stream *stream, const void *arguments);
    /* When the graph goes. May be NULL. */
    void (*release)(weir_sim *sim, const void *arguments);
};

/* Adds a call to the capture that stream is in. */
weir_status weir_sim_graph_add(weir_sim *sim, struct sim_stream *stream, const struct sim_node_kind *kind,
                               const void *arguments, size_t size);

/* Both empty the list of nodes: into a new graph, and for good. */
weir_status weir_sim_graph_make(weir_sim *sim, const struct sim_device *device, struct list *nodes,
                                struct weir_graph *watched, weir_sim_graph **graph);
void weir_sim_graph_drop_nodes(weir_sim *sim, struct list *nodes);

void weir_sim_graphs_destroy(weir_sim *sim);

#endif
