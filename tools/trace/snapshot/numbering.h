/* Numbers that are not 0, under keys that a file chooses: a table with a random seed. A zeroed one is empty.
 * The owner locks. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_NUMBERING_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_NUMBERING_H

#include "base/table.h"
#include "tools/trace/blocks.h"

struct numbering {
    struct table table;
    uint64_t seed;
};

static inline void numbering_destroy(struct numbering *numbering)
{
    weir_table_destroy(&numbering->table);
}

static inline uint64_t numbering_seed(struct numbering *numbering)
{
    if (!numbering->seed)
        numbering->seed = weir_random_seed() | 1;
    return numbering->seed;
}

/* 0 if key has none. */
static inline uint32_t numbering_get(const struct numbering *numbering, uint64_t key)
{
    return (uint32_t)(uintptr_t)weir_table_get(&numbering->table, key ^ numbering->seed);
}

static inline weir_status numbering_set(struct numbering *numbering, uint64_t key, uint32_t number)
{
    WEIR_TRY(weir_table_make_room(&numbering->table));
    key ^= numbering_seed(numbering);
    weir_table_remove(&numbering->table, key);
    weir_table_put(&numbering->table, key, (void *)(uintptr_t)number);
    return WEIR_OK;
}

#endif
