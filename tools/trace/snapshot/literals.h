/* Reads the numbers and strings that follow a pickle's instructions, and adds them to its data. Nothing here
 * keeps state. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_LITERALS_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_LITERALS_H

#include "stats/event.h"
#include "tools/trace/snapshot/pickle.h"

#define PICKLE_CUT_SHORT() BAD_TRACE("the pickle is cut short; a snapshot can only be read whole")
#define PICKLE_DAMAGED(what) BAD_TRACE("the pickle is damaged: " what)

/* A value that is there, but of no use to a snapshot. */
#define PICKLED_UNUSABLE pickled_make(PICKLED_NOTHING, 1)

/* Keeps as much of the line as fits, without its end. */
weir_status weir_literal_line(struct input *input, char buffer[EVENT_TEXT_LIMIT], struct text *line);

weir_status weir_literal_skip(struct input *input, uint64_t length);
weir_status weir_literal_integer(struct input *input, uint64_t length, struct pickle *pickle, pickled *value);
weir_status weir_literal_string(struct input *input, uint64_t length, struct pickle *pickle, pickled *value);

/* The forms of protocol 0, each of which is a line. */
weir_status weir_literal_decimal(struct text line, struct pickle *pickle, pickled *value);
weir_status weir_literal_escaped(struct text line, struct pickle *pickle, pickled *value);

#endif
