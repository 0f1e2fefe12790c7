/* A hash table from 64-bit keys to pointers that are not NULL. Open addressing with linear probing, at most
 * half full. A zeroed table is empty. The owner locks. */
#ifndef WEIR_BASE_TABLE_H
#define WEIR_BASE_TABLE_H

#include <weir/status.h>
#include <weir/types.h>

struct table_slot {
    uint64_t key;
    void *value; /* NULL in an empty slot */
};

struct table {
    struct table_slot *slots;
    size_t capacity, count;
};

void weir_table_destroy(struct table *table);

/* Makes room for one more entry, so that the next put cannot fail. */
weir_status weir_table_make_room(struct table *table);

/* key is not in the table. */
void weir_table_put(struct table *table, uint64_t key, void *value);

/* Both give NULL if key is absent. */
void *weir_table_get(const struct table *table, uint64_t key);
void *weir_table_remove(struct table *table, uint64_t key);

#endif
