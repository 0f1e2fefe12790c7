/* The live view's publisher: one thread for the process, which runs while any allocator has a started device,
 * or once there has been a flight. It writes each one's page four times a second, through a keeper. It reads
 * the devices and the pinned host pool, so they do nothing on its behalf.
 *
 * Nothing here fails: a page that cannot be made, or that has been taken away, is made again later. A forked
 * child starts with no pages and no thread. The publisher's locks come after an allocator's, and are never
 * held across a call to the driver or an unbounded wait for a device's or that pool's. */
#ifndef WEIR_LIVE_PUBLISHER_H
#define WEIR_LIVE_PUBLISHER_H

#include "pools/device.h"

struct host_pool;
struct publication;
struct weir_flight;

/* What the live view needs of an allocator. */
struct live_source {
    struct publication **publication; /* NULL until its first device */
    struct host_pool *_Atomic *host;  /* NULL until its first use */
    bool simulated;
};

/* With the allocator's lock held, for a device that has just started. */
void weir_live_add_device(const struct live_source *source, struct device *device);

/* The rest accept NULL. This one comes before the pinned host pool is closed, whose last figures then stand.
 */
void weir_live_leave_host(struct publication *publication);

/* The first comes before the devices are closed, and the second after. Closing waits for their work, so the
 * page shows the last figures meanwhile. */
void weir_live_leave_devices(struct publication *publication);
void weir_live_end(struct publication *publication);

/* A process's flights have a page of their own, from the first of them until exit. */
void weir_live_add_flight(struct weir_flight *flight);
void weir_live_remove_flight(struct weir_flight *flight);

#endif
