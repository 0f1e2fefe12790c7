/* What a trace has defined and allocated so far. Every event of every format passes through here, in constant
 * time, to be checked against that and to change it; tools/trace/source.h lists the promises that this keeps.
 * A zeroed census is empty. It belongs to one thread. */
#ifndef WEIR_TOOLS_TRACE_CENSUS_H
#define WEIR_TOOLS_TRACE_CENSUS_H

#include "tools/trace/blocks.h"

struct device_census {
    bool begun;
    uint32_t streams, pools;
    uint64_t time, mapped;
    ARRAY_OF(char *) names;
    struct blocks blocks;
};

struct census {
    uint64_t taken, mapped; /* on all devices */
    uint64_t skipped_frees;
    struct device_census devices[TRACE_DEVICE_LIMIT];
};

void weir_census_clear(struct census *census);

/* The event's device is under the limit. One that is to be skipped becomes EVENT_NONE. *block is set only if
 * the event names one. */
weir_status weir_census_take(struct census *census, struct event *event, struct trace_block **block);

#endif
