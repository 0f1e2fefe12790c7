/* Pairs of timing events, cached like the clock's own. The device's lock guards them. */
#ifndef WEIR_STREAMS_TIMERS_H
#define WEIR_STREAMS_TIMERS_H

#include "streams/streams.h"

struct timer {
    struct list link;
    weir_event start, end;
};

struct timers {
    struct clock *clock;
    struct list spare, running;
};

void weir_timers_init(struct timers *timers, struct clock *clock);
void weir_timers_destroy(struct timers *timers);

weir_status weir_timer_start(struct timers *timers, const struct stream *stream, struct timer **timer);
weir_status weir_timer_stop(struct timers *timers, struct timer *timer, const struct stream *stream);

/* Gives the timer back, and returns its nanoseconds; 0 if they cannot be had. */
uint64_t weir_timer_finish(struct timers *timers, struct timer *timer);

#endif
