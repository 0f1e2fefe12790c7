/* A simulated machine of GPUs, for running an allocator and a program over it without hardware.
 *
 * Streams are queues that run in virtual time under a seeded scheduler. Time moves only when somebody waits:
 * in weir_sim_advance, a synchronisation, or a pause in one of Weir's own waits. Memory holds 32-bit words,
 * stored as runs of equal values, so a card of any size is cheap; addresses and sizes are multiples of 4.
 * The simulator judges what it is given, knowing nothing of the allocator, and keeps a list of findings.
 * All calls are thread-safe, except weir_sim_destroy. */
#ifndef WEIR_SIM_H
#define WEIR_SIM_H

#include <weir/status.h>
#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weir_sim weir_sim;
typedef struct weir_sim_event weir_sim_event;
typedef struct weir_sim_gate weir_sim_gate;
typedef struct weir_sim_graph weir_sim_graph;

typedef struct weir_sim_config {
    size_t struct_size;    /* sizeof(weir_sim_config) */
    uint64_t seed;         /* steers the scheduler, and where and in which order addresses are given out */
    int devices;           /* 0 means 1 */
    size_t device_bytes;   /* 0 means 80 GiB */
    bool no_context_fence; /* acts like a driver without cuCtxRecordEvent */
} weir_sim_config;

weir_status weir_sim_create(const weir_sim_config *config, weir_sim **sim);
void weir_sim_destroy(weir_sim *sim);

/* Allocators learn of every capture and graph, as they do from the driver shim, until this is called. */
void weir_sim_remove_shim(weir_sim *sim);

/* weir_create, on sim instead of the real driver. Several allocators may share a sim, one for each rank. */
weir_status weir_create_simulated(weir_sim *sim, const char *conf, weir_allocator **allocator);

/* Streams. As in CUDA, a destroyed stream's work goes on and its handle is given to the next new stream, and
 * a blocking stream is ordered against the legacy stream. Calls below take a handle that is not NULL:
 * weir_sim_legacy_stream gives one for the stream that Weir knows as NULL. */
weir_status weir_sim_stream_create(weir_sim *sim, int device, bool blocking, weir_stream *stream);
weir_status weir_sim_stream_destroy(weir_sim *sim, weir_stream stream);
weir_stream weir_sim_legacy_stream(weir_sim *sim, int device);
weir_status weir_sim_capture_begin(weir_sim *sim, weir_stream stream);
weir_status weir_sim_capture_end(weir_sim *sim, weir_stream stream); /* fails if it was invalidated */

/* weir_sim_capture_end, keeping what was captured. A launch runs it in that order on any one stream of its
 * device. Launches that are pending go on after the graph is destroyed. */
weir_status weir_sim_capture_end_graph(weir_sim *sim, weir_stream stream, weir_sim_graph **graph);
weir_status weir_sim_graph_launch(weir_sim *sim, weir_sim_graph *graph, weir_stream stream);
weir_status weir_sim_graph_destroy(weir_sim *sim, weir_sim_graph *graph);

/* Events last as long as sim. A query moves no time. */
weir_status weir_sim_event_create(weir_sim *sim, int device, weir_sim_event **event);
weir_status weir_sim_event_record(weir_sim *sim, weir_sim_event *event, weir_stream stream);
weir_status weir_sim_event_wait(weir_sim *sim, weir_stream stream, weir_sim_event *event);
weir_status weir_sim_event_query(weir_sim *sim, weir_sim_event *event, bool *done);

/* Kernels. weir_sim_expect reads, and makes a finding if a word differs from value when it runs. */
weir_status weir_sim_fill(weir_sim *sim, weir_stream stream, void *pointer, size_t size, uint32_t value);
weir_status weir_sim_expect(weir_sim *sim, weir_stream stream, const void *pointer, size_t size,
                            uint32_t value);
weir_status weir_sim_copy(weir_sim *sim, weir_stream stream, void *to, const void *from, size_t size);
weir_status weir_sim_delay(weir_sim *sim, weir_stream stream, uint64_t nanoseconds);

/* Pinned host buffers are real memory, but kernels see simulated words there too. These are the host's
 * accesses to those words, which race with every kernel that the host has not seen end. */
weir_status weir_sim_host_fill(weir_sim *sim, void *pointer, size_t size, uint32_t value);
weir_status weir_sim_host_expect(weir_sim *sim, const void *pointer, size_t size, uint32_t value);
size_t weir_sim_locked_bytes(weir_sim *sim);

/* Stalls stream until the host opens the gate, like a receive whose sender has not started. */
weir_status weir_sim_gate_close(weir_sim *sim, weir_stream stream, weir_sim_gate **gate);
weir_status weir_sim_gate_open(weir_sim *sim, weir_sim_gate *gate);

/* The version, as ncclGetVersion gives it, and whether the machine supports symmetric windows. At first they
 * are 22809 and true. Allocators' calls give WEIR_ERROR_NO_NCCL before 22400, and for windows before 22700.
 */
