/* The process's labels: texts that are numbered once and never freed, and each thread's tag and call site.
 * One lock guards the numbering. Nothing is locked under it, and a fork waits for it. */
#ifndef WEIR_STATS_LABELS_H
#define WEIR_STATS_LABELS_H

#include <weir/record.h>

#include "base/text.h"

struct labels {
    weir_label tag, site;
};

struct labels weir_thread_labels(void);

/* label has been made, and is not 0. */
struct text weir_label_text(weir_label label);

/* For texts that the program did not ask to have kept, such as the names of work. Only so many are, and the
 * rest get 0. */
weir_label weir_label_if_room(const char *text);

#endif
