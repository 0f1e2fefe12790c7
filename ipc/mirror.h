/* The exporters' pages that one device has mapped: which window serves a claim, and what it still lacks.
 *
 * Pages stay after their imports have ended, for as long as their exporter keeps them where they are, so they
 * cost no memory. A claim on a block that the board shows, over pages that it shows, needs no message and no
 * driver call.
 *
 * It has a lock of its own, which is taken after the device's and is never held while another process is
 * waited for. So two processes that export to each other can always catch up with each other's boards. */
#ifndef WEIR_IPC_MIRROR_H
#define WEIR_IPC_MIRROR_H

#include "base/at_exit.h"
#include "ipc/window.h"

struct mirror {
    pthread_mutex_t lock;
    struct device *device;
    struct list windows, sources;
    struct sweep sweep;
    struct exit_task exit; /* from the first source on */
    bool exiting;          /* the driver may be gone, so the sources' threads leave it alone */
};

/* An import's hold on a claim's range. */
struct lease {
    struct window *window; /* NULL until it has one */
    struct range range;
    bool apart; /* its window is to be its own */
};

static inline weir_address lease_address(const struct lease *lease, weir_address exporters)
{
    return lease->window->base + (exporters - lease->window->range.start);
}

void weir_mirror_init(struct mirror *mirror, struct device *device);

/* Goes on past a failure, and returns it. The device's work has ended. */
weir_status weir_mirror_destroy(struct mirror *mirror);

/* Takes a window that is there, if one will do, and says whether the board vouches for the claim. */
bool weir_mirror_lease(struct mirror *mirror, const struct claim *claim, struct lease *lease);

/* Narrows a request to the next pages that the lease lacks, from its from on. */
void weir_mirror_prepare(struct mirror *mirror, const struct lease *lease, struct request *request);

/* Maps a reply's pages, in a new window if the lease has none. board is a descriptor, or -1. After a clash
 * (see weir_window_add) the lease is of no use. */
weir_status weir_mirror_add(struct mirror *mirror, const struct claim *claim, struct lease *lease,
                            const struct reply *reply, const struct descriptors *pages, int board,
                            bool *clash);

/* drop numbers the work that may still use it, or is 0. A lease with no window is accepted. */
void weir_mirror_end_lease(struct mirror *mirror, struct lease *lease, uint64_t drop);

/* Notes that the drops up to covered have been waited for, and unmaps the stale pages that are known of. */
weir_status weir_mirror_tidy(struct mirror *mirror, uint64_t covered);

/* Looks for stale pages itself, and gives the count of all that have ever gone. */
weir_status weir_mirror_sweep(struct mirror *mirror, uint64_t *unmaps);

weir_status weir_mirror_open_to_peers(struct mirror *mirror);

#endif
