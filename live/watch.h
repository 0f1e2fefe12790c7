/* What the live view's publisher keeps for one device, from one tick to the next.
 *
 * If the device's lock is not to be had, the last figures stand, and only the oldest work item is read anew.
 * A simulator is never called, not even for the time, so that a reader cannot change its run. The publisher's
 * lock guards a watch. */
#ifndef WEIR_LIVE_WATCH_H
#define WEIR_LIVE_WATCH_H

#include "live/probe.h"

struct live_watch {
    struct device *device; /* NULL once it is being closed */
    bool simulated;
    struct live_device figures;
    uint64_t ceiling;             /* the device's, when last seen */
    uint64_t floor;               /* all earlier work has ended */
    uint64_t running, running_at; /* from the latest probe */
    bool has_thread;              /* of a probe, yet to be joined */
    struct live_probe probe;
};

/* Reads the environment, so it belongs on the program's thread. */
void weir_watch_init(struct live_watch *watch, struct device *device, bool simulated);

void weir_watch_update(struct live_watch *watch);

/* Starts a probe, unless one is running. */
void weir_watch_ask(struct live_watch *watch, struct ticker *ticker);

static inline bool watch_has_answer(const struct live_watch *watch)
{
    return watch->figures.probing_since && watch->probe.done;
}

/* Joins a probe that has ended, and gives whether none is running. */
bool weir_watch_try_join(struct live_watch *watch);

/* Takes the last figures, and lets go of the device. A probe may still be in the driver. */
void weir_watch_leave(struct live_watch *watch);

/* After that, and without the lock: waits for such a probe. */
void weir_watch_join(struct live_watch *watch);

/* The same care for the pinned host pool, which is NULL before its first use and once it is being closed. */
void weir_watch_pinned(struct host_pool *pool, struct live_pinned *figures);

#endif
