#include "streams/timeline.h"

#include <stdlib.h>

#include "base/error.h"

/* With this many pending, the newest mark slides forward instead of another being added. */
enum {
    MARK_LIMIT = 256
};

static struct mark *mark_of(struct list *link)
{
    return CONTAINER_OF(link, struct mark, link);
}

void weir_clock_init(struct clock *clock, weir_driver *driver, int device, weir_stats *stats)
{
    *clock = (struct clock){.driver = driver, .device = device, .stats = stats, .tick = 1};
    list_init(&clock->spare_marks);
}

void weir_clock_destroy(struct clock *clock)
{
    LIST_EACH_SAFE (link, &clock->spare_marks) {
        (void)clock->driver->event_destroy(clock->driver, clock->device, mark_of(link)->event);
        free(mark_of(link));
    }
    list_init(&clock->spare_marks);
}

void weir_timeline_init(struct timeline *line)
{
    *line = (struct timeline){0};
    list_init(&line->marks);
    list_init(&line->uses);
}

void weir_timeline_destroy(struct clock *clock, struct timeline *line)
{
    if (!list_empty(&line->marks))
        list_splice(&clock->spare_marks, line->marks.next, line->marks.prev);
}

static weir_status add_spare_mark(struct clock *clock)
{
    struct mark *mark = malloc(sizeof *mark);
    if (!mark)
        return WEIR_FAIL_HOST_MEMORY();
    weir_status status = clock->driver->event_create(clock->driver, clock->device, &mark->event);
    if (status != WEIR_OK) {
        free(mark);
        return status;
    }
    list_append(&clock->spare_marks, &mark->link);
    clock->stats->counters[WEIR_COUNTER_EVENTS_CREATED]++;
    return WEIR_OK;
}

/* Picks the mark whose event to record: a spare one, or the newest of a timeline that has too many. */
static weir_status next_mark(struct clock *clock, struct timeline *line, struct mark **mark)
{
    if (list_empty(&clock->spare_marks) || line->mark_count >= MARK_LIMIT)
        WEIR_TRY(weir_timeline_poll(clock, line));
    if (line->mark_count >= MARK_LIMIT && !mark_of(line->marks.prev)->exact) {
        *mark = mark_of(line->marks.prev);
        return WEIR_OK;
    }
    if (list_empty(&clock->spare_marks))
        WEIR_TRY(add_spare_mark(clock));
    *mark = mark_of(clock->spare_marks.next);
    return WEIR_OK;
}

uint64_t weir_timeline_cover(struct clock *clock, struct timeline *line)
{
    line->unmarked_bytes = 0;
    return line->recorded = line->wanted = clock->tick++;
}

static void commit_mark(struct clock *clock, struct timeline *line, struct mark *mark, bool exact)
{
    if (line->marks.prev != &mark->link) {
        list_splice(&line->marks, &mark->link, &mark->link);
        line->mark_count++;
    }
    mark->tick = weir_timeline_cover(clock, line);
    mark->exact = exact;
    clock->stats->counters[WEIR_COUNTER_EVENT_RECORDS]++;
}

weir_status weir_timeline_mark(struct clock *clock, struct timeline *line, weir_stream stream, bool exact)
{
    struct mark *mark;
    WEIR_TRY(next_mark(clock, line, &mark));
    WEIR_TRY(clock->driver->event_record(clock->driver, clock->device, mark->event, stream));
    commit_mark(clock, line, mark, exact);
    return WEIR_OK;
}

weir_status weir_timeline_mark_context(struct clock *clock, struct timeline *line)
{
    struct mark *mark;
    WEIR_TRY(next_mark(clock, line, &mark));
    WEIR_TRY(clock->driver->event_record_all(clock->driver, clock->device, mark->event));
    commit_mark(clock, line, mark, false);
    return WEIR_OK;
}

void weir_timeline_advance(struct clock *clock, struct timeline *line, uint64_t tick)
{
    if (tick <= line->passed)
        return;
    line->passed = tick;
    line->advanced_at = clock->wall_time;
    line->stalled = false;
    clock->advances++;
}

weir_status weir_timeline_poll(struct clock *clock, struct timeline *line)
{
    LIST_EACH_SAFE (link, &line->marks) {
        bool done;
        WEIR_TRY(clock->driver->event_done(clock->driver, clock->device, mark_of(link)->event, &done));
        if (!done)
            break;
        weir_timeline_advance(clock, line, mark_of(link)->tick);
        list_splice(&clock->spare_marks, link, link);
        line->mark_count--;
    }
    return WEIR_OK;
}

weir_event weir_timeline_event(const struct timeline *line, uint64_t tick)
{
    struct list *link = line->marks.next;
    while (mark_of(link)->tick < tick)
        link = link->next;
    return mark_of(link)->event;
}
