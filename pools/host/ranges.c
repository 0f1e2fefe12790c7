#include "pools/host/ranges.h"

#include <search.h>

#include "base/error.h"

/* Ranges that overlap are equal. */
static int compare(const void *first, const void *second)
{
    const struct weir_locked *a = first, *b = second;
    uintptr_t from = (uintptr_t)a->memory, to = (uintptr_t)b->memory;
    return from < to ? -(to - from >= a->size) : from - to >= b->size;
}

weir_status weir_host_ranges_add(void **tree, struct weir_locked *range)
{
    return tsearch(range, tree, compare) ? WEIR_OK : WEIR_FAIL_HOST_MEMORY();
}

void weir_host_ranges_remove(void **tree, const struct weir_locked *range)
{
    tdelete(range, tree, compare);
}

struct weir_locked *weir_host_ranges_find(void *const *tree, const void *address)
{
    void **found = tfind(&(struct weir_locked){.memory = (char *)address, .size = 1}, tree, compare);
    return found ? *found : NULL;
}
