/* Findings and notes as sentences, which the terminal and the JSON share. Each text is one line. */
#ifndef WEIR_TOOLS_REPORT_WORDING_H
#define WEIR_TOOLS_REPORT_WORDING_H

#include "tools/report/diagnosis.h"

/* What happened, what would help, and a command to run, which may be empty. */
struct wording {
    char *summary, *advice, *command;
};

/* The caller frees the wording, even after a failure. */
weir_status weir_finding_word(const struct diagnosis *diagnosis, const struct finding *finding,
                              struct wording *wording);
void weir_wording_free(struct wording *wording);

/* Visits what limits the diagnosis. ranks, which may be empty, are those that the note holds for. */
typedef void (*note_visitor)(void *context, const char *kind, const rank_array *ranks, const char *text);
weir_status weir_notes_visit(const struct diagnosis *diagnosis, note_visitor visit, void *context);

/* The growth in a second or, in a trace with no times, in a thousand events. */
uint64_t weir_growth_rate(const struct growth *growth);

#endif
