#include "pools/comm_memory.h"

#include <stdio.h>
#include <stdlib.h>

#include "pools/budget.h"
#include "pools/compute.h"
#include "pools/wait.h"

static weir_status measure_lack(struct device *device, uint64_t size, uint64_t *lacking)
{
    uint64_t room, reserved = device_total(device, WEIR_GAUGE_RESERVED_BYTES);
    WEIR_TRY(weir_budget_room(device, &room));
    *lacking = excess(size, room);
    if (device->options.limit) /* the pools may be above a limit that was lowered */
        *lacking = max_u64(*lacking, excess(reserved + size, device->options.limit));
    return WEIR_OK;
}

static uint64_t releasable_bytes(const struct device *device)
{
    const weir_stats *stats = &device->stats[WEIR_POOL_COMPUTE];
    return stats_current(stats, WEIR_GAUGE_RESERVED_BYTES) - stats_current(stats, WEIR_GAUGE_LIVE_BYTES);
}

/* Releases what is idle now; *lacking is what is still missing then. */
static weir_status release_idle_pages(struct device *device, uint64_t size, uint64_t *lacking)
{
    uint64_t before;
    WEIR_TRY(measure_lack(device, size, lacking));
    do {
        before = *lacking;
        if (!before || before > releasable_bytes(device))
            return WEIR_OK;
        WEIR_TRY(weir_compute_release(device, before));
        WEIR_TRY(measure_lack(device, size, lacking));
    } while (*lacking < before);
    return WEIR_OK;
}

weir_status weir_comm_pool_make_room(struct device *device, uint64_t size)
{
    uint64_t bytes = round_up(size, device->heap.granule), start = device->driver->now(device->driver),
             lacking;
    WEIR_TRY(release_idle_pages(device, bytes, &lacking));
    if (!lacking)
        return WEIR_OK;
    device->stats[WEIR_POOL_COMM].counters[WEIR_COUNTER_FULL_CARD]++;
    weir_budget_relieve(device, size);
    WEIR_TRY(device_usable(device));
    for (bool hopeful = true; hopeful;) {
        WEIR_TRY(release_idle_pages(device, bytes, &lacking));
        if (!lacking)
            return WEIR_OK;
        hopeful = lacking <= releasable_bytes(device);
        if (hopeful)
            WEIR_TRY(weir_compute_await(device, NULL, start, &hopeful));
    }
    return weir_budget_exhausted(device, WEIR_POOL_COMM, size);
}

weir_status weir_comm_pool_grow(struct device *device, uint64_t size, struct piece **piece)
{
    uint64_t bytes = round_up(size, device->heap.granule);
    weir_address address;
    struct segment *segment = malloc(sizeof *segment);
    if (!segment)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = device->driver->segment_alloc(device->driver, device->ordinal, bytes, &address);
    if (status != WEIR_OK) {
        free(segment);
        return status == WEIR_ERROR_OUT_OF_MEMORY ? weir_budget_exhausted(device, WEIR_POOL_COMM, size)
                                                  : status;
    }
    weir_region_add(&device->comm.registry, &segment->region, address, bytes);
    weir_stats_reserve(&device->stats[WEIR_POOL_COMM], sizes_of(size), bytes);
    *piece = weir_segment_add(&device->comm.segments, segment, sizes_of(size));
    return WEIR_OK;
}

static weir_status deregister(struct device *device, const struct member *member, const struct region *region)
{
    struct list withdrawn;
    uint64_t undone;
    weir_registrations_withdraw(&device->comm.registry, member, region, &withdrawn);
    device_unlock(device);
    weir_status status = weir_registrations_undo(&device->comm.registry, &withdrawn, &undone);
    device_lock(device);
    weir_registrations_restore(&withdrawn);
    device->stats[WEIR_POOL_COMM].counters[WEIR_COUNTER_DEREGISTRATIONS] += undone;
    return status;
}

static weir_status release_segment(struct device *device, struct segment *segment)
{
    LIST_EACH (piece, &segment->pieces)
        LIST_EACH (link, &piece_of(piece)->hazards)
            WEIR_TRY(weir_wait_for_fence(device, hazard_of(link)->stream, hazard_of(link)->fence));
    do /* a work hook may register it again while the lock is let go */
        WEIR_TRY(deregister(device, NULL, &segment->region));
    while (!list_empty(&segment->region.registrations));
    WEIR_TRY(device->driver->segment_free(device->driver, device->ordinal, segment->region.address));
    weir_stats_unreserve(&device->stats[WEIR_POOL_COMM], segment->sizes, segment->region.size);
    weir_region_remove(&segment->region);
    weir_segment_remove(&device->comm.segments, segment);
    free(segment);
    return WEIR_OK;
}

weir_status weir_comm_pool_trim(struct device *device)
{
    struct comm_pool *pool = &device->comm;
    weir_status status = WEIR_OK;
    if (pool->trimming)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "another thread is trimming the communication pool");
    WEIR_TRY(weir_comm_pool_settle(device));
    pool->trimming = true;
    LIST_EACH (link, &pool->segments.all)
        segment_of(link)->leaving = weir_segment_idle(segment_of(link));
    LIST_EACH_SAFE (link, &pool->segments.all) {
        struct segment *segment = segment_of(link);
        if (segment->leaving && status == WEIR_OK && (status = release_segment(device, segment)) == WEIR_OK)
            continue;
        segment->leaving = false;
    }
    pool->trimming = false;
    return status;
}

static weir_status find_member(struct device *device, weir_comm comm, struct member **member)
{
    *member = weir_member_find(&device->comm.registry, comm);
    if (!*member)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                         "communicator %p is not attached on device %d; see weir_comm_attach", (void *)comm,
                         device->ordinal);
    return WEIR_OK;
}

weir_status weir_comm_pool_register(struct device *device, weir_comm comm)
{
    struct member *member;
    WEIR_TRY(find_member(device, comm, &member));
    return weir_member_catch_up(&device->comm.registry, member);
}

weir_status weir_comm_pool_detach(struct device *device, weir_comm comm)
{
    struct member *member;
    WEIR_TRY(find_member(device, comm, &member));
    WEIR_TRY(deregister(device, member, NULL));
    weir_member_remove(member);
    return WEIR_OK;
}

weir_status weir_comm_pool_attach(struct device *device, weir_comm comm)
{
    struct member *member;
    int owner;
    if (weir_member_find(&device->comm.registry, comm))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "communicator %p is already attached", (void *)comm);
    WEIR_TRY(device->driver->comm_device(device->driver, comm, &owner));
    if (owner != device->ordinal)
        return WEIR_FAIL(WEIR_ERROR_INVALID_DEVICE, "communicator %p belongs to device %d, not to device %d",
                         (void *)comm, owner, device->ordinal);
    WEIR_TRY(weir_member_add(&device->comm.registry, comm, &member));
    weir_status status = weir_member_catch_up(&device->comm.registry, member);
    if (status == WEIR_OK)
        return WEIR_OK;
    char cause[WEIR_ERROR_TEXT_SIZE];
    snprintf(cause, sizeof cause, "%s", weir_last_error());
    if (weir_comm_pool_detach(device, comm) != WEIR_OK)
        return WEIR_FAIL(status, "%s; undoing it failed too, so the communicator stays attached", cause);
    return status;
}
