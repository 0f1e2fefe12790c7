#include "stats/tape.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "stats/codec.h"

/* Only as much of a buffer is ever touched as the disk falls behind. */
#define BUFFER_SIZE (8 * MIB)
#define WAKING_SIZE (256 * KIB)

/* Waits are counted in naps, which a suspended process does not take. */
enum {
    SPINS = 200,
    LOCK_NAP_NS = 100000,
    DISK_NAP_NS = 1000000,
    MOST_NAPS = 10000
};

static bool try_lock(struct tape *tape)
{
    return !atomic_exchange_explicit(&tape->locked, true, memory_order_acquire);
}

static bool lock_within(struct tape *tape, uint64_t naps)
{
    for (uint64_t tries = 0; !try_lock(tape); tries++) {
        if (excess(tries, SPINS) == naps)
            return false;
        if (tries >= SPINS)
            weir_nap(LOCK_NAP_NS);
    }
    return true;
}

static void lock(struct tape *tape)
{
    if (!try_lock(tape))
        lock_within(tape, UINT64_MAX);
}

void weir_tape_leave(struct tape *tape)
{
    atomic_store_explicit(&tape->locked, false, memory_order_release);
}

weir_status weir_tape_open(struct tape *tape, uint32_t device, struct ticker *writer)
{
    tape->device = device;
    tape->writer = writer;
    tape->bytes = malloc(BUFFER_SIZE);
    tape->spare = malloc(BUFFER_SIZE);
    if (tape->bytes && tape->spare)
        return WEIR_OK;
    weir_tape_close(tape);
    return WEIR_FAIL_HOST_MEMORY();
}

void weir_tape_close(struct tape *tape)
{
    tape->running = false;
    free(tape->bytes);
    free(tape->spare);
    free(tape->name_of);
    tape->bytes = tape->spare = NULL;
    tape->name_of = NULL;
    tape->label_count = 0;
}

static void encode(struct tape *tape, const struct event *event)
{
    tape->used = (size_t)(weir_event_encode(event, tape->time, tape->bytes + tape->used) - tape->bytes);
    tape->time = event->time;
}

void weir_tape_put(struct tape *tape, struct event *event)
{
    size_t before = tape->used;
    if (!before)
        encode(tape, &(struct event){.kind = EVENT_TURN, .value = tape->device});
    if (tape->earlier)
        event_make_earlier(event);
    else
        event->time = timebase_now(&tape->timebase);
    encode(tape, event);
    if (before / WAKING_SIZE != tape->used / WAKING_SIZE)
        weir_ticker_nudge(tape->writer);
}

void weir_tape_start(struct tape *tape, struct timebase timebase, struct event *first, bool earlier)
{
    tape->names = tape->streams = tape->pools = tape->communicators = 0;
    tape->label_count = 0;
    lock(tape);
    tape->epoch++;
    tape->earlier = earlier;
    tape->used = tape->time = 0;
    tape->timebase = timebase;
    weir_tape_put(tape, first);
    tape->running = true;
    weir_tape_leave(tape);
}

void weir_tape_reach_present(struct tape *tape)
{
    lock(tape);
    tape->earlier = false;
    weir_tape_leave(tape);
}

static bool has_room(const struct tape *tape)
{
    return tape->used + 2 * RECORD_LIMIT <= BUFFER_SIZE;
}

__attribute__((cold)) static void await_room(struct tape *tape)
{
    for (int naps = 0; tape->running && !has_room(tape); naps++) {
        if (naps == MOST_NAPS) {
            tape->running = false;
            tape->overrun = true;
        }
        weir_tape_leave(tape);
        if (naps == MOST_NAPS)
            weir_log(WEIR_LOG_WARNING, "the recording of device %u has ended: the disk takes no more",
                     tape->device);
        if (!naps)
            weir_ticker_wake(tape->writer);
        weir_nap(DISK_NAP_NS);
        lock(tape);
    }
}

bool weir_tape_enter(struct tape *tape)
{
    lock(tape);
    if (!has_room(tape))
        await_room(tape);
    if (atomic_load_explicit(&tape->running, memory_order_relaxed))
        return true;
    weir_tape_leave(tape);
    return false;
}

bool weir_tape_try(struct tape *tape)
{
    if (!try_lock(tape))
        return false;
    if (tape->running && !tape->earlier && has_room(tape))
        return true;
    weir_tape_leave(tape);
    return false;
}

void weir_tape_add(struct tape *tape, struct event *event)
{
    if (!weir_tape_enter(tape))
        return;
    weir_tape_put(tape, event);
    weir_tape_leave(tape);
}

static bool make_room_for_label(struct tape *tape, weir_label label)
{
    if (label < tape->label_count)
        return true;
    size_t count = 2 * (size_t)label;
    uint32_t *name_of = realloc(tape->name_of, count * sizeof *name_of);
    if (!name_of)
        return false;
    memset(name_of + tape->label_count, 0, (count - tape->label_count) * sizeof *name_of);
    tape->name_of = name_of;
    tape->label_count = count;
    return true;
}

uint32_t weir_tape_define_name(struct tape *tape, weir_label label)
{
    if (!make_room_for_label(tape, label))
        return 0;
    struct text text = weir_label_text(label);
    tape->name_of[label] = ++tape->names;
    TELL(tape, EVENT_NAME, .id = tape->names, .text = text.start, .text_length = (uint32_t)text.length);
    return tape->names;
}

bool weir_tape_jammed(struct tape *tape)
{
    if (!lock_within(tape, MOST_NAPS))
        return true;
    weir_tape_leave(tape);
    return false;
}

struct turn weir_tape_take(struct tape *tape, bool last)
{
    lock(tape);
    uint8_t *full = tape->bytes;
    struct turn turn = {full, full + tape->used};
    tape->bytes = tape->spare;
    tape->spare = full;
    tape->used = tape->time = 0;
    if (last)
        tape->running = false;
    weir_tape_leave(tape);
    return turn;
}
