/* The pieces of the report's sentences. Users' text is escaped for a terminal, and shortened if long. */
#ifndef WEIR_TOOLS_REPORT_PHRASES_H
#define WEIR_TOOLS_REPORT_PHRASES_H

#include <stdio.h>

#include "tools/report/summary.h"

/* Both results last until the end of the statement. */
struct phrase {
    char text[32];
};
struct phrase weir_time_phrase(uint64_t ns);
struct phrase weir_count_phrase(uint64_t count);
#define TIME_TEXT(ns) (weir_time_phrase(ns).text)
#define COUNT_TEXT(count) (weir_count_phrase(count).text)

/* A count and its noun, which gains an s. */
void weir_say_count(FILE *out, uint64_t count, const char *noun);

void weir_say_text(FILE *out, const char *text);
void weir_say_shell_word(FILE *out, const char *word);

/* Such as `tag "cache" at utils.py:40 update, from train.py:7 main`, or `size 4.00 MiB`. Its callers are the
 * user's nearest lines, and those that set it apart. */
void weir_say_share(FILE *out, const struct share *share);

/* The same in a list. The other items say what is alike, so of the user's lines this needs only the
 * innermost. */
void weir_say_item(FILE *out, const struct share *share);

/* An item in a table, from that column to the end of the line. */
void weir_say_row(FILE *out, const struct share *share, size_t column);

void weir_say_stream(FILE *out, uint32_t stream, uint64_t handle);
void weir_say_holder(FILE *out, const struct holder *holder);

/* Such as "at 1.2 s" or, in a trace with no times, "at event 40". */
void weir_say_when(FILE *out, const struct summary *rank, const struct memory_state *state);

/* Such as "ranks 0-2, 5 and 90 more". */
void weir_say_ranks(FILE *out, const rank_array *ranks);

const char *weir_pool_kind_name(enum pool_kind kind);
uint64_t weir_cached_bytes(const struct usage *usage);

#endif
