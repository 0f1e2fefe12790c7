/* What only the driver can tell the live view: the card's free bytes, and which work has really ended.
 *
 * A probe runs only when a reader has asked, and on a thread of its own, so that a stuck driver stalls
 * nothing else. It reads the device under its lock, calls the driver without it, and changes nothing. The
 * thread has the struct to itself until done is set. */
#ifndef WEIR_LIVE_PROBE_H
#define WEIR_LIVE_PROBE_H

#include "base/ticker.h"
#include "live/sample.h"

struct live_probe {
    struct device *device;
    struct ticker *ticker; /* woken at the end */
    uint64_t reserved;     /* to go by if the device is busy */
    uint64_t floor;        /* all earlier work has ended; the probe raises it */

    uint64_t outside_bytes, outside_at; /* the time is 0 if the driver did not say */
    uint64_t running, running_at;       /* the sequence number of an item that had not ended, or 0 */

    pthread_t thread;
    atomic_bool cancelled; /* it makes no further call */
    atomic_bool done;
};

/* The first four fields are set, and the rest are zero. The caller joins the thread. */
weir_status weir_live_probe_start(struct live_probe *probe);

#endif
