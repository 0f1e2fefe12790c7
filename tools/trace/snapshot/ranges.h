/* The mapped ranges of a device, which never overlap, in a balanced tree. A zeroed set is empty. The owner
 * locks. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_RANGES_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_RANGES_H

#include <weir/status.h>
#include <weir/types.h>

struct range {
    uint64_t start, end, pool;
};

struct ranges {
    void *root;
};

void weir_ranges_destroy(struct ranges *ranges);

/* range overlaps none that is there. An empty one is left out. */
weir_status weir_ranges_add(struct ranges *ranges, struct range range);

/* The range that holds address, or NULL. */
const struct range *weir_ranges_find(const struct ranges *ranges, uint64_t address);

/* Takes out the lowest piece that lies from start to end. *piece is empty if there is none. */
weir_status weir_ranges_take(struct ranges *ranges, uint64_t start, uint64_t end, struct range *piece);

#endif
