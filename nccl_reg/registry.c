#include "nccl_reg/registry.h"

#include <stdlib.h>

#include "base/error.h"

static struct region *region_of(struct list *link)
{
    return CONTAINER_OF(link, struct region, link);
}

static struct registration *registration_of(struct list *link)
{
    return CONTAINER_OF(link, struct registration, link);
}

void weir_registry_init(struct registry *registry, weir_driver *driver, int device)
{
    *registry = (struct registry){.driver = driver, .device = device};
    list_init(&registry->regions);
    list_init(&registry->communicators);
}

void weir_registry_destroy(struct registry *registry)
{
    LIST_EACH_SAFE (link, &registry->communicators)
        weir_communicator_forget(registry, communicator_of(link));
}

void weir_region_add(struct registry *registry, struct region *region)
{
    ASSERT_SOME_DEVICE_LOCKED();
    list_init(&region->registrations);
    list_append(&registry->regions, &region->link);
    LIST_EACH (link, &registry->communicators)
        if ((communicator_of(link)->pools & region->pool) && !region->symmetric)
            communicator_of(link)->current = false;
}

void weir_region_remove(struct region *region)
{
    list_remove(&region->link);
}

struct communicator *weir_communicator_find(const struct registry *registry, weir_comm comm)
{
    LIST_EACH (link, &registry->communicators)
        if (communicator_of(link)->comm == comm)
            return communicator_of(link);
    return NULL;
}

struct communicator *weir_communicator_of_pool(const struct registry *registry, uint64_t pool)
{
    LIST_EACH (link, &registry->communicators)
        if (communicator_of(link)->pools & pool)
            return communicator_of(link);
    return NULL;
}

weir_status weir_communicator_join(struct registry *registry, weir_comm comm, uint64_t pool)
{
    ASSERT_SOME_DEVICE_LOCKED();
    struct communicator *communicator = weir_communicator_find(registry, comm);
    if (!communicator) {
        communicator = calloc(1, sizeof *communicator);
        if (!communicator)
            return WEIR_FAIL_HOST_MEMORY();
        communicator->comm = comm;
        list_append(&registry->communicators, &communicator->link);
    }
    communicator->pools |= pool;
    communicator->current = false;
    return WEIR_OK;
}

static struct registration *registration_with(const struct region *region, weir_comm comm)
{
    LIST_EACH (link, &region->registrations)
        if (registration_of(link)->comm == comm)
            return registration_of(link);
    return NULL;
}

void weir_communicator_forget(struct registry *registry, struct communicator *communicator)
{
    LIST_EACH (link, &registry->regions) {
        struct registration *registration = registration_with(region_of(link), communicator->comm);
        if (registration)
            list_remove(&registration->link);
        free(registration);
    }
    for (int i = 0; i < COMMUNICATOR_STREAMS; i++)
        stream_unref(communicator->untracked[i]);
    list_remove(&communicator->link);
    free(communicator);
}

weir_status weir_communicator_catch_up(struct registry *registry, struct communicator *communicator)
{
    ASSERT_SOME_DEVICE_LOCKED();
    LIST_EACH (link, &registry->regions) {
        struct region *region = region_of(link);
        struct registration *registration;
        if (!(region->pool & communicator->pools) || region->symmetric ||
            registration_with(region, communicator->comm))
            continue;
        WEIR_TRY(weir_registration_create(region, communicator->comm, &registration));
        weir_status status = weir_registration_make(registry, registration);
        weir_registration_land(registry, registration, false);
        WEIR_TRY(status);
    }
    communicator->current = true;
    return WEIR_OK;
}

struct registration *weir_registration_of_region(const struct region *region)
{
    return list_empty(&region->registrations) ? NULL : registration_of(region->registrations.next);
}

struct registration *weir_registration_of_comm(const struct registry *registry, weir_comm comm, uint64_t pool)
{
    struct registration *registration = NULL;
    for (struct list *link = registry->regions.next; link != &registry->regions && !registration;
         link = link->next)
        if (region_of(link)->pool == pool)
            registration = registration_with(region_of(link), comm);
    return registration;
}

weir_status weir_registration_create(struct region *region, weir_comm comm,
                                     struct registration **registration)
{
    *registration = malloc(sizeof **registration);
    if (!*registration)
        return WEIR_FAIL_HOST_MEMORY();
    **registration = (struct registration){.region = region, .comm = comm};
    region->in_transit++;
    return WEIR_OK;
}

void weir_registration_withdraw(struct registry *registry, struct registration *registration)
{
    weir_communicator_find(registry, registration->comm)->current = false;
    list_remove(&registration->link);
    registration->region->in_transit++;
}

weir_status weir_registration_make(const struct registry *registry, struct registration *registration)
{
    const struct region *region = registration->region;
    WEIR_TRY(registry->driver->comm_register(registry->driver, registry->device, registration->comm,
                                             region->address, region->size, &registration->handle));
    registration->plain = true;
    stats_count(region->stats, WEIR_COUNTER_REGISTRATIONS, 1);
    return WEIR_OK;
}

weir_status weir_registration_undo(const struct registry *registry, struct registration *registration)
{
    weir_driver *driver = registry->driver;
    if (registration->window) {
        WEIR_TRY(
            driver->window_deregister(driver, registry->device, registration->comm, registration->window));
        registration->window = NULL;
    } else if (registration->plain) {
        WEIR_TRY(driver->comm_deregister(driver, registry->device, registration->comm, registration->handle));
        registration->plain = false;
    }
    return WEIR_OK;
}

void weir_registration_land(struct registry *registry, struct registration *registration, bool pending)
{
    bool stands = pending || registration->plain || registration->window;
    registration->region->in_transit--;
    if (stands && weir_communicator_find(registry, registration->comm))
        list_append(&registration->region->registrations, &registration->link);
    else
        free(registration);
}
