/* Shows on stderr how far a long read has come, from its second second on: in one line that is redrawn on a
 * terminal, and otherwise in a line a second. A zeroed one shows nothing. It belongs to one thread. */
#ifndef WEIR_TOOLS_TRACE_PROGRESS_H
#define WEIR_TOOLS_TRACE_PROGRESS_H

#include <weir/types.h>

struct progress {
    bool on, terminal, drawn;
    uint64_t due; /* in ms */
    char label[320];
};

void weir_progress_start(struct progress *progress, const char *label, bool always);

/* done of total parts; with a total of 0, done is in bytes. Each call reads the clock. */
void weir_progress_update(struct progress *progress, uint64_t done, uint64_t total);
void weir_progress_clear(struct progress *progress);

#endif
