/* All that the page can show of one device, built in one pass over its events: a span for each state of each
 * block and mapping, the time of each step, and the marks. It takes 32 bytes a span and about two a step.
 * The ranges that are mapped now are in a search tree, since any part of one may be unmapped. The owner
 * locks. */
#ifndef WEIR_TOOLS_REPORT_PAGE_HISTORY_H
#define WEIR_TOOLS_REPORT_PAGE_HISTORY_H

#include "base/table.h"
#include "tools/report/page/buffer.h"
#include "tools/report/page/groups.h"
#include "tools/report/page/marks.h"
#include "tools/report/page/names.h"
#include "tools/report/page/spans.h"
#include "tools/trace/source.h"

struct lane {
    uint32_t pool, pool_count; /* the first of its pools, and how many there are */
    uint8_t pool_kind;
};

struct pool_place {
    uint8_t kind, lane;
    bool has_lane;
};

struct history {
    /* Set by the owner */
    char *path;
    size_t trace_number;
    uint32_t device;
    struct trace_facts facts;
    struct names names;

    uint64_t card_size;
    uint64_t duration; /* in µs, like every time here */
    uint32_t steps;
    uint32_t peak; /* the first moment with the most live bytes */
    uint64_t live, peak_live;
    struct buffer times; /* each step's, less that of the one before */
    uint64_t step_time;
    struct spans spans; /* in order of birth */
    struct groups groups;
    struct marks marks[MARK_KINDS];
    struct lane lanes[LANE_LIMIT];
    unsigned lane_count;
    bool has_state[SPAN_STATES];

    /* Only while reading */
    struct pool_place *pools;
    size_t pool_capacity;
    void *mapped;
    struct table work; /* each unfinished item's mark, in case it fails */
};

/* A history starts zeroed, but for its kind of trace in facts. */
weir_status weir_history_add(struct history *history, const struct event *event, struct trace_block *block);

/* Frees what only reading needs. */
void weir_history_seal(struct history *history);

void weir_history_destroy(struct history *history);

#endif
