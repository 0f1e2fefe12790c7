/* File descriptors that Weir keeps open inside a program, which may close them and reuse their numbers. So
 * the holder remembers which file it opened, and checks before it writes or closes. */
#ifndef WEIR_BASE_DESCRIPTOR_H
#define WEIR_BASE_DESCRIPTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

/* Moves a new descriptor above the standard streams, so that a program that has closed one does not print
 * into the file. Passes -1 through. */
int weir_descriptor_lift(int descriptor);

/* Whether descriptor is open on the file that fstat once described as known. */
bool weir_descriptor_names(int descriptor, const struct stat *known);

/* Writes all the bytes and gives 0, or else an errno. A file that takes nothing counts as full. */
int weir_descriptor_write(int descriptor, const void *bytes, size_t count);

#endif
