/* What the shim reads of a CUgraphNodeParams, which the headers of CUDA 12.0 lack. */
#ifndef WEIR_SHIM_NODE_PARAMETERS_H
#define WEIR_SHIM_NODE_PARAMETERS_H

#include <stdint.h>

enum {
    NODE_CHILD_GRAPH = 4,
    NODE_CONDITIONAL = 13,
    CHILD_MOVED = 1
};

struct node_parameters {
    int type, reserved[3];
    union {
        struct {
            void *graph;
            int ownership;
        } child;
        struct {
            uint64_t condition;
            int kind;
            unsigned count;
            void **bodies;
        } conditional;
    };
};

#endif
