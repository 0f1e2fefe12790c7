#include "base/index.h"

#include <stdlib.h>

#include "base/error.h"

enum {
    FIRST_CAPACITY = 256
};

void weir_index_destroy(struct index *index)
{
    free((void *)index->chains);
    *index = (struct index){0};
}

SLOW_PATH weir_status weir_index_grow(struct index *index)
{
    size_t capacity = max_u64(2 * index->capacity, FIRST_CAPACITY);
    struct index larger = {calloc(capacity, sizeof(struct index_entry *)), capacity, 0};
    if (!larger.chains)
        return WEIR_FAIL_HOST_MEMORY();
    prefer_huge_pages((void *)larger.chains, capacity * sizeof(struct index_entry *));
    for (struct index_entry *entry = weir_index_next(index, NULL), *next; entry; entry = next) {
        next = weir_index_next(index, entry);
        index_add(&larger, entry);
    }
    free((void *)index->chains);
    *index = larger;
    return WEIR_OK;
}

struct index_entry *weir_index_next(const struct index *index, const struct index_entry *entry)
{
    if (entry && entry->next)
        return entry->next;
    for (size_t at = entry ? (size_t)(index_chain(index, entry->key) - index->chains) + 1 : 0;
         at < index->capacity; at++)
        if (index->chains[at])
            return index->chains[at];
    return NULL;
}
