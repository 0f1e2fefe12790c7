#include "tools/trace/snapshot/ranges.h"

#include <search.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/error.h"

/* Ranges that overlap are equal. */
static int compare(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return a->end <= b->start ? -1 : a->start >= b->end;
}

void weir_ranges_destroy(struct ranges *ranges)
{
    tdestroy(ranges->root, free);
    ranges->root = NULL;
}

weir_status weir_ranges_add(struct ranges *ranges, struct range range)
{
    if (range.start == range.end)
        return WEIR_OK;
    struct range *copy = malloc(sizeof *copy);
    if (!copy)
        return WEIR_FAIL_HOST_MEMORY();
    *copy = range;
    if (tsearch(copy, &ranges->root, compare))
        return WEIR_OK; /* NOLINT(clang-analyzer-unix.Malloc): the tree has it */
    free(copy);
    return WEIR_FAIL_HOST_MEMORY();
}

static struct range *find_any(const struct ranges *ranges, uint64_t start, uint64_t end)
{
    struct range *const *node =
        start < end ? tfind(&(struct range){start, end, 0}, &ranges->root, compare) : NULL;
    return node ? *node : NULL;
}

const struct range *weir_ranges_find(const struct ranges *ranges, uint64_t address)
{
    return find_any(ranges, address, address + 1);
}

/* Each search ends deeper in the tree than the one before. */
static struct range *find_lowest(const struct ranges *ranges, uint64_t start, uint64_t end)
{
    struct range *lowest = NULL;
    for (struct range *found; (found = find_any(ranges, start, end)); end = found->start)
        lowest = found;
    return lowest;
}

weir_status weir_ranges_take(struct ranges *ranges, uint64_t start, uint64_t end, struct range *piece)
{
    *piece = (struct range){0};
    struct range *found = find_lowest(ranges, start, end);
    if (!found)
        return WEIR_OK;
    struct range whole = *found;
    tdelete(found, &ranges->root, compare);
    free(found);
    *piece = (struct range){max_u64(start, whole.start), min_u64(end, whole.end), whole.pool};
    WEIR_TRY(weir_ranges_add(ranges, (struct range){whole.start, piece->start, whole.pool}));
    return weir_ranges_add(ranges, (struct range){piece->end, whole.end, whole.pool});
}
