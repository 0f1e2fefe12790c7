/* The stack machine that a pickle is a program for, less everything that would run code. Its time and memory
 * are in proportion to the bytes read. It belongs to one thread. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_UNPICKLER_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_UNPICKLER_H

#include "tools/trace/progress.h"
#include "tools/trace/snapshot/pickle.h"

/* Whether the window starts as a pickle does. Under protocols 0 and 1, only a dictionary or a list is told.
 */
bool weir_unpickler_recognise(const struct input *input);

/* *offset is that of the last instruction, whether or not it fails. What follows the pickle is not read. */
weir_status weir_unpickle(struct input *input, struct progress *progress, struct pickle *pickle,
                          pickled *root, uint64_t *offset);

#endif
