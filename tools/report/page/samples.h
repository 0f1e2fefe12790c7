/* The timeline of a history that is too long to send whole. The steps are cut into equal stretches, and each
 * gives the moments with the most and the least live, the most live and held, the most mapped, and the one
 * that lasted longest. So no peak is lost, and every sample is a true state. Linear in steps and spans. */
#ifndef WEIR_TOOLS_REPORT_PAGE_SAMPLES_H
#define WEIR_TOOLS_REPORT_PAGE_SAMPLES_H

#include "tools/report/page/history.h"

struct sample {
    uint32_t moment;
    bool vital; /* the peak, the end, or the first or last mark of a failure */
    uint64_t time, live;
    uint64_t bytes[SERIES_LIMIT];
};

struct samples {
    struct sample *items;
    size_t count;
};

/* Takes about limit samples, and the vital ones. The caller frees the items. */
weir_status weir_samples_take(const struct history *history, size_t limit, struct samples *samples);

/* Replaces moments with the vital samples, and the one with the most live in each of count stretches. */
weir_status weir_samples_choose(const struct samples *samples, size_t count, struct moments *moments);

#endif
