/* Work items in a recording. An end is learnt by the completion hooks, which may not wait, or by whoever
 * holds the device's lock, and the first of them emits it: each item remembers how far the trace buffer has
 * followed it. What a hook cannot emit at once is left to the recorder's thread. */
#ifndef WEIR_STREAMS_WORK_EVENTS_H
#define WEIR_STREAMS_WORK_EVENTS_H

#include "streams/work.h"

static inline struct trace_buffer *works_trace(const struct works *works)
{
    return &works->uses->streams->clock.trace;
}

/* These need the device's lock and a running trace buffer. age is how long ago the item began. */
void weir_emit_work(struct works *works, struct work *work, uint32_t communicator, uint64_t age);
void weir_emit_work_untracked(struct works *works, struct work *work);
void weir_emit_work_fenced(struct works *works, struct work *work);
void weir_emit_work_end(struct works *works, struct work *work);

/* These need no lock. The first follows a completion hook; the second takes a struct works. */
void weir_try_emitting_work_end(struct works *works, struct work *slot);
void weir_emit_missed_work_ends(void *context);

#endif
