/* The files that a report reads: those named, and the traces in the folders named. */
#ifndef WEIR_TOOLS_REPORT_INPUTS_H
#define WEIR_TOOLS_REPORT_INPUTS_H

#include <sys/stat.h>

#include "base/array.h"
#include "tools/trace/source.h"

struct input {
    char *path;
    struct stat status;
    struct trace *trace; /* left open if the page needs it and it cannot be opened again */
    bool on_page;
};

typedef ARRAY_OF(struct input) input_array;

/* A file that is there already is not added again. A failure's text does not name path. */
weir_status weir_inputs_add(input_array *inputs, const char *path);
void weir_inputs_destroy(input_array *inputs);

bool weir_inputs_have(const input_array *inputs, const struct stat *file);

#endif
