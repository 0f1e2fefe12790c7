#include "nccl_reg/registry.h"

#include <stdlib.h>

#include "base/error.h"

struct registration {
    struct list link;
    struct region *region;
    struct member *member;
    void *handle;
};

static struct region *region_of(struct list *link)
{
    return CONTAINER_OF(link, struct region, link);
}

static struct member *member_of(struct list *link)
{
    return CONTAINER_OF(link, struct member, link);
}

static struct registration *registration_of(struct list *link)
{
    return CONTAINER_OF(link, struct registration, link);
}

void weir_registry_init(struct registry *registry, weir_driver *driver, int device, weir_stats *stats)
{
    *registry = (struct registry){.driver = driver, .device = device, .stats = stats};
    list_init(&registry->regions);
    list_init(&registry->members);
}

void weir_registry_destroy(struct registry *registry)
{
    LIST_EACH (region, &registry->regions)
        LIST_EACH_SAFE (link, &region_of(region)->registrations)
            free(registration_of(link));
    LIST_EACH_SAFE (link, &registry->members)
        free(member_of(link));
}

void weir_region_add(struct registry *registry, struct region *region, weir_address address, uint64_t size)
{
    *region = (struct region){.address = address, .size = size};
    list_init(&region->registrations);
    list_append(&registry->regions, &region->link);
    LIST_EACH (link, &registry->members)
        member_of(link)->current = false;
}

void weir_region_remove(struct region *region)
{
    list_remove(&region->link);
}

struct member *weir_member_find(const struct registry *registry, weir_comm comm)
{
    LIST_EACH (link, &registry->members)
        if (member_of(link)->comm == comm)
            return member_of(link);
    return NULL;
}

weir_status weir_member_add(struct registry *registry, weir_comm comm, struct member **member)
{
    *member = malloc(sizeof **member);
    if (!*member)
        return WEIR_FAIL_HOST_MEMORY();
    **member = (struct member){.comm = comm};
    list_append(&registry->members, &(*member)->link);
    return WEIR_OK;
}

void weir_member_remove(struct member *member)
{
    list_remove(&member->link);
    free(member);
}

static bool is_registered(const struct region *region, const struct member *member)
{
    LIST_EACH (link, &region->registrations)
        if (registration_of(link)->member == member)
            return true;
    return false;
}

static weir_status register_region(struct registry *registry, struct region *region, struct member *member)
{
    struct registration *registration = malloc(sizeof *registration);
    if (!registration)
        return WEIR_FAIL_HOST_MEMORY();
    *registration = (struct registration){.region = region, .member = member};
    weir_status status =
        registry->driver->comm_register(registry->driver, registry->device, member->comm, region->address,
                                        region->size, &registration->handle);
    if (status != WEIR_OK) {
        free(registration);
        return status;
    }
    list_append(&region->registrations, &registration->link);
    registry->stats->counters[WEIR_COUNTER_REGISTRATIONS]++;
    return WEIR_OK;
}

weir_status weir_member_catch_up(struct registry *registry, struct member *member)
{
    if (member->current)
        return WEIR_OK;
    LIST_EACH (link, &registry->regions)
        if (!is_registered(region_of(link), member))
            WEIR_TRY(register_region(registry, region_of(link), member));
    member->current = true;
    return WEIR_OK;
}

void weir_registrations_withdraw(struct registry *registry, const struct member *member,
                                 const struct region *region, struct list *withdrawn)
{
    list_init(withdrawn);
    LIST_EACH (each, &registry->regions) {
        LIST_EACH_SAFE (link, &region_of(each)->registrations) {
            struct registration *registration = registration_of(link);
            if (registration->member != member && registration->region != region)
                continue;
            registration->member->current = false;
            list_splice(withdrawn, link, link);
        }
    }
}

weir_status weir_registrations_undo(const struct registry *registry, struct list *withdrawn, uint64_t *undone)
{
    *undone = 0;
    LIST_EACH_SAFE (link, withdrawn) {
        struct registration *registration = registration_of(link);
        WEIR_TRY(registry->driver->comm_deregister(registry->driver, registry->device,
                                                   registration->member->comm, registration->handle));
        list_remove(link);
        free(registration);
        ++*undone;
    }
    return WEIR_OK;
}

void weir_registrations_restore(struct list *withdrawn)
{
    LIST_EACH_SAFE (link, withdrawn)
        list_splice(&registration_of(link)->region->registrations, link, link);
}
