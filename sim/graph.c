#include "sim/graph.h"

#include <stdlib.h>
#include <string.h>

#include "sim/capture.h"

struct node {
    struct list link;
    const struct sim_node_kind *kind;
    uint64_t arguments[];
};

struct graph {
    int device;
    struct list nodes;
    struct weir_graph *watched;
};

weir_status weir_sim_graph_add(weir_sim *sim, struct sim_stream *stream, const struct sim_node_kind *kind,
                               const void *arguments, size_t size)
{
    struct node *node = weir_sim_calloc(sim, sizeof *node + size);
    if (!node)
        return WEIR_FAIL_HOST_MEMORY();
    node->kind = kind;
    memcpy(node->arguments, arguments, size);
    list_append(&stream->origin->nodes, &node->link);
    return WEIR_OK;
}

weir_status weir_sim_graph_make(weir_sim *sim, const struct sim_device *device, struct list *nodes,
                                struct weir_graph *watched, weir_sim_graph **graph)
{
    uintptr_t handle = sim_new_handle(sim);
    struct graph *made = weir_sim_table_add(sim, &sim->graphs, handle, sizeof *made);
    if (!made)
        return WEIR_FAIL_HOST_MEMORY();
    made->device = device->index;
    made->watched = watched;
    list_init(&made->nodes);
    if (!list_empty(nodes))
        list_splice(&made->nodes, nodes->next, nodes->prev);
    *graph = (weir_sim_graph *)handle;
    return WEIR_OK;
}

void weir_sim_graph_drop_nodes(weir_sim *sim, struct list *nodes)
{
    LIST_EACH_SAFE (link, nodes) {
        struct node *node = CONTAINER_OF(link, struct node, link);
        if (node->kind->release)
            node->kind->release(sim, node->arguments);
        free(node);
    }
    list_init(nodes);
}

static weir_status find_graph(weir_sim *sim, weir_sim_graph *handle, struct graph **graph)
{
    *graph = weir_table_get(&sim->graphs, (uintptr_t)handle);
    if (!*graph)
        return SIM_MISUSE(sim, "%p is not a graph, or was destroyed", (void *)handle);
    return WEIR_OK;
}

weir_status weir_sim_graph_launch(weir_sim *sim, weir_sim_graph *graph, weir_stream stream)
{
    SIM_ENTER(sim);
    SIM_REQUIRE(stream);
    struct graph *found;
    struct sim_stream *on;
    WEIR_TRY(find_graph(sim, graph, &found));
    WEIR_TRY(weir_sim_find_stream_on(sim, found->device, stream, &on));
    WEIR_TRY(weir_sim_forbid_capture(sim, on, "a graph launch"));
    LIST_EACH (link, &found->nodes) {
        const struct node *node = CONTAINER_OF(link, struct node, link);
        WEIR_TRY(node->kind->launch(sim, on, node->arguments));
    }
    return WEIR_OK;
}

static weir_status destroy(weir_sim *sim, weir_sim_graph *graph, struct weir_graph **watched)
{
    SIM_ENTER(sim);
    struct graph *found;
    WEIR_TRY(find_graph(sim, graph, &found));
    weir_sim_graph_drop_nodes(sim, &found->nodes);
    *watched = found->watched;
    free(weir_table_remove(&sim->graphs, (uintptr_t)graph));
    return WEIR_OK;
}

weir_status weir_sim_graph_destroy(weir_sim *sim, weir_sim_graph *graph)
{
    struct weir_graph *watched = NULL;
    weir_status status = destroy(sim, graph, &watched);
    weir_graphs_release(watched);
    return status;
}

void weir_sim_graphs_destroy(weir_sim *sim)
{
    for (size_t i = 0; i < sim->streams.capacity; i++) {
        struct sim_stream *stream = sim->streams.slots[i].value;
        if (stream && stream->origin == stream)
            weir_sim_graph_drop_nodes(sim, &stream->nodes);
    }
    for (size_t i = 0; i < sim->graphs.capacity; i++) {
        struct graph *graph = sim->graphs.slots[i].value;
        if (graph)
            weir_sim_graph_drop_nodes(sim, &graph->nodes);
    }
    weir_sim_table_drain(&sim->graphs, free);
}
