#include "sim/registration.h"

#include <inttypes.h>
#include <stdlib.h>

#include "sim/nccl_calls.h"
#include "sim/node.h"

struct sim_registration *weir_sim_find_registration(weir_sim *sim, const struct sim_comm *comm,
                                                    struct sim_span span)
{
    struct sim_mapping *mapping = spans_at(&sim->mappings, span.start);
    struct sim_registration *found = NULL;
    if (!mapping)
        return NULL;
    LIST_EACH (link, &mapping->registrations) {
        struct sim_registration *entry = CONTAINER_OF(link, struct sim_registration, mapping_link);
        if (entry->comm == comm && span_contains(entry->span, span) && (!found || entry->window))
            found = entry;
    }
    return found;
}

static struct sim_mapping *segment_holding(weir_sim *sim, const struct sim_device *device, uint64_t address,
                                           uint64_t size)
{
    struct sim_mapping *mapping = spans_at(&sim->mappings, address);
    if (!mapping || !mapping->range->segment || mapping->range->device != device)
        return NULL;
    return size && size <= mapping->span.end - address ? mapping : NULL;
}

weir_status weir_sim_register(weir_sim *sim, const char *call, struct sim_comm *comm, uint64_t address,
                              uint64_t size, struct sim_registration **registration)
{
    struct sim_mapping *segment = segment_holding(sim, comm->device, address, size);
    if (!segment)
        return SIM_MISUSE(sim, "%s of %#" PRIx64 " (%s), which is not inside a segment of device %d", call,
                          address, BYTES_TEXT(size), comm->device->index);
    uintptr_t handle = sim_new_handle(sim);
    struct sim_registration *added = weir_sim_table_add(sim, &sim->registrations, handle, sizeof *added);
    if (!added)
        return WEIR_FAIL_HOST_MEMORY();
    *added = (struct sim_registration){.handle = handle, .comm = comm, .span = {address, address + size}};
    list_append(&comm->registrations, &added->comm_link);
    list_append(&segment->registrations, &added->mapping_link);
    sim->resources++;
    *registration = added;
    return WEIR_OK;
}

static void free_registration(void *registration)
{
    free(((struct sim_registration *)registration)->uses.items);
    free(registration);
}

static void registration_destroy(weir_sim *sim, struct sim_registration *registration)
{
    weir_sim_slot_release(sim, registration->comm, &registration->slot);
    list_remove(&registration->comm_link);
    list_remove(&registration->mapping_link);
    weir_table_remove(&sim->registrations, registration->handle);
    free_registration(registration);
    sim->resources--;
}

static weir_status check_idle(weir_sim *sim, const char *call, const struct sim_registration *registration)
{
    uint64_t start = registration->span.start;
    const struct sim_use *use = weir_sim_uses_unordered(&registration->uses, (struct sim_point){0});
    if (use)
        return SIM_MISUSE(
            sim, "%s of %#" PRIx64 ", but the host has not seen its collective on stream %" PRIu64 " end",
            call, start, use->stream_id);
    if (registration->graphs)
        return SIM_MISUSE(sim, "%s of %#" PRIx64 ", which a live graph's collective uses", call, start);
    if (weir_sim_nccl_queued_in(registration->comm, registration->span))
        return SIM_MISUSE(sim, "%s of %#" PRIx64 ", which a call in an open group uses", call, start);
    return WEIR_OK;
}

weir_status weir_sim_deregister(weir_sim *sim, const char *call, struct sim_comm *comm, void *handle,
                                bool of_window_call)
{
    struct sim_registration *registration = weir_table_get(&sim->registrations, (uintptr_t)handle);
    if (!registration || registration->comm != comm || registration->of_window_call != of_window_call)
        return SIM_MISUSE(sim, "%s of %p, which is not a %s of that communicator", call, handle,
                          of_window_call ? "window" : "registration");
    WEIR_TRY(check_idle(sim, call, registration));
    registration_destroy(sim, registration);
    return WEIR_OK;
}

void weir_sim_deregister_all(weir_sim *sim, struct sim_comm *comm)
{
    LIST_EACH_SAFE (link, &comm->registrations)
        registration_destroy(sim, CONTAINER_OF(link, struct sim_registration, comm_link));
}

weir_status weir_sim_comm_registrations(weir_sim *sim, weir_comm comm, size_t *sizes, size_t capacity,
                                        size_t *count)
{
    SIM_ENTER(sim);
    SIM_REQUIRE(count);
    if (capacity)
        SIM_REQUIRE(sizes);
    const struct sim_comm *found = weir_table_get(&sim->comms, (uintptr_t)comm);
    if (!found)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%p is not a live communicator", (void *)comm);
    *count = 0;
    LIST_EACH (link, &found->registrations) {
        if (*count < capacity)
            sizes[*count] = span_size(CONTAINER_OF(link, struct sim_registration, comm_link)->span);
        ++*count;
    }
    return WEIR_OK;
}

static weir_status comm_register(weir_driver *driver, int device, weir_comm handle, weir_address address,
                                 size_t size, void **registration)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_COMM_REGISTER, device);
    struct sim_comm *comm;
    struct sim_registration *added;
    WEIR_TRY(weir_sim_find_comm_on(sim, device, handle, &comm));
    WEIR_TRY(weir_sim_register(sim, "ncclCommRegister", comm, address, size, &added));
    *registration = (void *)(uintptr_t)added->handle;
    return WEIR_OK;
}

static weir_status comm_deregister(weir_driver *driver, int device, weir_comm handle, void *registration)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_COMM_DEREGISTER, device);
    struct sim_comm *comm;
    WEIR_TRY(weir_sim_find_comm_on(sim, device, handle, &comm));
    return registration ? weir_sim_deregister(sim, "ncclCommDeregister", comm, registration, false) : WEIR_OK;
}

void weir_sim_registrations_install(weir_driver *driver)
{
    driver->comm_register = comm_register;
    driver->comm_deregister = comm_deregister;
}

void weir_sim_registrations_destroy(weir_sim *sim)
{
    weir_sim_table_drain(&sim->registrations, free_registration);
}
