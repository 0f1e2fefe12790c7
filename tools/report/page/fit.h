/* Fits a history into its share of the page, at the most detail that has room: every moment; or else a
 * sampled timeline with every block at ever fewer moments; or else merged blocks at a few. The peak, the end,
 * and the first and last failures are always among the moments. The owner locks. */
#ifndef WEIR_TOOLS_REPORT_PAGE_FIT_H
#define WEIR_TOOLS_REPORT_PAGE_FIT_H

#include "tools/report/page/history.h"

enum {
    NAMES_SHARE = 4 /* names get at most one part in this many */
};

/* Encodes into out, and uses up the history. With room for only a kilobyte or two, out may be larger. */
weir_status weir_fit_device(struct history *history, size_t room, struct buffer *out);

#endif
