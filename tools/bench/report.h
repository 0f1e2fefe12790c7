/* What rank 0 prints: tables, or one JSON object a line. Only data rows start without '#' or '{'. */
#ifndef WEIR_TOOLS_BENCH_REPORT_H
#define WEIR_TOOLS_BENCH_REPORT_H

#include "tools/bench/advice.h"
#include "tools/bench/bench.h"

struct report {
    const struct settings *settings;
    bool silent;
    int ranks;
    struct results results;
};

void report_run(struct report *report, const char *launcher, const struct seat *seats, bool shared_gpu);
void report_unavailable(struct report *report, enum buffers kind, const char *reason);
void report_no_product(const struct report *report);

/* Takes every rank's sample. The kinds of one operation and size follow one report_compare. */
void report_compare(struct report *report, const struct pattern *pattern, bool overlap);
void report_samples(struct report *report, enum buffers kind, const struct sample *samples);

void report_summary(struct report *report);

#endif
