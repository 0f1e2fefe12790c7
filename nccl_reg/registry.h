/* A device's communicators, and which ranges are registered with which.
 *
 * A region belongs to one pool and a communicator to any number; a pool is one bit of a mask. Adding a region
 * registers nothing, because NCCL takes one thread at a time on a communicator: each catches up on its own
 * thread. The device's lock guards the registry. The calls that may wait for a peer run without it, on a
 * registration that is in transit: in no list, so that forgetting its communicator meanwhile cannot free it.
 */
#ifndef WEIR_NCCL_REG_REGISTRY_H
#define WEIR_NCCL_REG_REGISTRY_H

#include "streams/streams.h"

struct region {
    struct list link;
    weir_address address;
    uint64_t size, pool;
    weir_stats *stats;
    bool symmetric; /* registered once, as a window, and never by catching up */
    size_t in_transit;
    struct list registrations;
};

struct registration {
    struct list link;
    struct region *region;
    weir_comm comm;
    bool plain; /* handle came from ncclCommRegister, even if it is NULL */
    void *handle, *window;
};

enum {
    COMMUNICATOR_STREAMS = 4
};

struct communicator {
    struct list link;
    weir_comm comm;
    uint64_t pools;
    bool current; /* every region that it should have is registered with it */

    uint32_t number; /* in a recording, which has it attached to these pools */
    uint64_t emitted_pools;

    /* Where it has had work with no fence: on these retained streams, or on any stream at all. */
    struct stream *untracked[COMMUNICATOR_STREAMS];
    bool untracked_anywhere;
};

struct registry {
    weir_driver *driver;
    int device;
    struct list regions, communicators;
};

static inline struct communicator *communicator_of(struct list *link)
{
    return CONTAINER_OF(link, struct communicator, link);
}

void weir_registry_init(struct registry *registry, weir_driver *driver, int device);

/* Forgets every communicator. */
void weir_registry_destroy(struct registry *registry);

/* The region's address, size, pool, stats and kind are set. */
void weir_region_add(struct registry *registry, struct region *region);

/* The region has no registrations. */
void weir_region_remove(struct region *region);

/* By handle, or the first of a pool; NULL if there is none. */
struct communicator *weir_communicator_find(const struct registry *registry, weir_comm comm);
struct communicator *weir_communicator_of_pool(const struct registry *registry, uint64_t pool);

weir_status weir_communicator_join(struct registry *registry, weir_comm comm, uint64_t pool);

/* Drops the communicator and its registrations, with no call to NCCL. */
void weir_communicator_forget(struct registry *registry, struct communicator *communicator);

/* Registers the regions that a ready communicator lacks. */
weir_status weir_communicator_catch_up(struct registry *registry, struct communicator *communicator);

/* The first registration of a region, or else of a communicator in a pool; NULL if there is none. */
struct registration *weir_registration_of_region(const struct region *region);
struct registration *weir_registration_of_comm(const struct registry *registry, weir_comm comm,
                                               uint64_t pool);

/* Both give a registration in transit: an empty one, or one that was listed. */
weir_status weir_registration_create(struct region *region, weir_comm comm,
                                     struct registration **registration);
void weir_registration_withdraw(struct registry *registry, struct registration *registration);

/* Registers one in transit in the plain way, on a ready communicator. */
weir_status weir_registration_make(const struct registry *registry, struct registration *registration);

/* Without the lock: undoes the window of one in transit, or else its plain registration. */
weir_status weir_registration_undo(const struct registry *registry, struct registration *registration);

/* Ends the transit. The registration is listed if NCCL still has it, and otherwise freed; a pending one is a
 * window that NCCL has yet to write. */
void weir_registration_land(struct registry *registry, struct registration *registration, bool pending);

#endif
