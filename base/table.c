#include "base/table.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/error.h"

enum {
    FIRST_CAPACITY = 16
};

static size_t home_of(const struct table *table, uint64_t key)
{
    return mix_bits(key) & (table->capacity - 1);
}

/* The slot that holds key, or the empty one where it would go. */
static size_t probe(const struct table *table, uint64_t key)
{
    size_t at = home_of(table, key);
    while (table->slots[at].value && table->slots[at].key != key)
        at = (at + 1) & (table->capacity - 1);
    return at;
}

void weir_table_destroy(struct table *table)
{
    free(table->slots);
    *table = (struct table){0};
}

weir_status weir_table_make_room(struct table *table)
{
    if (2 * (table->count + 1) <= table->capacity)
        return WEIR_OK;
    size_t capacity = max_u64(2 * table->capacity, FIRST_CAPACITY);
    struct table larger = {calloc(capacity, sizeof(struct table_slot)), capacity, 0};
    if (!larger.slots)
        return WEIR_FAIL_HOST_MEMORY();
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].value)
            weir_table_put(&larger, table->slots[i].key, table->slots[i].value);
    free(table->slots);
    *table = larger;
    return WEIR_OK;
}

void weir_table_put(struct table *table, uint64_t key, void *value)
{
    table->slots[probe(table, key)] = (struct table_slot){key, value};
    table->count++;
}

void *weir_table_get(const struct table *table, uint64_t key)
{
    return table->count ? table->slots[probe(table, key)].value : NULL;
}

/* Shifts back the entries that probed past the emptied slot, so no tombstone is needed. */
static void close_up(struct table *table, size_t empty)
{
    size_t mask = table->capacity - 1;
    for (size_t at = (empty + 1) & mask; table->slots[at].value; at = (at + 1) & mask) {
        if (((at - home_of(table, table->slots[at].key)) & mask) >= ((at - empty) & mask)) {
            table->slots[empty] = table->slots[at];
            empty = at;
        }
    }
    table->slots[empty].value = NULL;
}

void *weir_table_remove(struct table *table, uint64_t key)
{
    if (!table->count)
        return NULL;
    size_t at = probe(table, key);
    void *value = table->slots[at].value;
    if (value) {
        close_up(table, at);
        table->count--;
    }
    return value;
}
