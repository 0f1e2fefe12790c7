/* The tags and call sites that are worth their room: first those of marks, then by bytes live at the peak, by
 * bytes live at the end, and by bytes ever allocated. If they do not all fit, long ones are shortened and
 * then the last are left out. The owner locks. */
#ifndef WEIR_TOOLS_REPORT_PAGE_NAMES_H
#define WEIR_TOOLS_REPORT_PAGE_NAMES_H

#include "tools/report/page/buffer.h"

/* How the page refers to a name. web/decode.js has the same list. */
enum name_code {
    NAME_NONE,
    NAME_LEFT_OUT,
    NAME_VARIOUS, /* of merged blocks */
    NAME_FIRST    /* plus its place among the texts */
};

struct names {
    struct buffer texts;
    uint32_t count;
    uint32_t *codes; /* by the trace's number; 0 for those that were never kept */
    bool shortened;
};

struct history;
struct trace;

/* Fills history->names with at most room bytes, once the trace has been read. */
weir_status weir_names_collect(struct history *history, const struct trace *trace, size_t room);

weir_status weir_names_shrink(struct names *names, size_t room);
uint32_t weir_names_code(const struct names *names, uint32_t name);
void weir_names_destroy(struct names *names);

#endif
