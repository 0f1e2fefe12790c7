/* A report's facts: a summary for each rank, and the findings drawn from them. Traces are added one at a
 * time, and none is open afterwards. docs/report.md gives each finding's rule. */
#ifndef WEIR_TOOLS_REPORT_DIAGNOSIS_H
#define WEIR_TOOLS_REPORT_DIAGNOSIS_H

#include <stdio.h>

#include "tools/report/sequences.h"

/* In the order shown. */
enum finding_kind {
    FINDING_LEAK,
    FINDING_OUT_OF_MEMORY,
    FINDING_OVERFLOW,
    FINDING_STALL,
    FINDING_DIVERGENCE,
    FINDING_GROWTH,
    FINDING_PEAK_DIFFERS,
    FINDING_HELD,
    FINDING_WAITS,
    FINDING_MOVES,
    FINDING_CACHED
};

enum {
    MOST_EXCESSES = 3
};

struct finding {
    enum finding_kind kind;
    const struct summary *rank; /* the one described */
    rank_array ranks;           /* all that it holds for, in order */
    rank_array others;          /* the ranks that never began a stalled collective, or that agree */
    union {
        const struct growth *growth;
        const struct stall *stall;
        struct {
            struct divergence at;
            struct step step;
        } divergence;
        struct {
            const struct summary *typical;
            struct share excesses[MOST_EXCESSES]; /* bytes are the difference */
            size_t count;
        } peak;
    };
};

/* Zeroed, it is empty. */
struct diagnosis {
    bool for_comparison; /* ranks get every part of their peaks, and no breakdown or finding */
    struct texts texts;
    struct sequences sequences;
    rank_array ranks;
    ARRAY_OF(struct finding) findings;
};

/* Reads an open trace to its end. path must last as long as the diagnosis. */
weir_status weir_diagnosis_add(struct diagnosis *diagnosis, size_t input, const char *path,
                               struct trace *trace);

/* Orders and labels the ranks, and draws the findings. There is at least one trace. */
weir_status weir_diagnosis_conclude(struct diagnosis *diagnosis);
void weir_diagnosis_destroy(struct diagnosis *diagnosis);

struct summary *weir_highest_rank(const struct diagnosis *diagnosis);

weir_status weir_findings_draw(struct diagnosis *diagnosis);

weir_status weir_diagnosis_print(const struct diagnosis *diagnosis, FILE *out);
weir_status weir_diagnosis_print_json(const struct diagnosis *diagnosis, FILE *out);

#endif
