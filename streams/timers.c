#include "streams/timers.h"

#include <stdlib.h>

#include "base/error.h"

static struct timer *timer_of(struct list *link)
{
    return CONTAINER_OF(link, struct timer, link);
}

void weir_timers_init(struct timers *timers, struct clock *clock)
{
    timers->clock = clock;
    list_init(&timers->spare);
    list_init(&timers->running);
}

static void destroy_all(const struct clock *clock, struct list *list)
{
    LIST_EACH_SAFE (link, list) {
        struct timer *timer = timer_of(link);
        if (timer->start)
            (void)clock->driver->event_destroy(clock->driver, clock->device, timer->start);
        if (timer->end)
            (void)clock->driver->event_destroy(clock->driver, clock->device, timer->end);
        free(timer);
    }
}

void weir_timers_destroy(struct timers *timers)
{
    destroy_all(timers->clock, &timers->spare);
    destroy_all(timers->clock, &timers->running);
}

static weir_status ensure_event(struct clock *clock, weir_event *event)
{
    weir_event created;
    if (*event)
        return WEIR_OK;
    WEIR_TRY(clock->driver->timer_create(clock->driver, clock->device, &created));
    clock->stats->counters[WEIR_COUNTER_EVENTS_CREATED]++;
    *event = created;
    return WEIR_OK;
}

static weir_status record(struct clock *clock, weir_event event, const struct stream *stream)
{
    WEIR_TRY(clock->driver->event_record(clock->driver, clock->device, event, stream->handle));
    clock->stats->counters[WEIR_COUNTER_EVENT_RECORDS]++;
    return WEIR_OK;
}

weir_status weir_timer_start(struct timers *timers, const struct stream *stream, struct timer **timer)
{
    if (list_empty(&timers->spare)) {
        struct timer *added = calloc(1, sizeof *added);
        if (!added)
            return WEIR_FAIL_HOST_MEMORY();
        list_append(&timers->spare, &added->link);
    }
    struct timer *next = timer_of(timers->spare.next);
    WEIR_TRY(ensure_event(timers->clock, &next->start));
    WEIR_TRY(ensure_event(timers->clock, &next->end));
    WEIR_TRY(record(timers->clock, next->start, stream));
    list_splice(&timers->running, &next->link, &next->link);
    *timer = next;
    return WEIR_OK;
}

weir_status weir_timer_stop(struct timers *timers, struct timer *timer, const struct stream *stream)
{
    return record(timers->clock, timer->end, stream);
}

uint64_t weir_timer_finish(struct timers *timers, struct timer *timer)
{
    weir_driver *driver = timers->clock->driver;
    uint64_t nanoseconds;
    list_splice(&timers->spare, &timer->link, &timer->link);
    weir_status status =
        driver->timer_elapsed(driver, timers->clock->device, timer->start, timer->end, &nanoseconds);
    return status == WEIR_OK ? nanoseconds : 0;
}