weir_status weir_sim_set_nccl(weir_sim *sim, int version, bool has_windows);

enum {
    /* Busy for a while after its creation, a call outside a group, a group's end and a window call. Its
     * kernels reach their streams only then, and it takes no call until it has been seen ready. */
    WEIR_SIM_COMM_NON_BLOCKING = 1,
    /* Each rank has a thread of its own, so registering a window waits for the other ranks. */
    WEIR_SIM_COMM_THREADED = 2,
    /* NCCL_CTA_POLICY=1: an all-gather or a reduce-scatter with both buffers registered takes NVLS. */
    WEIR_SIM_COMM_PREFERS_NVLS = 4
};

/* A communicator with rank i on devices[i]; comms receives one handle a rank. */
weir_status weir_sim_comm_create(weir_sim *sim, const int *devices, int ranks, weir_comm *comms);
weir_status weir_sim_comm_create_with(weir_sim *sim, const int *devices, int ranks, uint32_t flags,
                                      weir_comm *comms);

/* One colour of a split: some ranks of a communicator make a new one, with its flags and no registration. */
weir_status weir_sim_comm_split(weir_sim *sim, const weir_comm *parents, int ranks, weir_comm *comms);

/* Both end one rank's handle and its registrations. After an abort, all of the rank's kernels exit, and its
 * peers have a remote error; theirs hang until they abort too. */
weir_status weir_sim_comm_destroy(weir_sim *sim, weir_comm comm);
weir_status weir_sim_comm_abort(weir_sim *sim, weir_comm comm);

typedef enum weir_sim_comm_state {
    WEIR_SIM_COMM_READY = 0,
    WEIR_SIM_COMM_BUSY = 1,
    WEIR_SIM_COMM_FAILED = 2,
    WEIR_SIM_COMM_REMOTE_FAILED = 3
} weir_sim_comm_state;

/* ncclCommGetAsyncError, once and until comm is not busy. In a failed state, the wait and every collective
 * give WEIR_ERROR_NCCL. */
weir_status weir_sim_comm_query(weir_sim *sim, weir_comm comm, weir_sim_comm_state *state);
weir_status weir_sim_comm_wait(weir_sim *sim, weir_comm comm);

/* Puts one rank in WEIR_SIM_COMM_FAILED for good. */
weir_status weir_sim_comm_fail(weir_sim *sim, weir_comm comm);

/* Sets how long a non-blocking rank's later calls keep it busy. 0 restores the seeded times. */
weir_status weir_sim_comm_set_busy_time(weir_sim *sim, weir_comm comm, uint64_t nanoseconds);

/* Collectives sum unsigned words, and run when every rank's stream has reached them. size is one rank's
 * share: an all-gather's output and a reduce-scatter's input have one for each rank. A send waits for its
 * receive. */
weir_status weir_sim_all_reduce(weir_sim *sim, weir_comm comm, weir_stream stream, const void *from, void *to,
                                size_t size);
weir_status weir_sim_all_gather(weir_sim *sim, weir_comm comm, weir_stream stream, const void *from, void *to,
                                size_t size);
weir_status weir_sim_reduce_scatter(weir_sim *sim, weir_comm comm, weir_stream stream, const void *from,
                                    void *to, size_t size);
weir_status weir_sim_send(weir_sim *sim, weir_comm comm, weir_stream stream, const void *from, size_t size,
                          int peer);
weir_status weir_sim_receive(weir_sim *sim, weir_comm comm, weir_stream stream, void *to, size_t size,
                             int peer);

/* Makes one rank's later reductions count as ncclAvg when NCCL chooses an algorithm. Words are still summed.
 */
weir_status weir_sim_comm_set_averaging(weir_sim *sim, weir_comm comm, bool averages);

/* Groups belong to a thread, and nest. Nothing reaches a stream before the outermost end, and a rank's calls
 * for one stream then progress together. */
weir_status weir_sim_group_start(weir_sim *sim);
weir_status weir_sim_group_end(weir_sim *sim);

typedef struct weir_sim_counts {
    uint64_t collectives; /* that every rank has called; sends and receives are not counted */
    uint64_t eligible;    /* of those, the ones whose buffers meet NCCL's conditions for zero-copy NVLS */
    uint64_t symmetric;   /* of those, the ones with both buffers in windows */
} weir_sim_counts;

/* For the communicator that comm is a rank of. NULL means all that there have been. */
weir_status weir_sim_comm_counts(weir_sim *sim, weir_comm comm, weir_sim_counts *counts);

typedef enum weir_sim_algorithm {
    WEIR_SIM_RING = 0,
    WEIR_SIM_TREE = 1,
    WEIR_SIM_NVLS = 2,
    WEIR_SIM_NVLS_TREE = 3,
    WEIR_SIM_SYMMETRIC = 4 /* a kernel for windows */
} weir_sim_algorithm;

