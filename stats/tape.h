/* One device's events, encoded and waiting for the recorder, which swaps the full buffer for an empty one.
 *
 * Events are added with the device's lock held. The buffer has a spin lock of its own, which is held only to
 * encode or to swap, so the recorder and the completion hooks reach it however long the device's is held.
 * Whoever finds both buffers full waits for the recorder, and stops the tape if the disk seems dead. */
#ifndef WEIR_STATS_TAPE_H
#define WEIR_STATS_TAPE_H

#include <stdatomic.h>

#include "base/ticker.h"
#include "stats/event.h"
#include "stats/labels.h"

/* The driver's clock, which any thread may read. */
struct timebase {
    uint64_t (*now)(void *context);
    void *context;
    uint64_t origin;
};

static inline uint64_t timebase_now(const struct timebase *timebase)
{
    return timebase->now(timebase->context) - timebase->origin;
}

/* Zeroed, it is stopped. */
struct tape {
    atomic_bool running, locked;
    atomic_bool behind;  /* an end of work could not be added at once */
    atomic_bool overrun; /* it stopped for lack of room */

    /* Under the spin lock */
    bool earlier;   /* the state at its start is being told */
    uint32_t epoch; /* counts its starts */
    uint8_t *bytes, *spare;
    size_t used;
    uint64_t time; /* of the buffer's latest record */
    struct timebase timebase;

    /* Under the device's lock */
    uint32_t names, streams, pools, communicators; /* how many have been numbered */
    uint32_t *name_of;                             /* by label */
    size_t label_count;

    uint32_t device;
    struct ticker *writer;
};

static inline bool tape_running(const struct tape *tape)
{
    return __builtin_expect(atomic_load_explicit(&tape->running, memory_order_acquire), 0);
}

/* Adds an event with these fields. They are evaluated only while the tape runs. */
#define TELL(tape, ...)                                                                                      \
    do {                                                                                                     \
        if (tape_running(tape))                                                                              \
            weir_tape_add(tape, &(struct event){.kind = __VA_ARGS__});                                       \
    } while (0)

/* Gives a tape its buffers, and takes them away. */
weir_status weir_tape_open(struct tape *tape, uint32_t device, struct ticker *writer);
void weir_tape_close(struct tape *tape);

/* With the device's lock held: starts a stopped tape afresh, with the device's first event. With earlier set,
 * events are flagged so until weir_tape_reach_present. */
void weir_tape_start(struct tape *tape, struct timebase timebase, struct event *first, bool earlier);
void weir_tape_reach_present(struct tape *tape);

void weir_tape_add(struct tape *tape, struct event *event);

/* With the device's lock held: a label's number on this tape, which is defined first if need be. */
uint32_t weir_tape_define_name(struct tape *tape, weir_label label);

static inline uint32_t tape_name(struct tape *tape, weir_label label)
{
    if (!label)
        return 0;
    return label < tape->label_count && tape->name_of[label] ? tape->name_of[label]
                                                             : weir_tape_define_name(tape, label);
}

/* The steps of adding one event. Entering fails if the tape is stopped. Without the device's lock it is only
 * tried, which never waits, and also fails if the tape is busy or full. */
bool weir_tape_enter(struct tape *tape);
bool weir_tape_try(struct tape *tape);
void weir_tape_put(struct tape *tape, struct event *event);
void weir_tape_leave(struct tape *tape);

/* A turn of a recording, which lasts until the next is taken. It is empty if there are no events. */
struct turn {
    const uint8_t *start, *end;
};

/* For the recorder. Takes what has been added and, with last set, stops the tape. */
struct turn weir_tape_take(struct tape *tape, bool last);

/* Whether the spin lock seems held for good, as when a signal's handler calls exit. */
bool weir_tape_jammed(struct tape *tape);

#endif
