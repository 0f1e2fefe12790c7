/* What one rank has asked of one communicator: its latest collectives, numbered from 1, and its sends and
 * receives, counted by peer. Every rank numbers them alike, so a reader can tell who is behind.
 *
 * The counting takes no lock. The publisher's lock guards the list of flights, and their ends. */
#ifndef WEIR_LIVE_FLIGHT_H
#define WEIR_LIVE_FLIGHT_H

#include <stdatomic.h>
#include <sys/types.h>

#include "base/list.h"
#include "live/view.h"

/* A host runs ahead of its GPU until CUDA's queue of about a thousand launches is full. */
enum {
    FLIGHT_CALLS = 2048
};

struct flight_call {
    _Atomic uint64_t operation, bytes, at;
};

struct flight_lane {
    _Atomic uint64_t count, bytes, at;
};

struct weir_flight {
    struct list link; /* zeroed unless it is published */
    pid_t pid;
    int device;
    struct live_flight facts; /* those that never change */
    _Atomic uint64_t collectives, captured;
    atomic_bool has_peers;
    struct flight_call calls[FLIGHT_CALLS];
    struct flight_lane lanes[][LIVE_DIRECTIONS]; /* by peer */
};

weir_status weir_flight_create(const weir_flight_info *info, weir_flight **made);

/* Gives the collective's number. */
uint64_t weir_flight_count_collective(weir_flight *flight, weir_operation operation, uint64_t bytes);
void weir_flight_count_transfer(weir_flight *flight, weir_operation operation, int peer, uint64_t bytes);

/* Replaces the view's flights. Each has only its last few collectives, unless deep is set. */
weir_status weir_flights_sample(const struct list *flights, bool deep, struct live_view *view);

#endif
