/* A snapshot's distinct texts, numbered from 1, under a seeded hash. A zeroed set is empty. The owner locks.
 */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_TEXTS_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_TEXTS_H

#include "base/text.h"
#include "tools/trace/snapshot/numbering.h"

#define TEXTS_LIMIT (256 * MIB)

struct texts {
    ARRAY_OF(char *) all;
    struct numbering by_hash;
    uint64_t bytes;
};

void weir_texts_destroy(struct texts *texts);

/* An empty text is number 0. A NUL becomes "?". */
weir_status weir_texts_add(struct texts *texts, struct text text, uint32_t *number);

/* Counts bytes of text, or of a copy of it, against the limit. */
weir_status weir_texts_charge(struct texts *texts, size_t bytes);

static inline const char *texts_get(const struct texts *texts, uint32_t number)
{
    return texts->all.items[number - 1];
}

#endif
