#include "device/graphs.h"

#include <stdlib.h>

#define NOT_ENDED UINT64_MAX

struct weir_graph {
    struct list link; /* those that have ended are in that order, and before the others */
    struct graphs *graphs;
    uint64_t begun, ended;
};

static struct weir_graph *graph_of(struct list *link)
{
    return CONTAINER_OF(link, struct weir_graph, link);
}

void weir_graphs_init(struct graphs *graphs)
{
    *graphs = (struct graphs){0};
    pthread_mutex_init(&graphs->lock, NULL);
    list_init(&graphs->all);
}

void weir_graphs_destroy(struct graphs *graphs)
{
    LIST_EACH_SAFE (link, &graphs->all)
        free(graph_of(link));
    pthread_mutex_destroy(&graphs->lock);
}

static void publish_and_unlock(struct graphs *graphs)
{
    graphs->horizon = list_empty(&graphs->all) ? 0 : graph_of(graphs->all.prev)->ended;
    pthread_mutex_unlock(&graphs->lock);
}

struct weir_graph *weir_graphs_begin(struct graphs *graphs)
{
    struct weir_graph *graph = malloc(sizeof *graph);
    if (!graph)
        return NULL;
    pthread_mutex_lock(&graphs->lock);
    *graph = (struct weir_graph){.graphs = graphs, .begun = ++graphs->epoch, .ended = NOT_ENDED};
    list_append(&graphs->all, &graph->link);
    graphs->capturing++;
    publish_and_unlock(graphs);
    return graph;
}

void weir_graphs_end(struct weir_graph *graph)
{
    if (!graph)
        return;
    struct graphs *graphs = graph->graphs;
    pthread_mutex_lock(&graphs->lock);
    if (graph->ended == NOT_ENDED) {
        list_remove(&graph->link);
        struct list *before = graphs->all.prev;
        for (size_t others = --graphs->capturing; others; others--)
            before = before->prev;
        list_insert_after(before, &graph->link);
        graph->ended = ++graphs->epoch;
    }
    publish_and_unlock(graphs);
}

void weir_graphs_release(struct weir_graph *graph)
{
    if (!graph)
        return;
    struct graphs *graphs = graph->graphs;
    pthread_mutex_lock(&graphs->lock);
    graphs->capturing -= graph->ended == NOT_ENDED;
    list_remove(&graph->link);
    graphs->releases++;
    publish_and_unlock(graphs);
    free(graph);
}

bool weir_graphs_may_use(struct graphs *graphs, struct lifetime lifetime)
{
    bool found = false;
    pthread_mutex_lock(&graphs->lock);
    for (struct list *link = graphs->all.prev;
         link != &graphs->all && lifetime.born < graph_of(link)->ended && !found; link = link->prev)
        found = graph_of(link)->begun <= lifetime.freed;
    pthread_mutex_unlock(&graphs->lock);
    return found;
}

bool weir_graphs_exclude(struct graphs *graphs)
{
    pthread_mutex_lock(&graphs->lock);
    if (!graphs->capturing)
        return true;
    pthread_mutex_unlock(&graphs->lock);
    return false;
}

void weir_graphs_admit(struct graphs *graphs)
{
    pthread_mutex_unlock(&graphs->lock);
}
