#include "live/flight.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/error.h"

/* Together these keep a page within its slot. */
enum {
    MOST_FLIGHTS = 512,
    FEW_CALLS = 16,
    MOST_CALLS = MOST_FLIGHTS * FEW_CALLS,
    MOST_PEERS = 1024
};

#define PUT(place, value) atomic_store_explicit(&(place), value, memory_order_release)

weir_status weir_flight_create(const weir_flight_info *info, weir_flight **made)
{
    weir_flight *flight = *made = calloc(1, sizeof *flight + (size_t)info->ranks * sizeof *flight->lanes);
    if (!flight)
        return WEIR_FAIL_HOST_MEMORY();
    flight->pid = getpid();
    flight->device = info->device;
    flight->facts = (struct live_flight){info->id, (uint64_t)info->rank, .ranks = (uint64_t)info->ranks};
    snprintf(flight->facts.name, sizeof flight->facts.name, "%s", info->name ? info->name : "");
    return WEIR_OK;
}

uint64_t weir_flight_count_collective(weir_flight *flight, weir_operation operation, uint64_t bytes)
{
    uint64_t number = flight->collectives + 1;
    struct flight_call *call = &flight->calls[number % FLIGHT_CALLS];
    PUT(call->operation, operation);
    PUT(call->bytes, bytes);
    PUT(call->at, weir_live_now());
    PUT(flight->collectives, number);
    return number;
}

/* An empty transfer needs no match. */
void weir_flight_count_transfer(weir_flight *flight, weir_operation operation, int peer, uint64_t bytes)
{
    if (!bytes || (uint64_t)peer >= flight->facts.ranks || (uint64_t)peer == flight->facts.rank)
        return;
    struct flight_lane *lane = &flight->lanes[peer][operation == WEIR_OPERATION_SEND ? LIVE_OUT : LIVE_IN];
    PUT(flight->has_peers, true);
    PUT(lane->bytes, bytes);
    PUT(lane->at, weir_live_now());
    lane->count++;
}

/* Newest first, up to the first whose place may have been taken while it was read. */
static weir_status sample_calls(const weir_flight *flight, size_t depth, struct live_flight *sample)
{
    for (uint64_t number = sample->collectives; number && sample->call_count < depth; number--) {
        const struct flight_call *call = &flight->calls[number % FLIGHT_CALLS];
        struct live_call copy = {call->operation, call->bytes, call->at};
        if (flight->collectives + 1 >= number + FLIGHT_CALLS)
            break;
        WEIR_TRY(LIVE_APPEND(sample->calls, sample->call_count, copy));
    }
    return WEIR_OK;
}

static struct live_lane sample_lane(const struct flight_lane *lane)
{
    uint64_t count = lane->count; /* first, so that the time is no older */
    return (struct live_lane){count, lane->bytes, lane->at};
}

static weir_status sample_peers(const weir_flight *flight, size_t *room, struct live_flight *sample)
{
    for (uint64_t rank = 0; flight->has_peers && rank < sample->ranks; rank++) {
        const struct flight_lane *lanes = flight->lanes[rank];
        struct live_peer peer = {rank, {sample_lane(&lanes[LIVE_OUT]), sample_lane(&lanes[LIVE_IN])}};
        if (!peer.lanes[LIVE_OUT].count && !peer.lanes[LIVE_IN].count)
            continue;
        sample->peers_cut = !*room;
        if (sample->peers_cut)
            break;
        --*room;
        WEIR_TRY(LIVE_APPEND(sample->peers, sample->peer_count, peer));
    }
    return WEIR_OK;
}

weir_status weir_flights_sample(const struct list *flights, bool deep, struct live_view *view)
{
    size_t count = 0, peer_room = MOST_PEERS;
    weir_live_drop_flights(view);
    LIST_EACH (link, flights)
        count += count < MOST_FLIGHTS;
    for (const struct list *link = flights->next; view->flight_count < count; link = link->next) {
        const weir_flight *flight = CONTAINER_OF(link, weir_flight, link);
        WEIR_TRY(LIVE_APPEND(view->flights, view->flight_count, flight->facts));
        struct live_flight *sample = &view->flights[view->flight_count - 1];
        sample->collectives = flight->collectives;
        sample->captured = flight->captured;
        WEIR_TRY(sample_calls(flight, deep ? MOST_CALLS / count : FEW_CALLS, sample));
        WEIR_TRY(sample_peers(flight, &peer_room, sample));
    }
    return WEIR_OK;
}
