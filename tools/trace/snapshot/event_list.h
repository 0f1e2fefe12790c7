/* Tells a device's part of a snapshot as events, in a compact form.
 *
 * Undoing the trace from the final segments gives what was mapped at its start, and the pool of each mapping
 * that lasted. The list tells that and the earlier blocks, and then follows the trace. Streams, pools and
 * names are defined where they are first used. A zeroed list is empty. It belongs to one thread. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_EVENT_LIST_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_EVENT_LIST_H

#include "tools/trace/snapshot/dump.h"

/* The value of EVENT_NAME and EVENT_OUT_OF_MEMORY is the number of their text. */
struct packed_event {
    uint64_t time, id, size, value;
    uint32_t stream, pool, tag, site;
    uint32_t entry; /* from 1, or 0 before the trace */
    uint16_t device;
    uint8_t kind, flags;
};

struct event_list {
    ARRAY_OF(struct packed_event) events;
    struct texts texts;
};

/* Fills in the pools of the dump's entries. */
weir_status weir_event_list_add_device(struct event_list *list, struct dump *dump, uint16_t device);

#endif
