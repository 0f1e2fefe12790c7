/* One moment that has more blocks than there is room for, as a bounded number of runs. The table's runs are
 * the heaviest groups, with one more for the rest of each lane and state, so totals stay exact. The map's
 * runs are neighbours in one lane and state, joined over a reach that widens until they fit. Each is a few
 * passes over the spans. */
#ifndef WEIR_TOOLS_REPORT_PAGE_MERGE_H
#define WEIR_TOOLS_REPORT_PAGE_MERGE_H

#include "tools/report/page/groups.h"
#include "tools/report/page/spans.h"

/* One span or several. */
struct run {
    uint64_t address, size, padding;
    uint64_t extent; /* from the first one's start to the last one's end */
    uint32_t born, ended, group, count;
};

struct runs {
    struct run *items;
    size_t count, capacity;
};

struct merging {
    const struct spans *spans; /* in order of address */
    const struct groups *groups;
    const uint32_t *various; /* for each series, the group of a mixture */
    uint32_t moment;
    size_t limit; /* of the runs added, besides one a series */
};

static inline struct run run_of(const struct span *span)
{
    return (struct run){.address = span->address,
                        .size = span->size,
                        .padding = span->padding,
                        .extent = span->size,
                        .born = span->born,
                        .ended = span->ended,
                        .group = span->group,
                        .count = 1};
}

/* Both add runs that end just after the moment, which is how the page tells whose they are. */
weir_status weir_merge_for_table(const struct merging *merging, struct runs *runs);
weir_status weir_merge_for_map(const struct merging *merging, struct runs *runs);

void weir_runs_sort_by_address(struct runs *runs);

#endif
