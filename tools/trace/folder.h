/* The traces in a folder: its recordings or, if it has none, its snapshots. */
#ifndef WEIR_TOOLS_TRACE_FOLDER_H
#define WEIR_TOOLS_TRACE_FOLDER_H

#include <stdbool.h>

#include <weir/status.h>

/* Visits them with rank2 before rank10, and fails if there are none. A pickle or JSON that holds something
 * else is left out, with a line on stderr. A failure's text does not name the folder. */
weir_status weir_folder_visit(const char *folder, weir_status (*visit)(void *context, const char *path),
                              void *context);

/* Whether it has a suffix that a folder's snapshots have. */
bool weir_is_named_as_snapshot(const char *path);

#endif
