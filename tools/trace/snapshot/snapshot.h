/* Reads a pickled snapshot of PyTorch's memory. The first event needs the whole file: the pickle becomes a
 * dump, and the dump an event list, and only the list is kept. A zeroed reader is at the start. It belongs to
 * one thread. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_SNAPSHOT_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_SNAPSHOT_H

#include "tools/trace/progress.h"
#include "tools/trace/snapshot/event_list.h"

struct snapshot {
    struct event_list list;
    size_t next; /* 0 rewinds it */
    uint64_t started;
    bool loaded;
    char failed_at[PLACE_SIZE];
};

weir_status weir_snapshot_load(struct snapshot *snapshot, struct input *input, struct progress *progress);
void weir_snapshot_next(struct snapshot *snapshot, struct event *event);
void weir_snapshot_where(const struct snapshot *snapshot, char place[PLACE_SIZE]);
void weir_snapshot_destroy(struct snapshot *snapshot);

#endif
