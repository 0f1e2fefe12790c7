/* A slab of equal-sized host records. An operation first makes sure of as many as it may need, which can
 * fail, and then takes them, which cannot. Records go back to the C library only with the whole slab. The
 * owner locks. */
#ifndef WEIR_BASE_SLAB_H
#define WEIR_BASE_SLAB_H

#include <weir/status.h>
#include <weir/types.h>

#include "base/assert.h"
#include "base/hints.h"
#include "base/sanitizers.h"

struct slab_link {
    struct slab_link *next;
};

struct slab {
    size_t record_size, spare_count, count;
    struct slab_link *spare, *chunks;
};

#define SLAB_OF(type) ((struct slab){.record_size = sizeof(type)})

weir_status weir_slab_refill(struct slab *slab, size_t count);
void weir_slab_destroy(struct slab *slab);

static inline weir_status slab_ensure(struct slab *slab, size_t count)
{
    return LIKELY(slab->spare_count >= count) ? WEIR_OK : weir_slab_refill(slab, count);
}

/* The record's contents are undefined. */
static inline void *slab_take(struct slab *slab)
{
    ASSERT(slab->spare_count);
    struct slab_link *record = slab->spare;
    TELL_ASAN(unpoison_memory_region(record, slab->record_size));
    slab->spare = record->next;
    slab->spare_count--;
    return record;
}

static inline void slab_give(struct slab *slab, void *record)
{
    struct slab_link *link = record;
    link->next = slab->spare;
    slab->spare = link;
    slab->spare_count++;
    TELL_ASAN(poison_memory_region(record, slab->record_size));
}

#endif
