/* A hash table of records that carry their own entries, for lookups that go on to read the record. Chains are
 * short, so adding and removing rarely branch. The owner locks. */
#ifndef WEIR_BASE_INDEX_H
#define WEIR_BASE_INDEX_H

#include <weir/status.h>
#include <weir/types.h>

#include "base/hints.h"

struct index_entry {
    uint64_t key;
    struct index_entry *next;
};

/* Zeroed, it is empty. */
struct index {
    struct index_entry **chains;
    size_t capacity, count;
};

enum {
    INDEX_CHAINS_AN_ENTRY = 4 /* at least */
};

void weir_index_destroy(struct index *index);
weir_status weir_index_grow(struct index *index);

static inline bool index_has_room(const struct index *index)
{
    return INDEX_CHAINS_AN_ENTRY * index->count < index->capacity;
}

/* Makes room for one more entry. */
static inline weir_status index_make_room(struct index *index)
{
    return LIKELY(index_has_room(index)) ? WEIR_OK : weir_index_grow(index);
}

static inline struct index_entry **index_chain(const struct index *index, uint64_t key)
{
    return &index->chains[mix_bits(key) & (index->capacity - 1)];
}

/* The entry's key is not in the index. */
static inline void index_add(struct index *index, struct index_entry *entry)
{
    struct index_entry **chain = index_chain(index, entry->key);
    entry->next = *chain;
    *chain = entry;
    index->count++;
}

/* What points at the entry with that key, or NULL. It holds until the index next changes. */
static inline struct index_entry **index_find(const struct index *index, uint64_t key)
{
    if (UNLIKELY(!index->count))
        return NULL;
    for (struct index_entry **place = index_chain(index, key); *place; place = &(*place)->next)
        if (LIKELY((*place)->key == key))
            return place;
    return NULL;
}

static inline void index_remove(struct index *index, struct index_entry **place)
{
    *place = (*place)->next;
    index->count--;
}

/* Walks the entries, starting with NULL and ending with it. */
struct index_entry *weir_index_next(const struct index *index, const struct index_entry *entry);

#endif
