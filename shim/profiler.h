/* As much of version 5 of NCCL's profiler interface as Weir's plug-in uses. NCCL 2.28 to 2.32 load it, and
 * older ones find nothing that they know and carry on. */
#ifndef WEIR_SHIM_PROFILER_H
#define WEIR_SHIM_PROFILER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Types of event, which are also bits of the mask. A call comes on the program's thread, before NCCL connects
 * or waits for anybody. Its launch may come on any thread, and again for each run of a graph, or never. */
enum {
    PROFILE_COLLECTIVE_LAUNCH = 1 << 1,
    PROFILE_TRANSFER_LAUNCH = 1 << 2,
    PROFILE_COLLECTIVE_CALL = 1 << 9,
    PROFILE_TRANSFER_CALL = 1 << 10
};

struct collective_call {
    const char *function;
    size_t count;
    const char *type;
    int root;
    void *stream;
    bool captured;
};

struct transfer_call {
    const char *function;
    size_t count;
    const char *type;
    void *stream;
    bool captured;
};

struct collective_launch {
    uint64_t number; /* among those of its function */
    const char *function;
    const void *input, *output;
    size_t count;
    int root;
    const char *type;
    uint8_t channels, warps;
    const char *algorithm, *protocol;
};

struct transfer_launch {
    const char *function;
    const void *buffer;
    const char *type;
    size_t count;
    int peer;
};

struct profiler_event {
    uint64_t type;
    void *parent; /* of a launch: the handle that its call was given */
    int rank;
    union {
        struct collective_call collective_call;
        struct transfer_call transfer_call;
        struct collective_launch collective_launch;
        struct transfer_launch transfer_launch;
    };
};

/* Each function gives 0 for success. The mask is one for the whole process. */
struct profiler {
    const char *name;
    int (*open)(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks, int rank,
                void *logger);
    int (*start)(void *context, void **handle, const struct profiler_event *event);
    int (*stop)(void *handle);
    int (*update)(void *handle, int state, void *details);
    int (*close)(void *context);
};

#endif
