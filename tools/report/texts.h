/* One lasting copy of each text that a report keeps, so that equal texts of different traces have the same
 * address. A zeroed set is empty. Nothing in this folder takes a lock. */
#ifndef WEIR_TOOLS_REPORT_TEXTS_H
#define WEIR_TOOLS_REPORT_TEXTS_H

#include "base/table.h"
#include "tools/trace/source.h"

/* A device of an open trace, and where its names are kept. */
struct names {
    struct table *texts;
    const struct trace *trace;
    uint32_t device;
};

/* Empty text is kept as NULL. */
weir_status weir_texts_keep(struct table *texts, const char *text, const char **kept);
weir_status weir_names_keep(const struct names *names, uint32_t name, const char **kept);

/* Frees a table and, with free, each of its values. */
void weir_table_free_values(struct table *table);

#endif
