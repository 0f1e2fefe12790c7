/* What rank 0 prints: tables, or one JSON object a line. Only data rows start without '#' or '{'. */
#ifndef WEIR_BENCH_REPORT_H
#define WEIR_BENCH_REPORT_H

#include "bench/collectives/bench.h"

/* One operation at one size. Each figure is the worst rank's, and 0 for a kind that was not measured. */
struct comparison {
    struct pattern pattern;
    bool overlap;
    double cost[BUFFER_KINDS]; /* the time; or for an overlap, the product's time over its time alone */
};

struct report {
    const struct settings *settings;
    bool silent, shared_gpu;
    int ranks;
    uint64_t wrong;
    size_t count;
    struct comparison comparisons[COLLECTIVES * (MAX_SIZES + 1)];
};

void report_run(struct report *report, const char *launcher, const struct seat *seats);
void report_unavailable(struct report *report, enum buffers kind, const char *reason);

/* Takes every rank's sample. The kinds of one operation and size follow one report_compare. */
void report_compare(struct report *report, const struct pattern *pattern, bool overlap);
void report_samples(struct report *report, enum buffers kind, const struct sample *samples);

void report_summary(struct report *report);

#endif
