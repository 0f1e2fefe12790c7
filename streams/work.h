/* Work in flight, as a collective layer reports it.
 *
 * A handle names a slot and a generation, so one that outlives its item is recognised and harmless. Slots
 * never move, and completion is one compare-and-swap on the slot, so it needs no lock; its effects follow at
 * the next weir_works_retire. The device's lock guards everything else. */
#ifndef WEIR_STREAMS_WORK_H
#define WEIR_STREAMS_WORK_H

#include <stdatomic.h>

#include <weir/work.h>

#include "streams/uses.h"

/* From the top, a handle holds the device, the slot and the generation. */
enum {
    WORK_DEVICE_BITS = 12,
    WORK_SLOT_BITS = 20,
    WORK_GENERATION_BITS = 32
};

/* Slots come in rows, and row n holds WORK_FIRST_ROW << n of them. */
enum {
    WORK_FIRST_ROW = 64,
    WORK_ROWS = 14,
    WORK_WAITERS = 4
};

struct work {
    _Atomic uint64_t state; /* twice the generation, plus 1 once completed */
    uint32_t slot;
    struct list link; /* in spare, unfinished, or its stream's works */
    struct list uses;
    struct stream *stream; /* NULL in a spare slot */
    struct fence fence;    /* tick 0 until enqueued */
    bool needs_wait;       /* a send or receive that nobody has waited for */
    unsigned waiter_count;
    uint64_t waiters[WORK_WAITERS]; /* stream ids; any further ones just go undischarged */
};

struct works {
    struct uses *uses;
    struct work *_Atomic rows[WORK_ROWS];
    unsigned row_count;
    struct list spare;
    struct list unfinished; /* not yet enqueued, or ended while ordered buffers still need a wait */
    atomic_bool failed;
};

static inline int work_device(weir_work handle)
{
    return (int)(handle.id >> (WORK_SLOT_BITS + WORK_GENERATION_BITS));
}

void weir_works_init(struct works *works, struct uses *uses);
void weir_works_destroy(struct works *works);

/* Makes sure that one item with this many buffers can be opened. */
weir_status weir_works_prepare(struct works *works, size_t buffers);
struct work *weir_work_open(struct works *works, struct stream *stream, weir_work_kind kind);
void weir_work_add_buffer(struct works *works, struct work *work, struct buffer *buffer);
weir_work weir_work_handle(const struct works *works, const struct work *work);

/* Needs no lock. False for a handle that was never given out. Gives NULL for an item that has been forgotten.
 */
bool weir_work_find(struct works *works, weir_work handle, struct work **work);

weir_status weir_work_fence(struct works *works, struct work *work);
weir_status weir_work_discharge(struct works *works, struct work *work, struct stream *waiter);

/* Needs no lock. */
void weir_work_complete(struct work *work, weir_work handle);

/* Forgets the items that have completed or whose fences have been seen to pass. */
void weir_works_retire(struct works *works);

/* Stops expecting a wait for any send or receive. */
void weir_works_excuse(struct works *works);

/* Whether whatever stream does from now on comes after the work. */
bool weir_work_precedes(const struct work *work, const struct stream *stream);

/* Whether the work keeps an ordered buffer from being placed. The answer never depends on timing. */
bool weir_work_blocks(const struct work *work, const struct buffer *buffer);

#endif
