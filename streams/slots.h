/* Where work items live. A handle names a device, a slot and a generation, so one that outlives its item is
 * recognised. Slots never move and are reused oldest first, with some always spare, so they double as the
 * ring of recent items, from which no unfinished one can drop. Finding and visiting need no lock; the rest
 * needs the device's. */
#ifndef WEIR_STREAMS_SLOTS_H
#define WEIR_STREAMS_SLOTS_H

#include "streams/fence.h"
#include "streams/journal.h"

/* From the top of a handle. */
enum {
    WORK_DEVICE_BITS = 12,
    WORK_SLOT_BITS = 20,
    WORK_GENERATION_BITS = 32
};

/* Slots come in rows. Row n holds SLOT_FIRST_ROW << n of them, numbered from that same figure, so the top bit
 * of a slot's number gives its row. */
enum {
    SLOT_FIRST_ROW = 256,
    SLOT_ROWS = 12,
    SLOT_HISTORY = 128,
    WORK_WAITERS = 4
};

_Static_assert(SLOT_FIRST_ROW << SLOT_ROWS == 1 << WORK_SLOT_BITS, "every slot's number has a row");

struct work {
    struct entry entry;
    uint32_t slot;
    bool active; /* Weir has yet to let it go */
    bool on_current_stream, point_to_point;
    struct list link;      /* in the spare slots or the active works */
    struct list in_stream; /* while its fence is pending */
    struct list uses;
    struct stream *stream; /* NULL while it is captured */
    weir_comm comm;        /* NULL once that is aborted or detached */
    struct fence fence;    /* empty until enqueued */
    struct timer *timer;
    uint64_t unwaited; /* the pools that skip this send's or receive's buffers */
    uint64_t excused;  /* the pools that were reset after it failed */
    uint64_t emitted;  /* see work_events.h; the trace buffer's lock guards it */
    unsigned waiter_count;
    uint64_t waiters[WORK_WAITERS]; /* stream ids; any further ones just go undischarged */
};

struct slots {
    struct work *_Atomic rows[SLOT_ROWS];
    unsigned row_count;
    struct list spare;
    size_t spare_count;
};

static inline struct work *work_of(struct list *link)
{
    return CONTAINER_OF(link, struct work, link);
}

static inline int handle_device(weir_work handle)
{
    return (int)(handle.id >> (WORK_SLOT_BITS + WORK_GENERATION_BITS));
}

static inline uint32_t handle_generation(weir_work handle)
{
    return (uint32_t)handle.id;
}

static inline bool slots_scarce(const struct slots *slots)
{
    return slots->spare_count <= SLOT_HISTORY;
}

void weir_slots_init(struct slots *slots);
void weir_slots_destroy(struct slots *slots);
weir_status weir_slots_grow(struct slots *slots);

/* Both move the slot: from the spare ones to list, and back. */
struct work *weir_slots_take(struct slots *slots, struct list *list);
void weir_slots_give(struct slots *slots, struct work *work);

weir_work weir_slot_handle(const struct work *work, int device);

/* Whether the slot has ever held the generation, which is not its present one. */
bool weir_slot_has_held(const struct work *slot, uint32_t generation);

/* The slot that a handle names, whatever it holds now; NULL for a handle that was never given out. */
static inline struct work *slots_find(const struct slots *slots, weir_work handle)
{
    uint32_t number = (uint32_t)(handle.id >> WORK_GENERATION_BITS) & ((1U << WORK_SLOT_BITS) - 1);
    uint32_t generation = handle_generation(handle);
    if (number < SLOT_FIRST_ROW || !generation)
        return NULL;
    unsigned top = log2_floor(number);
    struct work *row = slots->rows[top - log2_floor(SLOT_FIRST_ROW)];
    if (!row)
        return NULL;
    struct work *slot = &row[number - (1U << top)];
    return entry_generation(&slot->entry) == generation || weir_slot_has_held(slot, generation) ? slot : NULL;
}

weir_status weir_slots_visit(const struct slots *slots, uint64_t now, weir_work_visitor visitor,
                             void *context);

#endif
