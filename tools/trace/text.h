/* Reads an allocation trace, one line at a time and in constant memory.
 *
 * A line is "a ID BYTES" or "f ID", with unsigned 64-bit decimal numbers. Blanks separate the fields, "#"
 * starts a comment, lines may be empty and end in LF, CRLF or CR, and the file may start with a UTF-8 byte
 * order mark. A reader belongs to one thread. */
#ifndef WEIR_TOOLS_TRACE_READER_H
#define WEIR_TOOLS_TRACE_READER_H

#include <stdio.h>

#include <weir/status.h>
#include <weir/types.h>

/* tools/trace/source.h has these names too. */
#define weir_trace_open weir_text_trace_open
#define weir_trace_next weir_text_trace_next
#define weir_trace_close weir_text_trace_close

struct trace_reader {
    FILE *file;
    uint64_t line; /* the number of the line last read */
};

struct trace_step {
    enum {
        TRACE_END,
        TRACE_ALLOCATE,
        TRACE_FREE
    } kind;
    uint64_t id, size;
};

/* "-" is standard input. Both calls fail with WEIR_ERROR_INVALID_ARGUMENT and set the thread's error text. */
weir_status weir_trace_open(struct trace_reader *reader, const char *path);
weir_status weir_trace_next(struct trace_reader *reader, struct trace_step *step);
void weir_trace_close(struct trace_reader *reader);

#endif
