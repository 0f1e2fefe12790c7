#include "live/probe.h"

enum {
    MEASURE_TRIES = 3,
    BATCH = 64,
    MOST_BATCHES = 32
};

static void note_reserved(struct live_probe *probe)
{
    if (!weir_live_try_lock(probe->device))
        return;
    probe->reserved = device_total(probe->device, WEIR_GAUGE_RESERVED_BYTES);
    device_unlock(probe->device);
}

/* An answer counts only if the pools kept their size meanwhile. */
static void measure_outside(struct live_probe *probe)
{
    const struct device *device = probe->device;
    note_reserved(probe);
    for (int i = 0; i < MEASURE_TRIES && !probe->outside_at; i++) {
        uint64_t before = probe->reserved;
        size_t free_bytes;
        if (probe->cancelled ||
            device->driver->free_bytes(device->driver, device->ordinal, &free_bytes) != WEIR_OK)
            return;
        note_reserved(probe);
        probe->outside_bytes = excess(device->card_bytes, free_bytes + before);
        probe->outside_at = probe->reserved == before ? weir_live_now() : 0;
    }
}

/* The event may have been recorded again, but only after the item was seen to end. */
static bool has_ended(struct live_probe *probe, struct open_work item)
{
    const struct device *device = probe->device;
    bool done;
    if (!item.event || probe->cancelled ||
        device->driver->event_done(device->driver, device->ordinal, item.event, &done) != WEIR_OK)
        return false;
    if (done) {
        probe->floor = item.sequence + 1;
    } else {
        probe->running = item.sequence;
        probe->running_at = weir_live_now();
    }
    return done;
}

/* Gives whether there may be more to ask about. */
static bool ask_about_work(struct live_probe *probe)
{
    struct open_work items[BATCH];
    if (!weir_live_try_lock(probe->device))
        return false;
    size_t count = weir_live_open_work(probe->device, &probe->floor, items, BATCH);
    device_unlock(probe->device);
    for (size_t i = 0; i < count; i++)
        if (!has_ended(probe, items[i]))
            return false;
    return count == BATCH;
}

static void *run_probe(void *context)
{
    struct live_probe *probe = context;
    weir_thread_name("weir-probe");
    measure_outside(probe);
    for (int i = 0; i < MOST_BATCHES && ask_about_work(probe); i++)
        ;
    probe->done = true;
    weir_ticker_wake(probe->ticker);
    return NULL;
}

weir_status weir_live_probe_start(struct live_probe *probe)
{
    return weir_thread_start(&probe->thread, run_probe, probe);
}
