/* A window: a range of an exporter's addresses, reserved here, in which its pages are mapped as they lie
 * there.
 *
 * Blocks of any size thus share the pages, and each page is imported once. A page is current while the
 * exporter's board shows it. Otherwise it is stale, and goes as soon as it is idle: no import holds it, and
 * the device has been waited for since one did. A window with no source has only stale pages, and one import.
 *
 * A mapping keeps its page alive, so no handle or descriptor is kept. All addresses are the exporter's. The
 * mirror's lock is held throughout. */
#ifndef WEIR_IPC_WINDOW_H
#define WEIR_IPC_WINDOW_H

#include "ipc/claim.h"
#include "ipc/source.h"

struct range {
    weir_address start, end;
};

/* One granule. */
struct cell {
    struct imported_page *page;
    size_t holders;
    uint64_t dropped; /* the number of the last drop that may have left work on it */
};

struct window {
    struct list link;
    struct device *device;
    struct source *source; /* or NULL */
    struct range range;
    weir_address base;       /* where its start is here */
    weir_address fetched_to; /* the end of the latest pages */
    size_t holders;
    struct list pages;
    struct cell cells[];
};

/* What a sweep needs to know, and what it has found. */
struct sweep {
    uint64_t covered; /* the drops up to this one have been waited for */
    uint64_t unmaps;
    bool stale_left;
};

static inline bool range_within(struct range inner, struct range outer)
{
    return outer.start <= inner.start && inner.start <= inner.end && inner.end <= outer.end;
}

weir_status weir_window_create(struct device *device, struct source *source, struct range range,
                               struct window **window);

/* It has no pages. After a failure it is still there, unless it must go. */
weir_status weir_window_destroy(struct window *window, bool must_go);

void weir_window_hold(struct window *window, struct range range);
void weir_window_let_go(struct window *window, struct range range, uint64_t drop);

/* The first run of addresses in range with no current page; at its end, and empty, if there is none. */
struct range weir_window_missing(const struct window *window, struct range range);

bool weir_window_has_stale(const struct window *window, struct range range);

/* Maps a reply's pages, and makes them accessible. Sets *clash if a stale page is in the way of one that lies
 * in needed. A failure leaves stale pages. */
weir_status weir_window_add(struct window *window, const struct reply *reply, const struct descriptors *pages,
                            struct range needed, bool *clash);

weir_status weir_window_open_to_peers(const struct window *window);

/* Unmaps the stale pages that are idle. After a failure it can go on from where it stopped. */
weir_status weir_window_sweep(struct window *window, struct sweep *sweep);

/* Unmaps all. Goes on past a failure, and returns it. */
weir_status weir_window_clear(struct window *window);

#endif
