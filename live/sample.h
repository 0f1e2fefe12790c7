/* The figures of a device and of the pinned host pool, for the live view. Nothing here changes either, or
 * calls the driver.
 *
 * No gauge counts pending bytes, since a free would have to keep it. Instead the free memory is looked
 * through for what has been seen to pass, which is cached, and the rest is pending. That look is cut short
 * after a fixed number of steps, so the lock is held briefly however many blocks there are. */
#ifndef WEIR_LIVE_SAMPLE_H
#define WEIR_LIVE_SAMPLE_H

#include "live/view.h"
#include "pools/device.h"

/* Called without the lock. Gives up after a few milliseconds. */
bool weir_live_try_lock(struct device *device);

/* Fills in the pools, the communicators and what goes with them. It asks each outside party about each
 * segment. */
void weir_live_sample(const struct device *device, struct live_device *sample);

/* size, if a communicator or an outside party has that range registered; otherwise 0. */
uint64_t weir_live_registered(const struct device *device, weir_address address, uint64_t size);

struct host_pool;

/* Takes the pool's lock in the same way, and leaves the sample alone if it cannot. */
void weir_live_sample_pinned(struct host_pool *pool, struct live_pinned *sample);

/* A work item that is not known to have ended. */
struct open_work {
    uint64_t sequence;
    weir_event event; /* passes when it ends; NULL if it is not enqueued */
};

/* Lists such items from sequence *floor on, oldest first, and raises *floor past those before the first. */
size_t weir_live_open_work(const struct device *device, uint64_t *floor, struct open_work *items,
                           size_t capacity);

/* Needs no lock. The oldest unfinished item from sequence floor on, with began_at on the driver's clock. */
struct live_work weir_live_oldest_work(const struct device *device, uint64_t floor);

#endif
