/* When a replayed device's work ends. This is the simulator's pacer.
 *
 * Calls are numbered, and a position stands for the work enqueued before that call. A line is a stream, or
 * all of them. The recording's marks tie its ticks to positions, and its passes say when the work up to a
 * position was seen to have ended. The replay sees that at the same call, so with the same options it makes
 * the same choices.
 *
 * A pass that the recording saw only by waiting is kept back until the replay waits too. If it does not, its
 * host has gained that time on the device, which is its lead, and sees later passes that much later. The lead
 * is lost by waiting, and when the recording finds the device idle, since the job then synchronised.
 *
 * If the replay waits and the recording has no pass to give, the oldest work that it asked about ends. That
 * does not hold for a bounded wait where the recorded one timed out, or for a line that had stalled. Work
 * also ends once it is older than any launch queue is deep, unless the recording has seen it pending since.
 *
 * A pace belongs to one thread. */
#ifndef WEIR_TOOLS_REPLAY_PACE_H
#define WEIR_TOOLS_REPLAY_PACE_H

#include <weir/sim.h>

#include "base/table.h"
#include "tools/replay/queue.h"

struct line {
    struct queue marks;   /* the recording's that have not passed, by tick */
    uint64_t marked;      /* the position of its latest */
    uint64_t seen, ended; /* the positions that have passed for the recording, and for the replay */
    bool stalled;
};

/* The oldest work that the allocator has found pending. */
struct pending {
    struct line *line;
    uint64_t position;
};

struct pace {
    weir_sim *sim;
    struct line everything;
    struct table lines;  /* by the stream's handle */
    uint64_t position;   /* of the next call, or the running one */
    uint64_t polled;     /* the latest position at which the recording is known to have looked */
    size_t marks;        /* on all lines */
    struct queue passes; /* that the replay has yet to see, by time */
    uint64_t host, lead; /* the replay's host, on the recording's clock, and how far that is behind */
    uint64_t
        clock; /* the host's time that the simulator's clock has followed, for the allocator reads that */
    bool
        diverged; /* it has waited where the recording did not, so the times no longer hold, and that stops */
    uint64_t timeout; /* the replay's, for bounded waits */
    struct {
        size_t marks;
        bool passed, waited, timed_out;
        uint64_t wait_start;
        struct pending oldest, oldest_unstalled;
    } call;
};

weir_status weir_pace_start(struct pace *pace, weir_sim *sim);
void weir_pace_destroy(struct pace *pace);

/* Finds or makes the line of a handle that is not NULL. */
weir_status weir_pace_line(struct pace *pace, weir_stream handle, struct line **line);

/* What the recording saw on the way to its next call. */
weir_status weir_pace_marked(struct pace *pace, struct line *line, uint64_t tick);
weir_status weir_pace_passed(struct pace *pace, struct line *line, uint64_t tick, uint64_t time);
void weir_pace_waited(struct pace *pace, uint64_t start, bool timed_out);

static inline void pace_polled(struct pace *pace)
{
    pace->polled = pace->position;
}

/* For work that has no marks: it ends now. */
void weir_pace_end_work(struct line *line, uint64_t position);

/* For a call that is left out: its host has waited as the recording's did. */
void weir_pace_catch_up(struct pace *pace);

/* These bracket a call that the recording finished at time. */
void weir_pace_enter(struct pace *pace, uint64_t time);
void weir_pace_leave(struct pace *pace, uint64_t time);

#endif
