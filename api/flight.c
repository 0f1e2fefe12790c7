/* NCCL's calls, which go to the live view and to every allocator that is recording their device.
 *
 * A launch may come in a host callback, for which a thread that holds a device's lock may be waiting inside
 * the driver. So locks are only tried. */
#include <stdlib.h>
#include <unistd.h>

#include "api/allocator.h"
#include "api/nccl_settings.h"
#include "api/shim_memory.h"
#include "live/flight.h"
#include "live/publisher.h"
#include "live/sample.h"
#include "stats/emit.h"

/* A few microseconds, which outlast an allocation or a free. */
enum {
    LOCK_TRIES = 1000
};

const char *weir_operation_name(weir_operation operation)
{
    static const char *const names[] = {NULL,        "AllReduce", "AllGather", "ReduceScatter",
                                        "Broadcast", "Reduce",    "AlltoAll",  "Gather",
                                        "Scatter",   "Send",      "Recv"};
    return (size_t)operation < sizeof names / sizeof *names ? names[operation] : NULL;
}

static bool is_transfer(weir_operation operation)
{
    return operation == WEIR_OPERATION_SEND || operation == WEIR_OPERATION_RECEIVE;
}

weir_status weir_flight_open(const weir_flight_info *info, weir_flight **flight)
{
    struct nccl_wishes wishes;
    REQUIRE_ARGUMENT(flight);
    *flight = NULL;
    REQUIRE_ARGUMENT(info);
    if (info->struct_size < sizeof *info)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%s: struct_size is too small", __func__);
    if (info->rank < 0 || info->rank >= info->ranks)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "there is no rank %d among %d", info->rank,
                         info->ranks);
    WEIR_TRY(weir_nccl_wishes(&wishes));
    if (!wishes.profiler)
        return WEIR_OK;
    weir_warn_of_graph_registration(); /* a script may have asked for it since it started */
    WEIR_TRY(weir_flight_create(info, flight));
    if (wishes.live_stats)
        weir_live_add_flight(*flight);
    return WEIR_OK;
}

void weir_flight_close(weir_flight *flight)
{
    if (!flight || flight->pid != getpid())
        return;
    if (flight->link.next)
        weir_live_remove_flight(flight);
    free(flight);
}

/* A call or, if launch is set, that. */
struct news {
    const weir_flight *flight;
    const weir_launch *launch;
    weir_operation operation;
    uint64_t number, bytes;
    bool captured;
};

static bool try_locking(struct device *device)
{
    for (int i = 0; i < LOCK_TRIES; i++)
        if (device_try_lock(device))
            return true;
    return false;
}

static void record_launch(struct device *device, const weir_launch *launch)
{
    char how[64];
    uint64_t examined = 0, registered = 0;
    const char *algorithm = launch->algorithm ? launch->algorithm : "";
    const char *protocol = launch->protocol ? launch->protocol : "";
    snprintf(how, sizeof how, "%s%s%s", algorithm, *algorithm && *protocol ? " " : "", protocol);
    if (try_locking(device)) {
        examined = launch->input_bytes + launch->output_bytes;
        registered = weir_live_registered(device, (uintptr_t)launch->input, launch->input_bytes) +
                     weir_live_registered(device, (uintptr_t)launch->output, launch->output_bytes);
        device_unlock(device);
    }
    emit_launch(device_trace(device), launch->operation, max_u64(launch->input_bytes, launch->output_bytes),
                examined, registered, weir_text(how), launch->captured);
}

static void record(weir_allocator *allocator, const void *context)
{
    const struct news *news = context;
    struct device *device = weir_allocator_started(allocator, news->flight->device);
    if (!device || !trace_running(device_trace(device)))
        return;
    if (news->launch)
        record_launch(device, news->launch);
    else
        emit_call(device_trace(device), news->operation, news->bytes, news->flight->facts.id, news->number,
                  news->captured);
}

/* A graph's launches cannot all be seen, so captured calls get no number. */
void weir_flight_call(weir_flight *flight, weir_operation operation, uint64_t bytes, bool captured)
{
    struct news news = {flight, .operation = operation, .bytes = bytes, .captured = captured};
    if (!flight || !weir_operation_name(operation))
        return;
    if (captured)
        flight->captured++;
    else if (!is_transfer(operation))
        news.number = weir_flight_count_collective(flight, operation, bytes);
    weir_try_each_allocator(record, &news);
}

void weir_flight_launch(weir_flight *flight, const weir_launch *launch)
{
    if (!flight || !launch || launch->struct_size < sizeof *launch || !weir_operation_name(launch->operation))
        return;
    if (is_transfer(launch->operation) && !launch->captured)
        weir_flight_count_transfer(flight, launch->operation, launch->peer,
                                   max_u64(launch->input_bytes, launch->output_bytes));
    weir_try_each_allocator(record, &(struct news){flight, .launch = launch});
}
