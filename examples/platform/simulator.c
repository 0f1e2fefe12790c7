/* The machine as Weir's simulator. */
#include "fault.h"
#include "machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_RANKS ((int)(sizeof((machine_comm_name){0}.bytes) / sizeof(weir_comm)))

struct simulator {
    machine table;
    struct fault fault;
    int devices;
    size_t device_bytes;
};

static struct simulator *simulator_of(machine *m)
{
    return (struct simulator *)m;
}

static bool succeeded(machine *m, weir_status status, const char *call)
{
    if (status != WEIR_OK)
        fault_set(&simulator_of(m)->fault, "%s: %s", call, weir_last_error());
    return status == WEIR_OK;
}

#define SIM(m, function, ...) succeeded(m, function((m)->sim, __VA_ARGS__), #function)

static weir_stream handle(machine *m, weir_stream stream)
{
    return stream ? stream : weir_sim_legacy_stream(m->sim, 0);
}

static void close_machine(machine *m)
{
    weir_sim_destroy(m->sim);
    free(m);
}

static weir_status create_allocator(machine *m, const char *conf, weir_allocator **allocator)
{
    return weir_create_simulated(m->sim, conf, allocator);
}

static const char *first_fault(machine *m)
{
    if (weir_sim_findings(m->sim, WEIR_SIM_ANY_FINDING) > 0)
        return weir_sim_finding_text(m->sim, 0);
    return fault_text(&simulator_of(m)->fault);
}

static bool saw_wrong_word(machine *m)
{
    return weir_sim_findings(m->sim, WEIR_SIM_WRONG_VALUE) > 0;
}

static weir_stream stream_create(machine *m, int device, bool blocking)
{
    weir_stream stream = NULL;
    SIM(m, weir_sim_stream_create, device, blocking, &stream);
    return stream;
}

static void stream_destroy(machine *m, weir_stream stream)
{
    SIM(m, weir_sim_stream_destroy, stream);
}

static void stream_synchronize(machine *m, weir_stream stream)
{
    SIM(m, weir_sim_stream_synchronize, handle(m, stream));
}

static void synchronize(machine *m)
{
    succeeded(m, weir_sim_synchronize(m->sim), "weir_sim_synchronize");
}

static void nap(machine *m, unsigned microseconds)
{
    usleep(microseconds);
    weir_sim_advance(m->sim, (uint64_t)microseconds * 1000);
}

static machine_event *event_create(machine *m, int device)
{
    weir_sim_event *event = NULL;
    SIM(m, weir_sim_event_create, device, &event);
    return (machine_event *)event;
}

static void event_record(machine *m, machine_event *event, weir_stream stream)
{
    SIM(m, weir_sim_event_record, (weir_sim_event *)event, handle(m, stream));
}

static void event_wait(machine *m, weir_stream stream, machine_event *event)
{
    SIM(m, weir_sim_event_wait, handle(m, stream), (weir_sim_event *)event);
}

static bool event_passed(machine *m, machine_event *event)
{
    bool done = false;
    return SIM(m, weir_sim_event_query, (weir_sim_event *)event, &done) && done;
}

static void fill(machine *m, weir_stream stream, void *pointer, size_t size, uint32_t value)
{
    SIM(m, weir_sim_fill, handle(m, stream), pointer, size, value);
}

static void expect(machine *m, weir_stream stream, const void *pointer, size_t size, uint32_t value)
{
    SIM(m, weir_sim_expect, handle(m, stream), pointer, size, value);
}

static void copy(machine *m, weir_stream stream, void *to, const void *from, size_t size)
{
    SIM(m, weir_sim_copy, handle(m, stream), to, from, size);
}

static void delay(machine *m, weir_stream stream, uint64_t nanoseconds)
{
    SIM(m, weir_sim_delay, handle(m, stream), nanoseconds);
}

static machine_gate *gate_close(machine *m, weir_stream stream)
{
    weir_sim_gate *gate = NULL;
    SIM(m, weir_sim_gate_close, handle(m, stream), &gate);
    return (machine_gate *)gate;
}

static void gate_open(machine *m, machine_gate *gate)
{
    SIM(m, weir_sim_gate_open, (weir_sim_gate *)gate);
}

static void capture_begin(machine *m, weir_stream stream)
{
    SIM(m, weir_sim_capture_begin, stream);
}

static bool capture_end(machine *m, weir_stream stream)
{
    return weir_sim_capture_end(m->sim, stream) == WEIR_OK;
}

static machine_graph *capture_keep(machine *m, weir_stream stream)
{
    weir_sim_graph *graph = NULL;
    SIM(m, weir_sim_capture_end_graph, stream, &graph);
    return (machine_graph *)graph;
}

