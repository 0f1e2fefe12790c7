/* A span is some addresses in one state for a stretch of time: a live block, a held block, or a mapped range.
 * Time is counted in steps, the events that the page shows, and moment N is the state after N steps. Sorting
 * is by radix, so it is linear and keeps equals in order. The owner locks. */
#ifndef WEIR_TOOLS_REPORT_PAGE_SPANS_H
#define WEIR_TOOLS_REPORT_PAGE_SPANS_H

#include <weir/status.h>
#include <weir/types.h>

#define NEVER UINT32_MAX

struct span {
    uint64_t address, size;
    uint32_t born, ended; /* the first moments with it and without it */
    uint32_t group;
    uint32_t padding; /* the part of size that was not requested */
};

struct spans {
    struct span *items;
    size_t count, capacity;
};

/* In rising order. */
struct moments {
    uint32_t *items;
    size_t count, capacity;
};

static inline bool span_exists_at(const struct span *span, uint32_t moment)
{
    return span->born <= moment && moment < span->ended;
}

static inline uint64_t end_of(uint64_t address, uint64_t size)
{
    return address + size < address ? UINT64_MAX : address + size;
}

/* Counts the spans that exist at any of the moments, and copies them to kept unless it is NULL. spans is in
 * order of birth, and kept may be its own items. */
size_t weir_spans_select(const struct spans *spans, const struct moments *moments, struct span *kept);

weir_status weir_spans_sort_by_address(struct spans *spans);

#endif
