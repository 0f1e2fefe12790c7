#include "live/watch.h"

#include <stdlib.h>

#include "base/text.h"

/* A lock that is missed once is only contended. */
#define BUSY_AFTER (400 * LIVE_MILLISECOND)

static void name_card(struct live_device *figures, bool simulated)
{
    struct text rest = weir_text(simulated ? NULL : getenv("CUDA_VISIBLE_DEVICES")), entry = {0};
    for (uint64_t i = 0; i <= figures->ordinal; i++)
        weir_text_cut(&rest, ',', &entry);
    entry = weir_text_trim(entry);
    if (entry.length)
        snprintf(figures->card, sizeof figures->card, "%.*s", (int)entry.length, entry.start);
    else
        snprintf(figures->card, sizeof figures->card, "%d", (int)figures->ordinal);
}

void weir_watch_init(struct live_watch *watch, struct device *device, bool simulated)
{
    *watch = (struct live_watch){.device = device, .simulated = simulated};
    watch->figures.ordinal = (uint64_t)device->ordinal;
    watch->figures.card_bytes = device->card_bytes;
    watch->figures.sampled_at = weir_live_now();
    name_card(&watch->figures, simulated);
}

static void take_answer(struct live_watch *watch)
{
    const struct live_probe *probe = &watch->probe;
    watch->figures.probing_since = 0;
    watch->floor = max_u64(watch->floor, probe->floor);
    watch->running = probe->running;
    watch->running_at = probe->running_at;
    if (probe->outside_at) {
        watch->figures.outside_bytes = probe->outside_bytes;
        watch->figures.outside_at = probe->outside_at;
    }
}

/* The pools ask the driver for its free bytes as they grow, which gives a figure with no probe. */
static void follow_ceiling(struct live_watch *watch, uint64_t now)
{
    if (watch->ceiling == watch->device->ceiling)
        return;
    watch->ceiling = watch->device->ceiling;
    watch->figures.outside_bytes = excess(watch->figures.card_bytes, watch->ceiling);
    watch->figures.outside_at = now;
}

static void sample(struct live_watch *watch)
{
    if (!weir_live_try_lock(watch->device))
        return;
    watch->figures.sampled_at = weir_live_now();
    weir_live_sample(watch->device, &watch->figures);
    weir_live_open_work(watch->device, &watch->floor, &(struct open_work){0}, 1);
    follow_ceiling(watch, watch->figures.sampled_at);
    device_unlock(watch->device);
}

static void find_oldest_work(struct live_watch *watch)
{
    struct live_work *known = &watch->figures.oldest;
    struct live_work oldest = weir_live_oldest_work(watch->device, watch->floor);
    if (watch->simulated && oldest.sequence) /* its clock is not the machine's */
        oldest.began_at = oldest.sequence == known->sequence ? known->began_at : weir_live_now();
    oldest.confirmed_at = oldest.sequence && oldest.sequence == watch->running ? watch->running_at : 0;
    *known = oldest;
}

bool weir_watch_try_join(struct live_watch *watch)
{
    if (!watch->has_thread)
        return true;
    if (!watch->device) /* the thread is weir_watch_join's */
        return watch->probe.done;
    watch->has_thread = pthread_tryjoin_np(watch->probe.thread, NULL) != 0;
    return !watch->has_thread;
}

void weir_watch_update(struct live_watch *watch)
{
    uint64_t now = weir_live_now();
    if (watch->device) {
        bool answered = watch_has_answer(watch);
        sample(watch);
        if (answered)
            take_answer(watch);
        find_oldest_work(watch);
        if (!watch->figures.probing_since)
            weir_watch_try_join(watch);
    }
    watch->figures.busy = excess(now, watch->figures.sampled_at) > BUSY_AFTER;
}

void weir_watch_ask(struct live_watch *watch, struct ticker *ticker)
{
    if (!watch->device || watch->simulated || watch->figures.lost || watch->has_thread)
        return;
    watch->probe = (struct live_probe){.device = watch->device,
                                       .ticker = ticker,
                                       .reserved = watch->figures.pools[WEIR_POOL_ALL].reserved_bytes,
                                       .floor = watch->floor};
    watch->has_thread = weir_live_probe_start(&watch->probe) == WEIR_OK;
    watch->figures.probing_since = watch->has_thread ? weir_live_now() : 0;
}

void weir_watch_leave(struct live_watch *watch)
{
    watch->probe.cancelled = true;
    weir_watch_update(watch);
    watch->device = NULL;
    watch->figures.probing_since = 0;
}

void weir_watch_join(struct live_watch *watch)
{
    if (watch->has_thread)
        pthread_join(watch->probe.thread, NULL);
}

void weir_watch_pinned(struct host_pool *pool, struct live_pinned *figures)
{
    uint64_t now = weir_live_now();
    if (pool && !figures->sampled_at)
        figures->sampled_at = now;
    if (pool)
        weir_live_sample_pinned(pool, figures);
    figures->busy = figures->sampled_at && excess(now, figures->sampled_at) > BUSY_AFTER;
}
