/* NCCL's profiler plug-in, which feeds the flight record.
 *
 * It asks only for events that NCCL gives on the host in passing. With kernel events NCCL would add proxy
 * work to every collective, and a host callback to every captured one. No function ever fails: after a failed
 * open, some releases go on to call functions that they have not looked up. */
#include "shim/profiler.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include <weir/flight.h>

struct communicator {
    weir_flight *flight;
    int rank;
    uint64_t ranks;
};

/* Its address is the handle of a captured call. No other event has one. */
static char captured_call;

/* NCCL has made the communicator's device current. */
static int current_device(void)
{
    int device = 0;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!driver)
        return 0;
    int (*get_device)(int *) = dlsym(driver, "cuCtxGetDevice");
    bool known = get_device && get_device(&device) == 0;
    dlclose(driver);
    return known ? device : 0;
}

static int open_communicator(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks,
                             int rank, void *logger)
{
    weir_flight_info info = {sizeof info, id, name, current_device(), rank, ranks};
    struct communicator *communicator = malloc(sizeof *communicator);
    (void)nodes, (void)logger;
    *context = NULL;
    if (!communicator || weir_flight_open(&info, &communicator->flight) != WEIR_OK || !communicator->flight) {
        free(communicator);
        return 0;
    }
    communicator->rank = rank;
    communicator->ranks = (uint64_t)ranks;
    *context = communicator;
    __atomic_store_n(mask,
                     PROFILE_COLLECTIVE_CALL | PROFILE_TRANSFER_CALL | PROFILE_COLLECTIVE_LAUNCH |
                         PROFILE_TRANSFER_LAUNCH,
                     __ATOMIC_RELAXED);
    return 0;
}

static int close_communicator(void *context)
{
    struct communicator *communicator = context;
    if (communicator)
        weir_flight_close(communicator->flight);
    free(communicator);
    return 0;
}

/* Gives 0 for the rest, such as one-sided operations, which ranks do not make in step. */
static weir_operation operation_named(const char *function)
{
    const char *name;
    for (weir_operation operation = 1; function && (name = weir_operation_name(operation)); operation++)
        if (strcmp(function, name) == 0)
            return operation;
    return 0;
}

/* The first number in a type's name is its bits. Some releases have no name for ncclUint8. */
static uint64_t bytes_of(size_t count, const char *type)
{
    while (type && *type && (*type < '0' || *type > '9'))
        type++;
    return count * (!type || !*type || *type == '8' ? 1U : *type == '1' ? 2U : *type == '3' ? 4U : 8U);
}

/* Whether NCCL's count is that of one rank's part of the larger buffer. */
static bool counts_a_part(weir_operation operation)
{
    return operation == WEIR_OPERATION_ALL_GATHER || operation == WEIR_OPERATION_REDUCE_SCATTER ||
           (operation >= WEIR_OPERATION_ALL_TO_ALL && operation <= WEIR_OPERATION_SCATTER);
}

static void *note_call(const struct communicator *communicator, const char *function, uint64_t bytes,
                       bool captured)
{
    weir_operation operation = operation_named(function);
    weir_flight_call(communicator->flight, operation,
                     counts_a_part(operation) ? bytes * communicator->ranks : bytes, captured);
    return captured ? &captured_call : NULL;
}

static void note_collective(const struct communicator *communicator, const struct collective_launch *event,
                            bool captured)
{
    uint64_t bytes = bytes_of(event->count, event->type);
    weir_launch launch = {sizeof launch,
                          operation_named(event->function),
                          .captured = captured,
                          event->algorithm,
                          event->protocol,
                          event->input,
                          event->output,
                          bytes,
                          bytes};
    bool root = event->root == communicator->rank;
    if (launch.operation == WEIR_OPERATION_ALL_GATHER)
        launch.output_bytes *= communicator->ranks;
    else if (launch.operation == WEIR_OPERATION_REDUCE_SCATTER)
        launch.input_bytes *= communicator->ranks;
    else if (launch.operation == WEIR_OPERATION_BROADCAST && !root)
        launch.input_bytes = 0;
    else if (launch.operation == WEIR_OPERATION_REDUCE && !root)
        launch.output_bytes = 0;
    weir_flight_launch(communicator->flight, &launch);
}

static void note_transfer(const struct communicator *communicator, const struct transfer_launch *event,
                          bool captured)
{
    weir_launch launch = {sizeof launch, operation_named(event->function), event->peer,
                          captured,      .input = event->buffer,           .output = event->buffer};
    uint64_t *bytes = launch.operation == WEIR_OPERATION_SEND ? &launch.input_bytes : &launch.output_bytes;
    *bytes = bytes_of(event->count, event->type);
    weir_flight_launch(communicator->flight, &launch);
}

/* NCCL also gives the groups that these events belong to, unasked. */
static int start_event(void *context, void **handle, const struct profiler_event *event)
{
    *handle = NULL;
    if (!context)
        return 0;
    if (event->type == PROFILE_COLLECTIVE_CALL) {
        const struct collective_call *call = &event->collective_call;
        *handle = note_call(context, call->function, bytes_of(call->count, call->type), call->captured);
    } else if (event->type == PROFILE_TRANSFER_CALL) {
        const struct transfer_call *call = &event->transfer_call;
        *handle = note_call(context, call->function, bytes_of(call->count, call->type), call->captured);
    } else if (event->type == PROFILE_COLLECTIVE_LAUNCH) {
        note_collective(context, &event->collective_launch, event->parent == &captured_call);
    } else if (event->type == PROFILE_TRANSFER_LAUNCH) {
        note_transfer(context, &event->transfer_launch, event->parent == &captured_call);
    }
    return 0;
}

static int stop_event(void *handle)
{
    (void)handle;
    return 0;
}

static int update_event(void *handle, int state, void *details)
{
    (void)handle, (void)state, (void)details;
    return 0;
}

__attribute__((visibility("default"))) struct profiler ncclProfiler_v5 = {
    "Weir", open_communicator, start_event, stop_event, update_event, close_communicator};
