#include "base/slab.h"

#include <stdlib.h>

#include "base/error.h"

/* A chunk adds this part to the slab, within these bounds. */
enum {
    CHUNK_PART = 4,
    FEWEST_RECORDS = 64
};
#define LARGEST_CHUNK (8 * HUGE_PAGE)

SLOW_PATH weir_status weir_slab_refill(struct slab *slab, size_t count)
{
    size_t usual = min_u64(slab->count / CHUNK_PART, LARGEST_CHUNK / slab->record_size);
    size_t records = max_u64(count - slab->spare_count, max_u64(usual, FEWEST_RECORDS));
    size_t size = CACHE_LINE + records * slab->record_size;
    struct slab_link *chunk = malloc(size);
    if (!chunk)
        return WEIR_FAIL_HOST_MEMORY();
    prefer_huge_pages(chunk, size);
    chunk->next = slab->chunks;
    slab->chunks = chunk;
    slab->count += records;
    char *first = (char *)chunk + CACHE_LINE - (uintptr_t)chunk % CACHE_LINE;
    for (size_t i = records; i > 0; i--)
        slab_give(slab, first + (i - 1) * slab->record_size);
    return WEIR_OK;
}

void weir_slab_destroy(struct slab *slab)
{
    while (slab->chunks) {
        struct slab_link *chunk = slab->chunks;
        slab->chunks = chunk->next;
        free(chunk);
    }
    slab->spare = NULL;
    slab->spare_count = slab->count = 0;
}
