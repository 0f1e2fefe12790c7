/* Logical time, and the events that tell when it has passed on the device.
 *
 * A device has one clock. A fence is a reading of it, called a tick, and stands for the work enqueued until
 * then on some timeline: one stream, or all of them. A mark is an event recorded on a timeline; it covers
 * every earlier tick there, and advances the clock. So a fence costs nothing until somebody needs to see it
 * pass, one event serves many fences, and ticks of different streams compare by age.
 *
 * Events are cached, and destroyed only with the clock. The device's lock guards everything here. */
#ifndef WEIR_STREAMS_TIMELINE_H
#define WEIR_STREAMS_TIMELINE_H

#include "base/list.h"
#include "base/witness.h"
#include "device/driver.h"
#include "stats/emit.h"
#include "stats/stats.h"

struct mark {
    struct list link;
    weir_event event;
    uint64_t tick;
    bool exact; /* a stream may wait for it, so it must never come to cover later work */
};

struct timeline {
    struct list link;  /* in the clock's */
    struct list marks; /* not yet seen to pass, oldest first */
    size_t mark_count;
    uint64_t wanted, recorded, passed; /* the latest tick that was given out, marked, and seen to pass */
    uint64_t unmarked_bytes;           /* freed since the latest mark */
    uint64_t advanced_at;              /* the clock's wall_time when passed last rose */
    bool stalled;                      /* a bounded wait timed out, and passed has not risen since */
    uint32_t number;                   /* of its stream in a recording; 0 for all streams */
    struct list uses;                  /* freed buffers that wait for a tick here; see streams/uses.h */
};

struct clock {
    weir_driver *driver;
    int device;
    weir_stats *stats;
    uint64_t tick;
    uint64_t wall_time; /* kept current by whoever waits */
    uint64_t advances;  /* rises whenever any timeline does */
    struct list timelines, spare_marks;
    size_t spare_count;
    struct trace_buffer trace;
};

void weir_clock_init(struct clock *clock, weir_driver *driver, int device, weir_stats *stats);
void weir_clock_destroy(struct clock *clock);

void weir_timeline_init(struct clock *clock, struct timeline *line);

/* Gives the timeline's events back to the cache, passed or not. */
void weir_timeline_destroy(struct clock *clock, struct timeline *line);

/* Takes a fence without marking it. */
static inline uint64_t timeline_fence(const struct clock *clock, struct timeline *line)
{
    return line->wanted = clock->tick;
}

static inline bool timeline_needs_mark(const struct timeline *line)
{
    return line->wanted > line->recorded;
}

/* Notes that the present moment is covered by other means than a mark here, and returns its tick. */
uint64_t weir_timeline_cover(struct clock *clock, struct timeline *line);

/* Both mark the present moment, which line->recorded then names. */
weir_status weir_timeline_mark(struct clock *clock, struct timeline *line, weir_stream stream, bool exact);
weir_status weir_timeline_mark_context(struct clock *clock, struct timeline *line, bool exact);

void weir_timeline_advance(struct clock *clock, struct timeline *line, uint64_t tick);

/* Advances past every mark that the device has reached. */
weir_status weir_timeline_poll(struct clock *clock, struct timeline *line);

/* The earliest mark that covers tick, which has been marked and has not passed. */
const struct mark *weir_timeline_mark_of(const struct timeline *line, uint64_t tick);

#endif
