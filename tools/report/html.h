/* Writes the report's page: to a new file beside the target, which takes the target's name once it is whole.
 * Failures' texts do not name the file; *culprit does. */
#ifndef WEIR_TOOLS_REPORT_HTML_H
#define WEIR_TOOLS_REPORT_HTML_H

#include "tools/report/diagnosis.h"
#include "tools/report/inputs.h"

/* Refuses a target that cannot be written, or that may be a trace. */
weir_status weir_html_check(const char *path, const struct vector *inputs);

weir_status weir_html_write(const char *path, const struct diagnosis *diagnosis, struct vector *inputs,
                            bool progress, const char **culprit);

#endif
