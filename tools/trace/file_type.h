/* Names the files that people give in place of a trace, by their first bytes. Nothing here keeps state. */
#ifndef WEIR_TOOLS_TRACE_FILE_TYPE_H
#define WEIR_TOOLS_TRACE_FILE_TYPE_H

#include "base/text.h"

/* A message that says what a file is, or NULL. start is its first line that is not empty, as far as the first
 * control byte. */
const char *weir_file_type_message(struct text start);

#endif
