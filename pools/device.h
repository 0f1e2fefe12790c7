/* Everything that Weir keeps for one device.
 *
 * One lock guards it all, the layers below included. It is let go around every wait, pressure callback and
 * deregistration, so a free or a hook never queues behind one. Every function in pools/ is called with it
 * held, unless it says otherwise. */
#ifndef WEIR_POOLS_DEVICE_H
#define WEIR_POOLS_DEVICE_H

#include <pthread.h>

#include <weir/inspect.h>
#include <weir/memory.h>

#include "alloc/plan.h"
#include "base/at_exit.h"
#include "base/index.h"
#include "base/lock.h"
#include "base/options.h"
#include "pools/comm/pool.h"
#include "pools/compute/policy.h"
#include "streams/work.h"

enum {
    POOL_COUNT = WEIR_POOL_ALL + 1,
    EMITTED_OPTIONS_SIZE = 256
};

/* The list only grows, at its head, so it is read without a lock. */
struct pressure_callback {
    struct pressure_callback *next;
    weir_pressure_callback call;
    void *context;
};

struct observer {
    weir_observer call;
    void *context;
};

/* What a recording was last told. */
struct told {
    char options[EMITTED_OPTIONS_SIZE];
    uint64_t limit, ceiling;
    bool out_of_memory; /* by the call that holds the lock */
};

struct device {
    struct lock lock;
    weir_driver *driver;
    int ordinal;
    bool has_context_fence; /* whatever the option says */
    struct weir_options options;
    uint64_t own_limit; /* in place of the option, unless it is 0 */
    struct observer observer;
    struct told emitted;
    struct pressure_callback *_Atomic *callbacks;
    weir_stats stats[POOL_COUNT];

    struct streams streams;
    struct uses uses;
    struct works works;
    size_t stream_limit; /* unused stream records are forgotten when there are this many */

    struct index blocks;    /* the live ones, by address */
    struct slab block_slab; /* for the pools other than the compute pool */
    uint64_t frees;         /* lets a waiter notice one */

    uint64_t ceiling;      /* what the pools could have reserved in all, when the driver was last asked */
    unsigned ceiling_uses; /* before it is asked again */

    struct heap heap;
    struct plan plan;
    struct slack slack;
    struct registry registry;
    struct list comm_pools; /* the default one first */
    struct list private_pools;
    struct slab part_slab;
    struct table imports, relays;
    weir_stream any_stream; /* see any_stream.h; NULL until it is needed */
    weir_stream poisoner; /* see poison.h; likewise */
    struct exit_task leak_list;

    char lost[WEIR_ERROR_TEXT_SIZE]; /* the sticky error, once there has been one */
};

static inline void device_lock(struct device *device)
{
    lock_take(&device->lock);
}

static inline void device_unlock(struct device *device)
{
    lock_leave(&device->lock);
}

static inline struct trace_buffer *device_trace(struct device *device)
{
    return &device->streams.clock.trace;
}

/* While the compute pool is the only one with memory, its gauges are the totals, which spares it keeping two
 * sets. */
static inline const weir_stats *device_totals(const struct device *device)
{
    const weir_stats *compute = &device->stats[WEIR_POOL_COMPUTE];
    return compute->total ? compute->total : compute;
}

/* Comes before another pool's first segment. */
void weir_device_start_total(struct device *device);

static inline uint64_t device_total(const struct device *device, weir_gauge gauge)
{
    return stats_current(device_totals(device), gauge);
}

static inline uint64_t device_limit(const struct device *device)
{
    return device->own_limit ? device->own_limit : device->options.limit;
}

/* Both are called without the lock. Closing goes on past a failure, and returns it. */
weir_status weir_device_open(weir_driver *driver, int ordinal, const struct weir_options *options,
                             struct pressure_callback *_Atomic *callbacks, struct device **opened);
weir_status weir_device_close(struct device *device);

/* Finds a stream's record, and gives it a free list. This may forget unused records, so whoever keeps one
 * across another such call, or across a wait, holds a reference. */
weir_status weir_device_stream(struct device *device, weir_stream handle, struct stream **stream);

/* The same, for a stream that the call works on: WEIR_ERROR_CAPTURING if it is capturing. */
weir_status weir_device_working_stream(struct device *device, weir_stream handle, struct stream **stream);

/* Its second half, for a stream that has just been found. */
weir_status weir_device_refuse_capture(struct device *device, struct stream *stream);

/* Passes status through, and remembers a sticky error. */
weir_status weir_device_note(struct device *device, weir_status status);

/* Repeats the sticky error, if there has been one. */
static inline weir_status device_usable(const struct device *device)
{
    return device->lost[0] ? WEIR_FAIL(WEIR_ERROR_DEVICE_LOST, "%s", device->lost) : WEIR_OK;
}

weir_status weir_device_check(struct device *device);

/* Makes the stream in that member of the device, unless it is there. It lasts until the device closes. */
weir_status weir_device_own_stream(struct device *device, weir_stream *own);

/* Accepts a capturing stream. */
weir_status weir_device_retain(struct device *device, weir_stream handle);

#endif
