/* One device's data, as web/decode.js reads it. In order: the heading, the marks, the timeline, the table's
 * and the map's runs, and then just the groups and names that those use. An exact device has each step's time
 * for a timeline, and a reduced one has samples and its kept moments. Only a merged one has separate runs for
 * its table. The owner locks. */
#ifndef WEIR_TOOLS_REPORT_PAGE_ENCODE_H
#define WEIR_TOOLS_REPORT_PAGE_ENCODE_H

#include "tools/report/page/merge.h"
#include "tools/report/page/samples.h"

enum detail {
    DETAIL_EXACT,   /* every block at every moment */
    DETAIL_MOMENTS, /* every block at some moments */
    DETAIL_MERGED   /* runs of blocks at a few */
};

/* The groups' tags and sites are name codes. */
struct contents {
    enum detail detail;
    size_t report_limit;           /* of the text of an out of memory */
    const struct samples *samples; /* these two unless it is exact */
    const struct moments *moments;
    const struct spans *spans;      /* in order of address, unless it is merged */
    const struct runs *table, *map; /* if it is merged; the map's in order of address */
};

/* Replaces what is in out. */
weir_status weir_encode_device(const struct history *history, const struct contents *contents,
                               struct buffer *out);

#endif
