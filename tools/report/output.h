/* The files that a report writes. Each goes to a new file beside the target, which takes the target's name
 * once it is whole. Failures' texts do not name the file; the writer's culprit does. */
#ifndef WEIR_TOOLS_REPORT_OUTPUT_H
#define WEIR_TOOLS_REPORT_OUTPUT_H

#include "tools/report/diagnosis.h"
#include "tools/report/inputs.h"

struct output {
    const char *noun, *option;
    const char *start;  /* of every such file, and of no trace */
    const char *suffix; /* of names that no trace has, or NULL */
};

struct writer {
    const char *path;
    const struct diagnosis *diagnosis;
    input_array *inputs;
    bool progress;
    const char **culprit;
};

/* Refuses a target that cannot be written, or that may be a trace. */
weir_status weir_output_check(const struct output *output, const char *path, const input_array *inputs);

/* print may stop, with WEIR_OK, once out has an error. */
weir_status weir_output_save(const struct output *output, const char *path,
                             weir_status (*print)(void *context, FILE *out), void *context);

/* Leaves the input's trace open and at its start, and makes it the culprit. */
weir_status weir_writer_reread(const struct writer *writer, struct input *input, const char *label);

#endif
