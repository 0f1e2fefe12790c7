/* Reads a trace to its end and tells it as text, a line an event, so that a test states all that it expects.
 */
#ifndef WEIR_TESTS_TRACE_STORY_H
#define WEIR_TESTS_TRACE_STORY_H

#include <criterion/criterion.h>

#include "tools/trace/source.h"

/* Each test runs in an empty folder, and its trace is this file. */
#define TRACE "trace"
void enter_folder(void);
void leave_folder(void);

void write_bytes(const void *bytes, size_t count);
#define WRITE_LITERAL(literal) write_bytes(literal, sizeof(literal) - 1)

struct story {
    struct trace_facts facts;
    char text[16384]; /* such as "allocate id=1 size=5 site=a.py:1 f\n"; fields that are 0 are left out */
    char error[1200]; /* "WHERE: TEXT", or empty */
};

/* The result lasts until the next call. Names are told where they are used. */
const struct story *tell(struct trace *trace);
const struct story *tell_file(void);

void expect_story(const char *text);
void expect_part(const char *text);
void expect_error(const char *words);

#endif
