#include <stdlib.h>

#include <weir/stats.h>

#include "api/allocator.h"
#include "api/host.h"
#include "pools/comm/comm.h"
#include "pools/comm/pool.h"
#include "pools/inspect.h"

/* The layers below the pools count these in the compute pool's figures. */
static const weir_counter device_wide[] = {WEIR_COUNTER_EVENTS_CREATED, WEIR_COUNTER_EVENT_RECORDS,
                                           WEIR_COUNTER_WORK_ITEMS};

static void add_up(const struct device *device, weir_stats *total)
{
    *total = *device_totals(device);
    for (int id = 0; id < WEIR_COUNTER_COUNT; id++) {
        total->counters[id] = 0;
        for (int pool = 0; pool < WEIR_POOL_ALL; pool++)
            total->counters[id] += device->stats[pool].counters[id];
    }
}

/* device and from are NULL for a device that has not started. */
static weir_status copy_stats(struct device *device, const weir_stats *from, weir_stats **copy)
{
    *copy = calloc(1, sizeof **copy);
    if (!*copy)
        return WEIR_FAIL_HOST_MEMORY();
    if (!device)
        return WEIR_OK;
    device_lock(device);
    if (from == &device->stats[WEIR_POOL_ALL])
        add_up(device, *copy);
    else
        **copy = *from;
    for (size_t i = 0; i < sizeof device_wide / sizeof *device_wide; i++)
        (*copy)->counters[device_wide[i]] = device->stats[WEIR_POOL_COMPUTE].counters[device_wide[i]];
    return device_leave(device, WEIR_OK);
}

weir_status weir_stats_read(weir_allocator *allocator, int device, weir_pool pool, weir_stats **stats)
{
    struct device *started;
    REQUIRE_ARGUMENT(stats);
    *stats = NULL;
    REQUIRE_ARGUMENT(allocator);
    if ((unsigned)pool >= POOL_COUNT)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%d is not a pool", (int)pool);
    WEIR_TRY(weir_allocator_peek(allocator, device, &started));
    return copy_stats(started, started ? &started->stats[pool] : NULL, stats);
}

weir_status weir_comm_stats_read(weir_comm_pool *pool, weir_stats **stats)
{
    REQUIRE_ARGUMENT(stats);
    *stats = NULL;
    REQUIRE_ARGUMENT(pool);
    WEIR_TRY(weir_allocator_refuse_fork(pool->allocator));
    return copy_stats(pool->device, &pool->stats, stats);
}

static weir_status reset(weir_allocator *allocator, int ordinal, void (*reset_pool)(weir_stats *))
{
    struct device *device;
    WEIR_TRY(weir_allocator_peek(allocator, ordinal, &device));
    if (!device)
        return WEIR_OK;
    device_lock(device);
    for (int pool = 0; pool < POOL_COUNT; pool++)
        reset_pool(&device->stats[pool]);
    weir_comm_reset_stats(device, reset_pool);
    return device_leave(device, WEIR_OK);
}

weir_status weir_reset_peaks(weir_allocator *allocator, int device)
{
    REQUIRE_ARGUMENT(allocator);
    return reset(allocator, device, weir_stats_reset_peaks);
}

weir_status weir_reset_totals(weir_allocator *allocator, int device)
{
    REQUIRE_ARGUMENT(allocator);
    return reset(allocator, device, weir_stats_reset_totals);
}

weir_status weir_check(weir_allocator *allocator, int device)
{
    struct device *started;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(weir_allocator_peek(allocator, device, &started));
    WEIR_TRY(weir_host_check(allocator));
    if (!started)
        return WEIR_OK;
    device_lock(started);
    return device_leave(started, weir_device_check(started));
}