static void graph_launch(machine *m, machine_graph *graph, weir_stream stream)
{
    SIM(m, weir_sim_graph_launch, (weir_sim_graph *)graph, handle(m, stream));
}

static void graph_destroy(machine *m, machine_graph *graph)
{
    SIM(m, weir_sim_graph_destroy, (weir_sim_graph *)graph);
}

static size_t free_bytes(machine *m, int device)
{
    return simulator_of(m)->device_bytes - weir_sim_used_bytes(m->sim, device);
}

static void set_ballast(machine *m, int device, size_t size)
{
    SIM(m, weir_sim_set_ballast, device, size);
}

/* The name holds every rank's handle. */
static machine_comm_name comm_name(machine *m, int ranks)
{
    machine_comm_name name = {.ranks = ranks};
    if (ranks > MAX_RANKS) {
        fault_set(&simulator_of(m)->fault, "a communicator has at most %d ranks, not %d", MAX_RANKS, ranks);
        return name;
    }
    int devices[MAX_RANKS] = {0};
    weir_comm comms[MAX_RANKS] = {0};
    for (int rank = 0; rank < ranks; rank++)
        devices[rank] = rank % simulator_of(m)->devices;
    SIM(m, weir_sim_comm_create, devices, ranks, comms);
    memcpy(name.bytes, comms, sizeof comms);
    return name;
}

static weir_comm comm_join(machine *m, const machine_comm_name *name, int rank)
{
    if (rank < 0 || rank >= name->ranks || rank >= MAX_RANKS) {
        fault_set(&simulator_of(m)->fault, "there is no rank %d among %d", rank, name->ranks);
        return NULL;
    }
    weir_comm comms[MAX_RANKS];
    memcpy(comms, name->bytes, sizeof comms);
    return comms[rank];
}

static void comm_destroy(machine *m, weir_comm comm)
{
    SIM(m, weir_sim_comm_destroy, comm);
}

static void comm_abort(machine *m, weir_comm comm)
{
    SIM(m, weir_sim_comm_abort, comm);
}

static weir_work_failure comm_failure(machine *m, weir_comm comm)
{
    weir_sim_comm_state state = WEIR_SIM_COMM_READY;
    if (!SIM(m, weir_sim_comm_query, comm, &state) || state == WEIR_SIM_COMM_FAILED)
        return WEIR_FAILURE_NCCL;
    return state == WEIR_SIM_COMM_REMOTE_FAILED ? WEIR_FAILURE_REMOTE : WEIR_FAILURE_NONE;
}

static void all_reduce(machine *m, weir_comm comm, weir_stream stream, const void *from, void *to,
                       size_t size)
{
    SIM(m, weir_sim_all_reduce, comm, handle(m, stream), from, to, size);
}

static const machine table = {
    .close = close_machine,
    .create_allocator = create_allocator,
    .fault = first_fault,
    .saw_wrong_word = saw_wrong_word,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_synchronize = stream_synchronize,
    .synchronize = synchronize,
    .nap = nap,
    .event_create = event_create,
    .event_record = event_record,
    .event_wait = event_wait,
    .event_passed = event_passed,
    .fill = fill,
    .expect = expect,
    .copy = copy,
    .delay = delay,
    .gate_close = gate_close,
    .gate_open = gate_open,
    .capture_begin = capture_begin,
    .capture_end = capture_end,
    .capture_keep = capture_keep,
    .graph_launch = graph_launch,
    .graph_destroy = graph_destroy,
    .free_bytes = free_bytes,
    .set_ballast = set_ballast,
    .comm_name = comm_name,
    .comm_join = comm_join,
    .comm_destroy = comm_destroy,
    .comm_abort = comm_abort,
    .comm_failure = comm_failure,
    .all_reduce = all_reduce,
};

machine *machine_open_simulator(const weir_sim_config *config, char reason[MACHINE_TEXT_SIZE])
{
    struct simulator *simulator = calloc(1, sizeof *simulator);
    if (!simulator) {
        (void)snprintf(reason, MACHINE_TEXT_SIZE, "out of host memory");
        return NULL;
    }
    simulator->table = table;
    simulator->devices = config->devices ? config->devices : 1;
    simulator->device_bytes = config->device_bytes ? config->device_bytes : (size_t)80 << 30;
    if (weir_sim_create(config, &simulator->table.sim) != WEIR_OK) {
        (void)snprintf(reason, MACHINE_TEXT_SIZE, "%s", weir_last_error());
        free(simulator);
        return NULL;
    }
    return &simulator->table;
}
