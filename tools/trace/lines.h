/* Reads a text trace, one line at a time and in constant memory.
 *
 * A line is "a ID BYTES" or "f ID", with unsigned 64-bit decimal numbers. Blanks separate the fields, "#"
 * starts a comment, lines may be empty and end in LF, CRLF or CR, and the file may start with a UTF-8 byte
 * order mark. A plain line is parsed where it lies; any other is first copied and tidied. A zeroed reader is
 * at the start. It belongs to one thread. */
#ifndef WEIR_TOOLS_TRACE_LINES_H
#define WEIR_TOOLS_TRACE_LINES_H

#include "stats/event.h"
#include "tools/trace/input.h"

struct lines {
    uint64_t number; /* of the line last read */
    uint64_t events;
};

weir_status weir_lines_next(struct lines *lines, struct input *input, struct event *event);

#endif
