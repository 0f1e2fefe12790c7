/* The shim's own declarations agree with cuda.h. */
#include <stddef.h>

#include <cuda.h>

#include "shim/node_parameters.h"

#if CUDA_VERSION >= 13000
#define SAME_PLACE(ours, theirs)                                                                             \
    _Static_assert(offsetof(struct node_parameters, ours) == offsetof(CUgraphNodeParams, theirs), #ours)

SAME_PLACE(type, type);
SAME_PLACE(child.graph, graph.graph);
SAME_PLACE(child.ownership, graph.ownership);
SAME_PLACE(conditional.count, conditional.size);
SAME_PLACE(conditional.bodies, conditional.phGraph_out);
_Static_assert((int)NODE_CONDITIONAL == CU_GRAPH_NODE_TYPE_CONDITIONAL, "conditional");
_Static_assert((int)CHILD_MOVED == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE, "moved");
#endif
_Static_assert((int)NODE_CHILD_GRAPH == CU_GRAPH_NODE_TYPE_GRAPH, "child");
