#include "pools/comm/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "pools/budget.h"
#include "pools/comm/communicators.h"
#include "pools/events.h"
#include "pools/pressure.h"
#include "pools/wait.h"

weir_status weir_comm_pool_make_room(weir_comm_pool *pool, uint64_t size)
{
    bool made;
    WEIR_TRY(weir_make_room(pool->device, &pool->stats, size, &made));
    return made ? WEIR_OK : weir_budget_exhausted(&comm_pools_of(pool->device)->base, &pool->stats, size);
}

static weir_sizes counted_as(const struct segment *segment)
{
    return segment->made_for == CLASS_SMALL ? WEIR_SIZES_SMALL : WEIR_SIZES_LARGE;
}

static void emit_change(weir_change change, const struct segment *segment)
{
    weir_emit_segment(segment->pool->device, change, comm_extent(segment),
                      weir_comm_pool_number(segment->pool));
}

/* The driver may need a little more than the segment, or another process may have taken the room. */
static weir_status obtain(struct device *device, uint64_t size, weir_address *address)
{
    weir_driver *driver = device->driver;
    weir_status status = driver->segment_alloc(driver, device->ordinal, size, address);
    if (status != WEIR_ERROR_OUT_OF_MEMORY)
        return status;
    uint64_t reserved = device_total(device, WEIR_GAUGE_RESERVED_BYTES);
    WEIR_TRY(weir_release_pages(device, UINT64_MAX));
    bool released = device_total(device, WEIR_GAUGE_RESERVED_BYTES) < reserved;
    return released ? driver->segment_alloc(driver, device->ordinal, size, address) : status;
}

weir_status weir_comm_pool_grow(weir_comm_pool *pool, uint64_t size, enum block_class made_for,
                                struct segment **added)
{
    ASSERT_LOCKED(pool->device);
    struct device *device = pool->device;
    weir_address address;
    WEIR_TRY(slab_ensure(&pool->segments.pieces, 2)); /* its own, and its first block's */
    struct segment *segment = malloc(sizeof *segment);
    if (!segment)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = obtain(device, size, &address);
    if (status != WEIR_OK) {
        free(segment);
        if (status == WEIR_ERROR_OUT_OF_MEMORY)
            weir_budget_exhausted(&comm_pools_of(device)->base, &pool->stats, size);
        return status;
    }
    *segment = (struct segment){.pool = pool,
                                .made_for = made_for,
                                .region = {.address = address,
                                           .size = size,
                                           .pool = pool->bit,
                                           .stats = &pool->stats,
                                           .symmetric = pool->kind == WEIR_COMM_SYMMETRIC}};
    weir_region_add(registry_of(device), &segment->region);
    weir_segment_add(&pool->segments, segment);
    weir_device_start_total(device);
    weir_stats_reserve(&pool->stats, counted_as(segment), size);
    if (made_for == CLASS_ANY)
        emit_reserve(device_trace(device), weir_comm_pool_number(pool), size);
    emit_change(WEIR_SEGMENT_ADDED, segment);
    *added = segment;
    return WEIR_OK;
}

/* Releases a segment that takes no block, and has no registration and no pending work. */
static weir_status drop(weir_comm_pool *pool, struct segment *segment)
{
    ASSERT(weir_segment_idle(segment) && list_empty(&segment->region.registrations));
    struct device *device = pool->device;
    emit_change(WEIR_SEGMENT_REMOVING, segment); /* now, since another thread may get the address */
    weir_region_remove(&segment->region);
    weir_posting_withdraw(&segment->posting);
    device_unlock(device);
    weir_status status =
        device->driver->segment_free(device->driver, device->ordinal, segment->region.address);
    device_lock(device);
    if (status != WEIR_OK) {
        weir_region_add(registry_of(device), &segment->region);
        emit_change(WEIR_SEGMENT_ADDED, segment);
        return status;
    }
    weir_stats_unreserve(&pool->stats, counted_as(segment), segment->region.size);
    weir_segment_remove(&pool->segments, segment);
    free(segment);
    return WEIR_OK;
}

