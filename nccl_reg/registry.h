/* Which ranges are registered with which communicators.
 *
 * Adding a region registers nothing, because NCCL takes one thread at a time on a communicator: each member
 * catches up on its own thread. Deregistering may wait for a peer, so it goes in three steps: registrations
 * are moved to a private list under the lock, undone outside it, and put back if that fails. The device's
 * lock guards the registry. */
#ifndef WEIR_NCCL_REG_REGISTRY_H
#define WEIR_NCCL_REG_REGISTRY_H

#include "base/list.h"
#include "device/driver.h"
#include "stats/stats.h"

struct region {
    struct list link;
    weir_address address;
    uint64_t size;
    struct list registrations;
};

struct member {
    struct list link;
    weir_comm comm;
    bool current; /* every region is registered with it */
};

struct registry {
    weir_driver *driver;
    int device;
    weir_stats *stats;
    struct list regions, members;
};

void weir_registry_init(struct registry *registry, weir_driver *driver, int device, weir_stats *stats);

/* Forgets the members and their registrations without calling NCCL. */
void weir_registry_destroy(struct registry *registry);

void weir_region_add(struct registry *registry, struct region *region, weir_address address, uint64_t size);

/* The region has no registrations. */
void weir_region_remove(struct region *region);

/* NULL if comm is not a member. */
struct member *weir_member_find(const struct registry *registry, weir_comm comm);
weir_status weir_member_add(struct registry *registry, weir_comm comm, struct member **member);

/* The member has no registrations. */
void weir_member_remove(struct member *member);

/* Registers the regions that the member lacks. */
weir_status weir_member_catch_up(struct registry *registry, struct member *member);

/* Moves to withdrawn the registrations of one member or of one region; the other is NULL. */
void weir_registrations_withdraw(struct registry *registry, const struct member *member,
                                 const struct region *region, struct list *withdrawn);

/* Runs without the lock. Stops at a failure; *undone counts the successes. */
weir_status weir_registrations_undo(const struct registry *registry, struct list *withdrawn,
                                    uint64_t *undone);

void weir_registrations_restore(struct list *withdrawn);

#endif
