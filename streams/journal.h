/* The part of a work item that is read and written with no lock: its record, and its state.
 *
 * The state word holds a generation and flags. A new item zeroes it, writes the record, and publishes the
 * next generation; a reader that sees the same generation before and after has a whole record, as under a
 * seqlock. Flags are only ever added, and only to the generation that a handle names. */
#ifndef WEIR_STREAMS_JOURNAL_H
#define WEIR_STREAMS_JOURNAL_H

#include <stdatomic.h>

#include <weir/work.h>

enum entry_flag {
    ENTRY_ENQUEUED = 1,
    ENTRY_UNTRACKED = 2,
    ENTRY_CAPTURED = 4,
    ENTRY_COMPLETED = 8, /* says the hook */
    ENTRY_ENDED = 16     /* says its fence, or the hook */
};

enum {
    ENTRY_FAILURE_SHIFT = 5,
    ENTRY_GENERATION_SHIFT = 8,
    ENTRY_NAME_WORDS = WEIR_WORK_NAME_SIZE / 8
};

struct entry {
    _Atomic uint64_t state;
    _Atomic uint64_t sequence, bytes, began, duration, name[ENTRY_NAME_WORDS];
    _Atomic uint64_t pools; /* a bit for each communication pool that a failure stops */
};

struct entry_facts {
    uint64_t sequence, bytes, began, pools;
    const char *name;
};

static inline uint32_t entry_generation(const struct entry *entry)
{
    return (uint32_t)(atomic_load(&entry->state) >> ENTRY_GENERATION_SHIFT);
}

static inline bool entry_has(const struct entry *entry, enum entry_flag flag)
{
    return atomic_load(&entry->state) & flag;
}

static inline weir_work_failure failure_in(uint64_t state)
{
    return (weir_work_failure)((uint8_t)state >> ENTRY_FAILURE_SHIFT);
}

static inline bool entry_failed(const struct entry *entry)
{
    return failure_in(atomic_load(&entry->state)) != WEIR_FAILURE_NONE;
}

/* These two are for whoever holds the device's lock. */
void weir_entry_open(struct entry *entry, const struct entry_facts *facts);

static inline void entry_flag(struct entry *entry, enum entry_flag flag)
{
    atomic_fetch_or(&entry->state, flag);
}

void weir_entry_complete(struct entry *entry, uint32_t generation);

/* Keeps the first failure. Gives the item's sequence number and pools, or returns false if it is gone. */
bool weir_entry_fail(struct entry *entry, uint32_t generation, weir_work_failure failure, uint64_t *sequence,
                     uint64_t *pools);

/* False if the entry is unused, or was being rewritten. */
bool weir_entry_read(const struct entry *entry, uint64_t now, weir_work_record *record);

const char *weir_failure_text(weir_work_failure failure);

#endif
