#include "sim/comm.h"

#include <inttypes.h>
#include <stdlib.h>

#include "sim/collective.h"

weir_status weir_sim_find_comm(weir_sim *sim, weir_comm handle, struct sim_comm **comm)
{
    *comm = weir_table_get(&sim->comms, (uintptr_t)handle);
    if (!*comm)
        return SIM_MISUSE(sim, "%p is not a communicator, or was destroyed", (void *)handle);
    return WEIR_OK;
}

static weir_status find_comm_on(weir_sim *sim, int device, weir_comm handle, struct sim_comm **comm)
{
    WEIR_TRY(weir_sim_find_comm(sim, handle, comm));
    if ((*comm)->device->index != device)
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_INVALID_DEVICE,
                          "a communicator of device %d is used on device %d", (*comm)->device->index, device);
    return WEIR_OK;
}

struct sim_registration *weir_sim_find_registration(weir_sim *sim, const struct sim_comm *comm,
                                                    struct sim_span span)
{
    struct sim_mapping *mapping = spans_at(&sim->mappings, span.start);
    if (!mapping)
        return NULL;
    LIST_EACH (link, &mapping->registrations) {
        struct sim_registration *registration = CONTAINER_OF(link, struct sim_registration, mapping_link);
        if (registration->comm == comm && span_contains(registration->span, span))
            return registration;
    }
    return NULL;
}

static void free_registration(void *registration)
{
    free(((struct sim_registration *)registration)->uses.items);
    free(registration);
}

static void registration_destroy(weir_sim *sim, struct sim_registration *registration)
{
    list_remove(&registration->comm_link);
    list_remove(&registration->mapping_link);
    weir_table_remove(&sim->registrations, registration->handle);
    free_registration(registration);
    sim->resources--;
}

static void free_comm(void *comm)
{
    struct sim_group *group = ((struct sim_comm *)comm)->group;
    if (--group->live_ranks == 0) {
        weir_sim_collectives_destroy(group);
        free(group);
    }
    free(comm);
}

static weir_status check_devices(const weir_sim *sim, const int *devices, int ranks)
{
    if (ranks < 1)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "a communicator cannot have %d ranks", ranks);
    for (int rank = 0; rank < ranks; rank++)
        WEIR_TRY(weir_sim_check_device(sim, devices[rank]));
    return WEIR_OK;
}

weir_status weir_sim_comm_create(weir_sim *sim, const int *devices, int ranks, weir_comm *comms)
{
    SIM_ENTER(sim);
    SIM_REQUIRE(devices);
    SIM_REQUIRE(comms);
    WEIR_TRY(check_devices(sim, devices, ranks));
    struct sim_group *group = weir_sim_calloc(sim, sizeof *group);
    if (!group)
        return WEIR_FAIL_HOST_MEMORY();
    group->ranks = ranks;
    for (int rank = 0; rank < ranks; rank++) {
        uintptr_t handle = sim_new_handle(sim);
        struct sim_comm *comm = weir_sim_table_add(sim, &sim->comms, handle, sizeof *comm);
        if (!comm)
            break;
        *comm = (struct sim_comm){.group = group, .device = &sim->devices[devices[rank]], .rank = rank};
        list_init(&comm->registrations);
        group->live_ranks++;
        comms[rank] = (weir_comm)handle;
    }
    if (!group->live_ranks)
        free(group);
    return weir_sim_health(sim);
}

weir_status weir_sim_comm_destroy(weir_sim *sim, weir_comm comm)
{
    SIM_ENTER(sim);
    struct sim_comm *found;
    WEIR_TRY(weir_sim_find_comm(sim, comm, &found));
    weir_sim_collectives_abort(sim, found);
    LIST_EACH_SAFE (link, &found->registrations)
        registration_destroy(sim, CONTAINER_OF(link, struct sim_registration, comm_link));
    free_comm(weir_table_remove(&sim->comms, (uintptr_t)comm));
    return WEIR_OK;
}

static struct sim_mapping *segment_holding(weir_sim *sim, const struct sim_device *device, uint64_t address,
                                           uint64_t size)
{
    struct sim_mapping *mapping = spans_at(&sim->mappings, address);
    if (!mapping || !mapping->range->segment || mapping->range->device != device)
        return NULL;
    return size && size <= mapping->span.end - address ? mapping : NULL;
}

static weir_status comm_register(weir_driver *driver, int device, weir_comm comm_handle, weir_address address,
                                 size_t size, void **registration_handle)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_COMM_REGISTER, device);
    struct sim_comm *comm;
    WEIR_TRY(find_comm_on(sim, device, comm_handle, &comm));
    struct sim_mapping *segment = segment_holding(sim, comm->device, address, size);
    if (!segment)
        return SIM_MISUSE(sim,
                          "ncclCommRegister of %#" PRIx64 " (%s), which is not inside a segment of device %d",
                          address, BYTES_TEXT(size), device);
    uintptr_t handle = sim_new_handle(sim);
    struct sim_registration *added = weir_sim_table_add(sim, &sim->registrations, handle, sizeof *added);
    if (!added)
        return WEIR_FAIL_HOST_MEMORY();
    *added = (struct sim_registration){.handle = handle, .comm = comm, .span = {address, address + size}};
    list_append(&comm->registrations, &added->comm_link);
    list_append(&segment->registrations, &added->mapping_link);
    sim->resources++;
    *registration_handle = (void *)handle;
    return WEIR_OK;
}

static weir_status comm_deregister(weir_driver *driver, int device, weir_comm comm_handle, void *handle)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_COMM_DEREGISTER, device);
    struct sim_comm *comm;
    WEIR_TRY(find_comm_on(sim, device, comm_handle, &comm));
    struct sim_registration *registration = weir_table_get(&sim->registrations, (uintptr_t)handle);
    if (!registration || registration->comm != comm)
        return SIM_MISUSE(sim, "ncclCommDeregister of %p, which is not registered with that communicator",
                          handle);
    const struct sim_use *use = weir_sim_uses_unordered(&registration->uses, (struct sim_point){0});
    if (use)
        return SIM_MISUSE(sim,
                          "ncclCommDeregister of %#" PRIx64
                          ", but the host has not seen its collective on stream "
                          "%" PRIu64 " end",
                          registration->span.start, use->stream_id);
    registration_destroy(sim, registration);
    return WEIR_OK;
}

static weir_status comm_device(weir_driver *driver, weir_comm handle, int *device)
{
    weir_sim *sim = sim_of(driver);
    SIM_LOCK(sim);
    struct sim_comm *comm;
    WEIR_TRY(weir_sim_find_comm(sim, handle, &comm));
    WEIR_TRY(weir_sim_count_call(sim, SIM_COMM_DEVICE, comm->device));
    *device = comm->device->index;
    return WEIR_OK;
}

void weir_sim_comms_install(weir_driver *driver)
{
    driver->comm_register = comm_register;
    driver->comm_deregister = comm_deregister;
    driver->comm_device = comm_device;
}

void weir_sim_comms_destroy(weir_sim *sim)
{
    weir_sim_table_drain(&sim->registrations, free_registration);
    weir_sim_table_drain(&sim->comms, free_comm);
}
