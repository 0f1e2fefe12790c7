/* A machine to run a program on: the simulator, or one real GPU. It stands in for the application's own CUDA
 * and NCCL code, so that the example and the behavioural tests are written once.
 *
 * Kernels work on 32-bit words, so addresses and sizes are multiples of 4. A NULL stream is device 0's legacy
 * stream. Faults are sticky, as on a GPU: calls return nothing, and fault gives the first thing that went
 * wrong. Every call but close is thread-safe. */
#ifndef WEIR_EXAMPLES_MACHINE_H
#define WEIR_EXAMPLES_MACHINE_H

#include <weir/sim.h>
#include <weir/types.h>
#include <weir/work.h>

#define MACHINE_TEXT_SIZE 512

typedef struct machine machine;
typedef struct machine_event machine_event;
typedef struct machine_gate machine_gate;
typedef struct machine_graph machine_graph;

/* What the ranks of a communicator share in order to join it. Plain bytes, which may go through a pipe. */
typedef struct machine_comm_name {
    int ranks;
    char bytes[128];
} machine_comm_name;

struct machine {
    weir_sim *sim; /* NULL on a real GPU */

    void (*close)(machine *m);

    /* weir_create, for this machine. */
    weir_status (*create_allocator)(machine *m, const char *conf, weir_allocator **allocator);

    /* The first failed call, wrong word, abandoned gate or simulator finding; NULL if there was none. */
    const char *(*fault)(machine *m);
    bool (*saw_wrong_word)(machine *m);

    /* A blocking stream is ordered against the legacy stream. */
    weir_stream (*stream_create)(machine *m, int device, bool blocking);
    void (*stream_destroy)(machine *m, weir_stream stream);
    void (*stream_synchronize)(machine *m, weir_stream stream);
    void (*synchronize)(machine *m);

    /* Sleeps, and lets as much time pass on the device. */
    void (*nap)(machine *m, unsigned microseconds);

    /* Events last as long as the machine. event_passed never waits. */
    machine_event *(*event_create)(machine *m, int device);
    void (*event_record)(machine *m, machine_event *event, weir_stream stream);
    void (*event_wait)(machine *m, weir_stream stream, machine_event *event);
    bool (*event_passed)(machine *m, machine_event *event);

    /* expect reads, and counts a word that differs from value as a wrong word. */
    void (*fill)(machine *m, weir_stream stream, void *pointer, size_t size, uint32_t value);
    void (*expect)(machine *m, weir_stream stream, const void *pointer, size_t size, uint32_t value);
    void (*copy)(machine *m, weir_stream stream, void *to, const void *from, size_t size);
    void (*delay)(machine *m, weir_stream stream, uint64_t nanoseconds);

    /* A gate stalls a stream until the host opens it. On a GPU it gives up after some seconds, with a fault.
     */
    machine_gate *(*gate_close)(machine *m, weir_stream stream);
    void (*gate_open)(machine *m, machine_gate *gate);

    /* A graph capture in global mode. capture_end drops the graph, and says whether it was valid.
     * capture_keep ends it too, and gives the graph, which may be destroyed while its launches are pending.
     */
    void (*capture_begin)(machine *m, weir_stream stream);
    bool (*capture_end)(machine *m, weir_stream stream);
    machine_graph *(*capture_keep)(machine *m, weir_stream stream);
    void (*graph_launch)(machine *m, machine_graph *graph, weir_stream stream);
    void (*graph_destroy)(machine *m, machine_graph *graph);

    /* Ballast is memory taken behind the allocator's back. Each call replaces the amount taken before. */
    size_t (*free_bytes)(machine *m, int device);
    void (*set_ballast)(machine *m, int device, size_t size);

    /* One rank makes the name and every rank joins it. On the simulator, rank i is on device i modulo the
     * number of devices. The all-reduce sums unsigned words. */
    machine_comm_name (*comm_name)(machine *m, int ranks);
    weir_comm (*comm_join)(machine *m, const machine_comm_name *name, int rank);
    void (*comm_destroy)(machine *m, weir_comm comm);
    void (*comm_abort)(machine *m, weir_comm comm);
    weir_work_failure (*comm_failure)(machine *m, weir_comm comm); /* ncclCommGetAsyncError */
    void (*all_reduce)(machine *m, weir_comm comm, weir_stream stream, const void *from, void *to,
                       size_t size);
};

/* Both give NULL, and say why in reason, when the machine cannot be had. */
machine *machine_open_simulator(const weir_sim_config *config, char reason[MACHINE_TEXT_SIZE]);
machine *machine_open_gpu(int device, char reason[MACHINE_TEXT_SIZE]);

/* Counts the GPUs in a child process, so that the caller may still fork. When it gives 0, reason says why. */
int machine_count_gpus(char reason[MACHINE_TEXT_SIZE]);

/* Makes NCCL see this process as a host of its own, which lets several ranks share one GPU. Call it before
 * machine_open_gpu. */
void machine_share_gpu(int rank);

#endif
