/* Happens-before, by sparse vector clocks.
 *
 * A lane is a totally ordered sequence of operations, numbered by ticks from 1. A stream takes a lane for its
 * first operation. A destroyed stream's lane goes on to any new stream that is ordered after all of it, so
 * the number of lanes follows the program's concurrency and not its length.
 *
 * A clock holds, for some lanes, the last tick that comes before a point in the program. What the host has
 * seen end comes before everything enqueued later, so it is kept once, in the lane, and left out of new
 * clocks. Clocks never change and are shared by count; NULL is the empty one. A join is linear in the sizes
 * of its clocks. The machine's lock is held. */
#ifndef WEIR_SIM_ORDER_H
#define WEIR_SIM_ORDER_H

#include "sim/machine.h"

struct sim_lane {
    struct list link, state_link; /* in the machine's lanes; in its device's busy or spare ones, or neither */
    size_t index;
    struct sim_device *device;
    struct sim_stream *stream;          /* NULL once that is destroyed */
    uint64_t known, executed, enqueued; /* ticks, in rising order */
    struct sim_op *head, *tail;         /* the operations after executed */
    struct list lessons;                /* by tick */
};

/* An operation. op may be followed only until it has executed. With no lane, it stands for no work. */
struct sim_mark {
    struct sim_lane *lane;
    uint64_t tick;
    struct sim_op *op;
};

struct sim_clock {
    size_t references, count;
    bool known;
    struct sim_mark marks[]; /* by lane index */
};

/* A place in the program: the last operation of a stream, and what else comes before. */
struct sim_point {
    struct sim_mark last;
    struct sim_clock *clock;
};

/* Once the host knows tick to have ended, it knows the same of clock. This carries the edges of a collective,
 * which are not all there when a rank enqueues it, and those of a wait for another device. */
struct sim_lesson {
    struct list link;
    uint64_t tick;
    struct sim_clock *clock;
    bool of_a_wait; /* then clock is whole from the start, and holds for a stream that follows tick too */
};

/* An operation that touches something, and a set of them of which none comes before another. */
struct sim_use {
    struct sim_lane *lane;
    uint64_t tick, stream_id;
};

struct sim_uses {
    size_t count;
    struct sim_use *items;
};

static inline struct sim_mark lane_tail(struct sim_lane *lane)
{
    return lane ? (struct sim_mark){lane, lane->enqueued, lane->tail} : (struct sim_mark){0};
}

static inline bool mark_executed(struct sim_mark mark)
{
    return !mark.lane || mark.lane->executed >= mark.tick;
}

static inline size_t clock_size(const struct sim_clock *clock)
{
    return clock && !clock->known ? clock->count : 0;
}

static inline struct sim_clock *clock_share(struct sim_clock *clock)
{
    if (clock)
        clock->references++;
    return clock;
}

void weir_sim_clock_drop(struct sim_clock **clock);

/* Replaces *clock by one that also covers point. */
void weir_sim_clock_join(weir_sim *sim, struct sim_clock **clock, struct sim_point point);

/* A new clock that covers all of points. */
struct sim_clock *weir_sim_clock_of(weir_sim *sim, const struct sim_point *points, size_t count);

/* All work of the device so far. The caller shares the result if it keeps it. */
struct sim_clock *weir_sim_device_tails(weir_sim *sim, struct sim_device *device);

/* A lane for stream, whose next operation comes after clock. */
struct sim_lane *weir_sim_lane_take(weir_sim *sim, struct sim_device *device, struct sim_stream *stream,
                                    const struct sim_clock *clock);
void weir_sim_lane_leave(struct sim_lane *lane);
void weir_sim_lane_tick(struct sim_lane *lane);

/* The host has seen point end. */
void weir_sim_learn(struct sim_point point);

bool weir_sim_comes_before(struct sim_use use, struct sim_point point);

/* Adds the last operation of point, and forgets the uses that come before it. */
void weir_sim_uses_add(weir_sim *sim, struct sim_uses *uses, struct sim_point point, uint64_t stream_id);

/* A use that does not come before point, or NULL. Before the empty point comes only what the host knows. */
const struct sim_use *weir_sim_uses_unordered(const struct sim_uses *uses, struct sim_point point);

void weir_sim_order_destroy(weir_sim *sim);

#endif
