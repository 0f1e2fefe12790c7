/* The flight record of NCCL's own calls, for weir stats and weir report. Weir's profiler plug-in feeds it,
 * so a program has no need to. It belongs to the process, and no allocator's decisions depend on it. */
#ifndef WEIR_FLIGHT_H
#define WEIR_FLIGHT_H

#include <weir/status.h>
#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sets the environment that NCCL will read, as `weir run` does, so no other thread may be using that.
 * NCCL_GRAPH_REGISTER becomes 0 unless it is set. NCCL_PROFILER_PLUGIN names plugin, the path of
 * libweir-profiler.so, unless the user has a plug-in or the nccl_profiler option is off. */
weir_status weir_prepare_nccl(const char *plugin);

/* One rank of one communicator. */
typedef struct weir_flight weir_flight;

typedef struct weir_flight_info {
    size_t struct_size; /* sizeof(weir_flight_info) */
    uint64_t id;        /* the same on all of its ranks */
    const char *name;   /* cut to fit; may be NULL */
    int device, rank, ranks;
} weir_flight_info;

/* Starts no device. Gives NULL if the nccl_profiler option is off or WEIR_DISABLE is set. The other calls
 * accept NULL. */
weir_status weir_flight_open(const weir_flight_info *info, weir_flight **flight);
void weir_flight_close(weir_flight *flight);

/* These numbers are in recordings. */
typedef enum weir_operation {
    WEIR_OPERATION_ALL_REDUCE = 1,
    WEIR_OPERATION_ALL_GATHER = 2,
    WEIR_OPERATION_REDUCE_SCATTER = 3,
    WEIR_OPERATION_BROADCAST = 4,
    WEIR_OPERATION_REDUCE = 5,
    WEIR_OPERATION_ALL_TO_ALL = 6,
    WEIR_OPERATION_GATHER = 7,
    WEIR_OPERATION_SCATTER = 8,
    WEIR_OPERATION_SEND = 9,
    WEIR_OPERATION_RECEIVE = 10
} weir_operation;

/* NCCL's name for it, such as "AllReduce"; NULL if it is none of them. */
const char *weir_operation_name(weir_operation operation);

/* The program has called NCCL. One thread at a time. bytes is the size of the larger buffer. */
void weir_flight_call(weir_flight *flight, weir_operation operation, uint64_t bytes, bool captured);

typedef struct weir_launch {
    size_t struct_size; /* sizeof(weir_launch) */
    weir_operation operation;
    int peer;                         /* of a send or a receive */
    bool captured;                    /* and so launched by a graph */
    const char *algorithm, *protocol; /* either may be NULL */
    const void *input, *output;
    uint64_t input_bytes, output_bytes; /* 0 for a buffer that this rank does not use */
} weir_launch;

/* NCCL has launched a call. Neither this nor weir_flight_call waits or calls CUDA, so any thread may make it,
 * even in a host callback. */
void weir_flight_launch(weir_flight *flight, const weir_launch *launch);

#ifdef __cplusplus
}
#endif
#endif