/* Where NCCL has no windows it says so on every rank alike, and a plain registration is the next best thing.
 */
static weir_status finish_window(weir_comm_pool *pool, struct registration *registration)
{
    struct communicator *communicator;
    WEIR_TRY(weir_comm_find(pool->device, registration->comm, &communicator));
    WEIR_TRY(weir_comm_await_ready(pool->device, registration->comm));
    if (!registration->window)
        return weir_registration_make(registry_of(pool->device), registration);
    stats_count(&pool->stats, WEIR_COUNTER_REGISTRATIONS, 1);
    stats_count(&pool->stats, WEIR_COUNTER_WINDOWS, 1);
    return WEIR_OK;
}

/* Once NCCL has taken the call, it may yet use the memory and write the handle. So a later failure keeps
 * both, and stops the pool instead. */
static weir_status make_window(weir_comm_pool *pool, struct region *region, weir_comm comm)
{
    struct device *device = pool->device;
    struct registration *registration;
    WEIR_TRY(weir_registration_create(region, comm, &registration));
    device_unlock(device);
    weir_status status = device->driver->window_register(
        device->driver, device->ordinal, comm, region->address, region->size, &registration->window);
    device_lock(device);
    bool taken = status == WEIR_OK;
    if (taken)
        status = finish_window(pool, registration);
    if (taken && status != WEIR_OK)
        weir_works_stop_pools(&device->works, pool->bit, 0,
                              status == WEIR_ERROR_TIMEOUT ? WEIR_FAILURE_TIMEOUT : WEIR_FAILURE_NCCL);
    weir_registration_land(registry_of(device), registration, taken);
    return status;
}

static weir_status find_window_comm(weir_comm_pool *pool, weir_comm *comm)
{
    const struct communicator *communicator = weir_communicator_of_pool(registry_of(pool->device), pool->bit);
    if (!communicator)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                         "a symmetric pool needs weir_comm_attach before it can reserve");
    *comm = communicator->comm;
    return WEIR_OK;
}

/* Passes on status and its cause, which say more than a second failure would. */
static weir_status drop_failed_window(weir_comm_pool *pool, struct segment *segment, weir_status status)
{
    struct device *device = pool->device;
    char cause[WEIR_ERROR_TEXT_SIZE];
    snprintf(cause, sizeof cause, "%s", weir_last_error());
    weir_device_note(device, status);
    bool dropped = weir_device_note(device, drop(pool, segment)) == WEIR_OK;
    return WEIR_FAIL(status, "%s%s", cause, dropped ? "" : "; its segment stays until weir_comm_trim");
}

static weir_status reserve_window(weir_comm_pool *pool, uint64_t size, struct segment **segment)
{
    weir_comm comm;
    WEIR_TRY(find_window_comm(pool, &comm));
    WEIR_TRY(weir_comm_await_ready(pool->device, comm));
    WEIR_TRY(weir_comm_pool_make_room(pool, size));
    WEIR_TRY(find_window_comm(pool, &comm));
    WEIR_TRY(weir_comm_pool_grow(pool, size, CLASS_ANY, segment));
    (*segment)->closed = true;
    weir_status status = make_window(pool, &(*segment)->region, comm);
    (*segment)->closed = status != WEIR_OK;
    if (status != WEIR_OK && !weir_registration_of_region(&(*segment)->region))
        return drop_failed_window(pool, *segment, status);
    return status;
}

static weir_status reserve_segment(weir_comm_pool *pool, uint64_t size, struct segment **segment)
{
    WEIR_TRY(weir_comm_pool_make_room(pool, size));
    return weir_comm_pool_grow(pool, size, CLASS_ANY, segment);
}

static weir_status start_reshaping(weir_comm_pool *pool)
{
    WEIR_TRY(weir_comm_pool_usable(pool));
    if (pool->reshaping)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "another thread is reserving or trimming in this pool");
    WEIR_TRY(weir_comm_pool_settle(pool));
    pool->reshaping = true;
    return WEIR_OK;
}

