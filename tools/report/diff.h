/* What accounts for the change in the peak from one run to another. A run's peak is its highest rank's. */
#ifndef WEIR_TOOLS_REPORT_DIFF_H
#define WEIR_TOOLS_REPORT_DIFF_H

#include "tools/report/wording.h"

enum {
    BEFORE,
    AFTER,
    SIDES
};

struct remark {
    const char *kind, *text;
};

struct diff {
    struct diagnosis *runs; /* one for each side, concluded for comparison */
    const char *const *paths;
    const struct summary *highest[SIDES];
    share_array rows;         /* of shares, whose changes add up to the peak's */
    bool same_ranks;          /* those in the same place are the same */
    struct remark remarks[5]; /* up to an empty one */
};

/* Given runs and paths, fills in the rest. The caller clears the rows. */
weir_status weir_diff_make(struct diff *diff);

weir_status weir_diff_print(const struct diff *diff, FILE *out);
weir_status weir_diff_print_json(const struct diff *diff, FILE *out);

/* Visits what limits the comparison. Those that hold for one run begin with its side. */
weir_status weir_diff_notes_visit(const struct diff *diff, note_visitor visit, void *context);

#endif
