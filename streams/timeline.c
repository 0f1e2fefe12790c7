#include "streams/timeline.h"

#include <stdlib.h>

#include "base/error.h"

/* With this many pending, the newest mark slides forward instead of another being added. */
enum {
    MARK_LIMIT = 256
};

enum {
    FEWEST_SPARES = 128
};

static struct mark *mark_of(struct list *link)
{
    return CONTAINER_OF(link, struct mark, link);
}

void weir_clock_init(struct clock *clock, weir_driver *driver, int device, weir_stats *stats)
{
    *clock = (struct clock){.driver = driver, .device = device, .stats = stats, .tick = 1};
    list_init(&clock->timelines);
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

void weir_timeline_init(struct clock *clock, struct timeline *line)
{
    *line = (struct timeline){0};
    list_init(&line->marks);
    list_init(&line->uses);
    list_append(&clock->timelines, &line->link);
}

/* Makes spares of the timeline's oldest marks, up to last. */
static void recycle(struct clock *clock, struct timeline *line, struct list *last, size_t count)
{
    list_splice(&clock->spare_marks, line->marks.next, last);
    line->mark_count -= count;
    clock->spare_count += count;
}

void weir_timeline_destroy(struct clock *clock, struct timeline *line)
{
    if (line->mark_count)
        recycle(clock, line, line->marks.prev, line->mark_count);
    list_remove(&line->link);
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
    clock->spare_count++;
    clock->stats->counters[WEIR_COUNTER_EVENTS_CREATED]++;
    return WEIR_OK;
}

/* Takes back every event that has passed, and makes more only if those are few beside the ones that line has
 * pending. It then makes plenty, so that polls stay rare and a steady job soon stops making any. */
static weir_status add_spare_marks(struct clock *clock, const struct timeline *line)
{
    LIST_EACH (link, &clock->timelines)
        WEIR_TRY(weir_timeline_poll(clock, CONTAINER_OF(link, struct timeline, link)));
    size_t plenty = min_u64(max_u64(line->mark_count, FEWEST_SPARES), MARK_LIMIT);
    if (clock->spare_count < plenty / 4)
        while (clock->spare_count < plenty)
            WEIR_TRY(add_spare_mark(clock));
    return WEIR_OK;
}

/* Picks the mark whose event to record: a spare one, or the newest of a timeline that has too many. */
static weir_status next_mark(struct clock *clock, struct timeline *line, struct mark **mark)
{
    if (line->mark_count >= MARK_LIMIT && !mark_of(line->marks.prev)->exact)
        WEIR_TRY(weir_timeline_poll(clock, line));
    if (line->mark_count >= MARK_LIMIT && !mark_of(line->marks.prev)->exact) {
        *mark = mark_of(line->marks.prev);
        return WEIR_OK;
    }
    if (!clock->spare_count)
        WEIR_TRY(add_spare_marks(clock, line));
    *mark = mark_of(clock->spare_marks.next);
    return WEIR_OK;
}

uint64_t weir_timeline_cover(struct clock *clock, struct timeline *line)
{
    line->unmarked_bytes = 0;
    emit_mark(&clock->trace, line->number, clock->tick);
    return line->recorded = line->wanted = clock->tick++;
}

static void commit_mark(struct clock *clock, struct timeline *line, struct mark *mark, bool exact)
{
    if (line->marks.prev != &mark->link) {
        list_splice(&line->marks, &mark->link, &mark->link);
        line->mark_count++;
        clock->spare_count--;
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

weir_status weir_timeline_mark_context(struct clock *clock, struct timeline *line, bool exact)
{
    struct mark *mark;
    WEIR_TRY(next_mark(clock, line, &mark));
    WEIR_TRY(clock->driver->event_record_all(clock->driver, clock->device, mark->event));
    commit_mark(clock, line, mark, exact);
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
    emit_passed(&clock->trace, line->number, tick);
}

/* Marks pass in order, so after the oldest they are bisected: a query costs as much as a hundred steps along
 * the list. */
weir_status weir_timeline_poll(struct clock *clock, struct timeline *line)
{
    for (size_t unknown = line->mark_count, step = 1; unknown; step = (unknown + 1) / 2) {
        struct list *link = &line->marks;
        bool done;
        for (size_t i = 0; i < step; i++)
            link = link->next;
        WEIR_TRY(clock->driver->event_done(clock->driver, clock->device, mark_of(link)->event, &done));
        if (done) {
            weir_timeline_advance(clock, line, mark_of(link)->tick);
            recycle(clock, line, link, step);
        }
        unknown = done ? unknown - step : step - 1;
    }
    return WEIR_OK;
}

const struct mark *weir_timeline_mark_of(const struct timeline *line, uint64_t tick)
{
    struct list *link = line->marks.next;
    while (mark_of(link)->tick < tick)
        link = link->next;
    return mark_of(link);
}
