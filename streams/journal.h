/* The part of a work item that is read and written with no lock: its record, and its state.
 *
 * The state word holds a generation and what the completion hooks have said. A new item zeroes it, writes the
 * record, and publishes the next generation; a reader that sees the same generation before and after has a
 * whole record, as under a seqlock. The hooks only ever add to it, and only to the generation that a handle
 * names. Whoever holds the device's lock keeps its flags in another word, and so needs no atomic exchange. */
#ifndef WEIR_STREAMS_JOURNAL_H
#define WEIR_STREAMS_JOURNAL_H

#include <stdatomic.h>

#include <weir/work.h>

enum entry_flag {
    ENTRY_ENQUEUED = 1,
    ENTRY_UNTRACKED = 2,
    ENTRY_CAPTURED = 4,
    ENTRY_ENDED = 8 /* says its fence, or the hook */
};

/* In the state word. */
enum {
    ENTRY_COMPLETED = 1,
    ENTRY_FAILURE_SHIFT = 1,
    ENTRY_GENERATION_SHIFT = 8,
    ENTRY_NAME_WORDS = WEIR_WORK_NAME_SIZE / 8
};

struct entry {
    _Atomic uint64_t state, flags;
    _Atomic uint64_t sequence, bytes, began, duration, name[ENTRY_NAME_WORDS];
    _Atomic uint64_t pools; /* a bit for each communication pool that a failure stops */
};

struct entry_facts {
    uint64_t sequence, bytes, began, pools;
    const char *name;
};

static inline uint32_t entry_generation(const struct entry *entry)
{
    return (uint32_t)(atomic_load_explicit(&entry->state, memory_order_relaxed) >> ENTRY_GENERATION_SHIFT);
}

static inline bool entry_has(const struct entry *entry, enum entry_flag flag)
{
    return atomic_load_explicit(&entry->flags, memory_order_relaxed) & flag;
}

static inline weir_work_failure failure_in(uint64_t state)
{
    return (weir_work_failure)((uint8_t)state >> ENTRY_FAILURE_SHIFT);
}

static inline bool entry_failed(const struct entry *entry)
{
    return failure_in(atomic_load(&entry->state)) != WEIR_FAILURE_NONE;
}

/* Whether the hooks have said that it completed, and not that it failed. */
static inline bool entry_completed(const struct entry *entry)
{
    return (uint8_t)atomic_load(&entry->state) == ENTRY_COMPLETED;
}

/* These two are for whoever holds the device's lock. */
void weir_entry_open(struct entry *entry, const struct entry_facts *facts);

static inline void entry_flag(struct entry *entry, enum entry_flag flag)
{
    uint64_t flags = atomic_load_explicit(&entry->flags, memory_order_relaxed);
    atomic_store_explicit(&entry->flags, flags | flag, memory_order_release);
}

void weir_entry_complete(struct entry *entry, uint32_t generation);

/* Keeps the first failure. Gives the item's sequence number and pools, or returns false if it is gone. */
bool weir_entry_fail(struct entry *entry, uint32_t generation, weir_work_failure failure, uint64_t *sequence,
                     uint64_t *pools);

/* False if the entry is unused, or was being rewritten. */
bool weir_entry_read(const struct entry *entry, uint64_t now, weir_work_record *record);

const char *weir_failure_text(weir_work_failure failure);

#endif