weir_status weir_comm_pool_reserve(weir_comm_pool *pool, uint64_t size, uint64_t *number)
{
    struct segment *segment;
    size_t granule;
    WEIR_TRY(
        pool->device->driver->segment_granularity(pool->device->driver, pool->device->ordinal, &granule));
    size = round_up(size, granule);
    WEIR_TRY(start_reshaping(pool));
    weir_status status =
        (pool->kind == WEIR_COMM_SYMMETRIC ? reserve_window : reserve_segment)(pool, size, &segment);
    pool->reshaping = false;
    WEIR_TRY(status);
    weir_ledger_note_segment(&pool->ledger, segment->number, size);
    *number = segment->number;
    return WEIR_OK;
}

/* Gives up if work fails meanwhile: that work may never end, and its communicator may be aborted. */
static weir_status await_hazards(weir_comm_pool *pool, const struct segment *segment)
{
    struct device *device = pool->device;
    uint64_t start = device->driver->now(device->driver);
    WEIR_TRY(weir_fences_mark(&device->streams, NULL));
    WEIR_TRY(weir_poll(device));
    LIST_EACH (piece, &segment->pieces) {
        LIST_EACH (link, &piece_of(piece)->hazards) {
            while (!fence_passed(&device->streams, hazard_of(link)->stream, hazard_of(link)->fence)) {
                if (hazard_of(link)->fence.everywhere > device->streams.everything.recorded)
                    WEIR_TRY(weir_mark_or_wait(device));
                else
                    WEIR_TRY(weir_pause_and_poll(device, start, false));
                WEIR_TRY(weir_comm_pool_usable(pool));
            }
        }
    }
    return WEIR_OK;
}

static weir_status release_segment(weir_comm_pool *pool, struct segment *segment)
{
    uint64_t number = segment->number;
    WEIR_TRY(await_hazards(pool, segment));
    WEIR_TRY(weir_comm_deregister_region(pool, &segment->region));
    if (segment->region.in_transit)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                         "another thread is detaching a communicator from this pool");
    WEIR_TRY(drop(pool, segment));
    if (list_empty(
            &pool->segments.all)) /* nothing is left of the pool's past, so ranks that diverged agree again */
        weir_ledger_restart(&pool->ledger);
    else
        weir_ledger_note_segment(&pool->ledger, number, 0);
    comm_pool_forget_past(pool);
    return WEIR_OK;
}

static weir_status choose_leavers(weir_comm_pool *pool, const uint64_t *number)
{
    LIST_EACH (link, &pool->segments.all) {
        struct segment *segment = segment_of(link);
        if (number && segment->number != *number)
            continue;
        segment->leaving = weir_segment_idle(segment);
        if (number && !segment->leaving)
            return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                             "segment %" PRIu64 " holds a block that is live, or held by unfinished work",
                             *number);
        if (number)
            return WEIR_OK;
    }
    return number ? WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "the pool has no segment %" PRIu64, *number)
                  : WEIR_OK;
}

weir_status weir_comm_pool_release(weir_comm_pool *pool, const uint64_t *number)
{
    WEIR_TRY(start_reshaping(pool));
    weir_status status = choose_leavers(pool, number);
    if (status == WEIR_OK)
        emit_trim(device_trace(pool->device), weir_comm_pool_number(pool), number ? TRIM_SEGMENT : TRIM_COMM,
                  number ? *number : 0);
    LIST_EACH_SAFE (link, &pool->segments.all) {
        struct segment *segment = segment_of(link);
        bool released = false;
        if (segment->leaving && status == WEIR_OK) {
            status = release_segment(pool, segment);
            released = status == WEIR_OK;
        }
        if (!released)
            segment->leaving = false;
    }
    if (status == WEIR_OK && pool->consolidation.unfinished) { /* as ranks do that finished it */
        comm_pool_forget_past(pool);
        pool->consolidation.unfinished = !list_empty(&pool->segments.all);
    }
    pool->reshaping = false;
    return status;
}
