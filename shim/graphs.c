/* The wrappers of the calls that make, copy, change and destroy graphs and executables. */
#include "shim/lineage.h"
#include "shim/memory.h"
#include "shim/node_parameters.h"

WRAPPER(cuGraphCreate, handle *graph, unsigned flags)
{
    result outcome = REAL(cuGraphCreate, graph, flags);
    if (outcome == SUCCESS)
        lineage_born(*graph);
    return outcome;
}

WRAPPER(cuGraphClone, handle *clone, handle graph)
{
    result outcome = REAL(cuGraphClone, clone, graph);
    if (outcome == SUCCESS) {
        lineage_born(*clone);
        lineage_copy(*clone, graph);
    }
    return outcome;
}

#define DESTROYS(name)                                                                                       \
    WRAPPER(name, handle object)                                                                             \
    {                                                                                                        \
        uint64_t mark = lineage_mark();                                                                      \
        result outcome = REAL(name, object);                                                                 \
        if (outcome == SUCCESS)                                                                              \
            lineage_cut(object, mark);                                                                       \
        return outcome;                                                                                      \
    }

DESTROYS(cuGraphDestroy)
DESTROYS(cuGraphExecDestroy)

#define INSTANTIATES(name, arguments, ...)                                                                   \
    WRAPPER(name, handle *executable, handle graph, __VA_ARGS__)                                             \
    {                                                                                                        \
        result outcome = REAL(name, executable, graph, UNPACK arguments);                                    \
        if (memory_made_room(outcome))                                                                       \
            outcome = REAL(name, executable, graph, UNPACK arguments);                                       \
        if (outcome == SUCCESS)                                                                              \
            lineage_set(*executable, NULL, graph);                                                           \
        return outcome;                                                                                      \
    }

INSTANTIATES(cuGraphInstantiate, (node, log, size), handle *node, char *log, size_t size)
INSTANTIATES(cuGraphInstantiate_v2, (node, log, size), handle *node, char *log, size_t size)
INSTANTIATES(cuGraphInstantiateWithFlags, (flags), unsigned long long flags)
INSTANTIATES(cuGraphInstantiateWithParams, (parameters), void *parameters)
INSTANTIATES(cuGraphInstantiateWithParams_ptsz, (parameters), void *parameters)

static handle child_in(const struct node_parameters *parameters)
{
    return parameters->type == NODE_CHILD_GRAPH ? parameters->child.graph : NULL;
}

#define UPDATES(name, node, source, arguments, ...)                                                          \
    WRAPPER(name, handle executable, __VA_ARGS__)                                                            \
    {                                                                                                        \
        result outcome = REAL(name, executable, UNPACK arguments);                                           \
        if (outcome == SUCCESS)                                                                              \
            lineage_set(executable, node, source);                                                           \
        return outcome;                                                                                      \
    }

UPDATES(cuGraphExecUpdate, NULL, graph, (graph, node, verdict), handle graph, handle *node, int *verdict)
UPDATES(cuGraphExecUpdate_v2, NULL, graph, (graph, verdict), handle graph, void *verdict)
UPDATES(cuGraphExecChildGraphNodeSetParams, node, child, (node, child), handle node, handle child)
UPDATES(cuGraphExecNodeSetParams, node, child_in(values), (node, values), handle node,
        struct node_parameters *values)
UPDATES(cuGraphExecKernelNodeSetParams, node, NULL, (node, values), handle node, const void *values)
UPDATES(cuGraphExecKernelNodeSetParams_v2, node, NULL, (node, values), handle node, const void *values)
UPDATES(cuGraphExecBatchMemOpNodeSetParams, node, NULL, (node, values), handle node, const void *values)
UPDATES(cuGraphExecMemcpyNodeSetParams, node, NULL, (node, values, context), handle node, const void *values,
        handle context)
UPDATES(cuGraphExecMemsetNodeSetParams, node, NULL, (node, values, context), handle node, const void *values,
        handle context)

WRAPPER(cuGraphAddChildGraphNode, handle *node, handle graph, const handle *after, size_t count, handle child)
{
    result outcome = REAL(cuGraphAddChildGraphNode, node, graph, after, count, child);
    if (outcome == SUCCESS) {
        lineage_embed(*node, graph);
        lineage_copy(graph, child);
    }
    return outcome;
}

WRAPPER(cuGraphChildGraphNodeGetGraph, handle node, handle *child)
{
    result outcome = REAL(cuGraphChildGraphNodeGetGraph, node, child);
    if (outcome == SUCCESS) {
        lineage_copy(node, *child);
        lineage_embed(*child, node);
    }
    return outcome;
}

static result node_added(const handle *node, handle graph, const struct node_parameters *values,
                         result outcome)
{
    if (outcome == SUCCESS && values->type == NODE_CONDITIONAL) {
        for (unsigned i = 0; i < values->conditional.count; i++)
            lineage_embed(values->conditional.bodies[i], graph);
    } else if (outcome == SUCCESS && values->type == NODE_CHILD_GRAPH) {
        lineage_embed(*node, graph);
        lineage_copy(graph, values->child.graph);
        if (values->child.ownership == CHILD_MOVED)
            lineage_embed(values->child.graph, graph);
    }
    return outcome;
}

WRAPPER(cuGraphAddNode, handle *node, handle graph, const handle *after, size_t count,
        struct node_parameters *values)
{
    return node_added(node, graph, values, REAL(cuGraphAddNode, node, graph, after, count, values));
}

WRAPPER(cuGraphAddNode_v2, handle *node, handle graph, const handle *after, const void *edges, size_t count,
        struct node_parameters *values)
{
    return node_added(node, graph, values, REAL(cuGraphAddNode_v2, node, graph, after, edges, count, values));
}

WRAPPER(cuGraphNodeSetParams, handle node, struct node_parameters *values)
{
    result outcome = REAL(cuGraphNodeSetParams, node, values);
    if (outcome == SUCCESS && child_in(values))
        lineage_copy(node, child_in(values));
    return outcome;
}
