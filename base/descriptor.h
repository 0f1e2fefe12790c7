/* File descriptors inside a program, which may close them and reuse their numbers: a table of the calling
 * thread's own, and what care can be taken where a sandbox refuses one. There is no shared state. */
#ifndef WEIR_BASE_DESCRIPTOR_H
#define WEIR_BASE_DESCRIPTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

/* These take one of Weir's threads out of the program's table for good. A copy keeps the program's files
 * open, so its thread must end soon. The last comes before the thread ends. */
void weir_descriptors_start_empty(void);
void weir_descriptors_start_copy(void);
void weir_descriptors_done(void);

/* Moves a new descriptor above the standard streams, so that nothing is printed into its file.
 * Passes -1 through. */
int weir_descriptor_lift(int descriptor);

/* Whether descriptor is open on the file that fstat once described as known. */
bool weir_descriptor_names(int descriptor, const struct stat *known);

/* Writes all the bytes and gives 0, or else an errno. A file that takes nothing counts as full. */
int weir_descriptor_write(int descriptor, const void *bytes, size_t count);

#endif
