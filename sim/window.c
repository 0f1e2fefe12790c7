#include "sim/window.h"

#include <inttypes.h>
#include <stdlib.h>

#include "sim/capture.h"
#include "sim/nccl_calls.h"
#include "sim/node.h"
#include "sim/registration.h"

/* Without support, the versions in this range fall back on a plain registration. Others give NULL. */
enum {
    FIRST_FALLBACK_VERSION = 22800,
    LAST_FALLBACK_VERSION = 22901
};

struct window_call {
    int called, first_rank;
    uint64_t size;
    bool differs;
};

bool weir_sim_window_awaits_ranks(const struct sim_comm *comm)
{
    return (comm->team->flags & WEIR_SIM_COMM_THREADED) &&
           weir_table_get(&comm->team->windows, comm->windows);
}

static weir_status take_part(weir_sim *sim, struct sim_comm *comm, uint64_t size)
{
    struct table *calls = &comm->team->windows;
    struct window_call *call = weir_table_get(calls, ++comm->windows);
    if (!call) {
        call = weir_sim_table_add(sim, calls, comm->windows, sizeof *call);
        if (!call)
            return WEIR_FAIL_HOST_MEMORY();
        *call = (struct window_call){.first_rank = comm->rank, .size = size};
    }
    if (call->size != size && !call->differs) {
        call->differs = true;
        SIM_FIND(sim, WEIR_SIM_RANKS_DIFFER,
                 "window %" PRIu64 " has %" PRIu64 " bytes on rank %d, but %" PRIu64 " on rank %d",
                 comm->windows, call->size, call->first_rank, size, comm->rank);
    }
    if (++call->called == comm->team->ranks)
        free(weir_table_remove(calls, comm->windows));
    weir_sim_settle(sim);
    return WEIR_OK;
}

/* Another thread may abort the communicator during a nap, so it is looked up after each. */
static weir_status await_ranks(weir_sim *sim, uint64_t handle)
{
    struct sim_stall stall = {0};
    sim->shared = true;
    for (;;) {
        const struct sim_comm *comm = weir_table_get(&sim->comms, handle);
        if (!comm)
            return WEIR_FAIL(WEIR_ERROR_NCCL, "the communicator was aborted in ncclCommWindowRegister");
        if (!weir_sim_window_awaits_ranks(comm))
            return WEIR_OK;
        WEIR_TRY(weir_sim_comm_health(comm));
        if (!weir_sim_give_grace(sim, &stall))
            return SIM_REFUSE(sim, WEIR_SIM_DEADLOCK, WEIR_ERROR_INVALID_STATE,
                              "rank %d waits in ncclCommWindowRegister for a rank that does not call it",
                              comm->rank);
    }
}

/* Gives the handle of the entry for comm's latest window call, or 0 if there is to be none. */
static weir_status make_entry(weir_sim *sim, struct sim_comm *comm, uint64_t address, uint64_t size,
                              uint64_t *handle)
{
    bool fallback = sim->nccl_version >= FIRST_FALLBACK_VERSION && sim->nccl_version <= LAST_FALLBACK_VERSION;
    struct sim_registration *entry;
    *handle = 0;
    if (!sim->has_windows && !fallback)
        return WEIR_OK;
    if (sim->has_windows && comm->team->has_multicast &&
        !weir_sim_slot_take(sim, comm, &comm->slots[SIM_WINDOWS_SLOT]))
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_NCCL,
                          "ncclCommWindowRegister on rank %d, whose switch has no multicast slot left",
                          comm->rank);
    WEIR_TRY(weir_sim_register(sim, "ncclCommWindowRegister", comm, address, size, &entry));
    entry->of_window_call = true;
    entry->window = sim->has_windows ? comm->windows : 0;
    *handle = entry->handle;
    return WEIR_OK;
}

static weir_status check_call(weir_sim *sim, struct sim_comm *comm, uint64_t address, uint64_t size)
{
    const struct sim_mapping *segment = spans_at(&sim->mappings, address);
    if (!segment || !segment->range->segment || segment->range->device != comm->device ||
        segment->span.start != address || span_size(segment->span) != size)
        return SIM_MISUSE(
            sim, "ncclCommWindowRegister of %#" PRIx64 " (%s), which is not a whole segment of device %d",
            address, BYTES_TEXT(size), comm->device->index);
    LIST_EACH (link, &segment->registrations)
        if (CONTAINER_OF(link, struct sim_registration, mapping_link)->window)
            return SIM_MISUSE(sim, "ncclCommWindowRegister of %#" PRIx64 ", which is a window already",
                              address);
    if (weir_sim_nccl_in_group(sim))
        return SIM_MISUSE(sim, "ncclCommWindowRegister inside a group");
    WEIR_TRY(weir_sim_forbid_any_capture(sim, comm->device, "ncclCommWindowRegister"));
    return weir_sim_comm_health(comm);
}

static weir_status window_register(weir_driver *driver, int device, weir_comm handle, weir_address address,
                                   size_t size, void **window)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_WINDOW_REGISTER, device);
    struct sim_comm *comm;
    WEIR_TRY(weir_sim_find_comm_on(sim, device, handle, &comm));
    WEIR_TRY(check_call(sim, comm, address, size));
    WEIR_TRY(take_part(sim, comm, size));
    if (!(comm->team->flags & WEIR_SIM_COMM_NON_BLOCKING))
        WEIR_TRY(await_ranks(sim, comm->handle));
    WEIR_TRY(make_entry(sim, comm, address, size, &comm->window_due));
    *window = NULL;
    comm->window_out = window;
    return weir_sim_comm_work(sim, comm);
}

static weir_status window_deregister(weir_driver *driver, int device, weir_comm handle, void *window)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_WINDOW_DEREGISTER, device);
    struct sim_comm *comm;
    WEIR_TRY(weir_sim_find_comm_on(sim, device, handle, &comm));
    if (!window)
        return WEIR_OK;
    WEIR_TRY(weir_sim_deregister(sim, "ncclCommWindowDeregister", comm, window, true));
    return weir_sim_nccl_in_group(sim) ? WEIR_OK : weir_sim_comm_work(sim, comm);
}

void weir_sim_windows_install(weir_driver *driver)
{
    driver->window_register = window_register;
    driver->window_deregister = window_deregister;
}