typedef enum weir_sim_path {
    WEIR_SIM_ZERO_COPY = 0,           /* the ranks of a node work in each other's buffers */
    WEIR_SIM_COPIES_LOW_LATENCY = 1,  /* the protocol is LL or LL128, which packs data with flags */
    WEIR_SIM_COPIES_ANYWAY = 2,       /* the algorithm makes no use of registration for such a call */
    WEIR_SIM_COPIES_UNREGISTERED = 3, /* it would, but a buffer is not registered as it must be */
    WEIR_SIM_COPIES_WITHOUT_SLOT = 4, /* a switch has no multicast slot left for the registration */
    WEIR_SIM_RANKS_DISAGREE = 5       /* NVLS would copy or hang, and a window give wrong data */
} weir_sim_path;

/* What NCCL would do with the latest collective that every rank of comm has called, if the words were floats
 * and devices 8n to 8n + 7 a node of H100s. This is a model of NCCL's source, not a measurement. */
weir_status weir_sim_comm_route(weir_sim *sim, weir_comm comm, weir_sim_algorithm *algorithm,
                                weir_sim_path *path);

/* How many registrations and windows one rank has, and the sizes of the first capacity, oldest first. */
weir_status weir_sim_comm_registrations(weir_sim *sim, weir_comm comm, size_t *sizes, size_t capacity,
                                        size_t *count);

/* Time. A synchronisation that nothing can complete is a deadlock: it makes a finding and fails. */
uint64_t weir_sim_now(weir_sim *sim);
void weir_sim_advance(weir_sim *sim, uint64_t nanoseconds);
weir_status weir_sim_stream_synchronize(weir_sim *sim, weir_stream stream);
weir_status weir_sim_synchronize(weir_sim *sim);

/* Work that the simulator is not given, such as a recorded job's, and that may be on any stream at any time.
 * An allocator's event, or its query of a stream, is then done only if the pacer says so too. This costs no
 * memory however much work is pending. The functions run with the simulator's lock held, so they must not
 * call it. */
typedef struct weir_sim_pacer {
    size_t struct_size; /* sizeof(weir_sim_pacer) */

    /* A number for the work that the device has been given so far. */
    uint64_t (*position)(void *context, int device);

    /* Whether the work up to position has ended on stream or, if that is NULL, on all of the device's. */
    bool (*ended)(void *context, int device, weir_stream stream, uint64_t position);

    /* One step of an allocator's wait, which has lasted waited nanoseconds. Gives the time that passes, or 0
     * to leave the step to the simulator, where a wait with no bound may be a deadlock. */
    uint64_t (*pause)(void *context, uint64_t waited, bool bounded);
    void *context;
} weir_sim_pacer;

/* Copies pacer. NULL removes it, and its work has then ended. */
weir_status weir_sim_set_pacer(weir_sim *sim, const weir_sim_pacer *pacer);

typedef enum weir_sim_finding {
    WEIR_SIM_RACE = 0,          /* two accesses to a physical byte, one a write, with no order between them */
    WEIR_SIM_BAD_ACCESS = 1,    /* a kernel on memory that is unmapped, or was unmapped under it */
    WEIR_SIM_WRONG_VALUE = 2,   /* from weir_sim_expect */
    WEIR_SIM_CAPTURE = 3,       /* a call that is illegal during a capture */
    WEIR_SIM_DEADLOCK = 4,      /* the host waits for something that cannot happen */
    WEIR_SIM_RANKS_DIFFER = 5,  /* in a collective or a window: unequal calls, registrations or offsets */
    WEIR_SIM_MISUSE = 6,        /* a call that the real driver or NCCL would refuse or leave undefined */
    WEIR_SIM_ANY_FINDING = 1000 /* for weir_sim_findings: all kinds */
} weir_sim_finding;

size_t weir_sim_findings(weir_sim *sim, weir_sim_finding kind);

/* The text of one of the first findings, or NULL past those that were kept. */
const char *weir_sim_finding_text(weir_sim *sim, size_t index);

/* Physical memory, as the device counts it. */
size_t weir_sim_used_bytes(weir_sim *sim, int device);
size_t weir_sim_peak_bytes(weir_sim *sim, int device);
size_t weir_sim_peak_bytes_without_ballast(weir_sim *sim, int device);

/* Takes memory behind every allocator's back, as another library would, replacing the amount taken before. */
weir_status weir_sim_set_ballast(weir_sim *sim, int device, size_t size);

/* How many handles, mappings, address ranges, allocators' events, segments and registrations exist. */
size_t weir_sim_resources(weir_sim *sim);

/* Calls that allocators have made. name is the real function's, such as "cuMemMap"; NULL means any. */
uint64_t weir_sim_calls(weir_sim *sim, const char *name);

/* Lets skip such calls through, then fails count of them with status. It replaces any earlier plan, so a
 * count of 0 cancels one. After WEIR_ERROR_DEVICE_LOST every call on that device fails. */
weir_status weir_sim_fail(weir_sim *sim, const char *name, uint64_t skip, uint64_t count, weir_status status);

#ifdef __cplusplus
}
#endif
#endif
