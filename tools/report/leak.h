/* Finds steady growth of the floor of live bytes.
 *
 * A block is kept if it lasted until the job ended. The first eighth of the run is warm-up, and the rest is
 * cut into six parts. A group leaks if it kept blocks from every part, at a rate that does not fade, and has
 * not been dropped before. Judging each group alone finds a small leak beneath any sawtooth. A forward pass
 * keeps blocks as steadily, so the run must also look like a loop: far more is freed than is kept, and the
 * parts are alike. docs/report.md has the thresholds. */
#ifndef WEIR_TOOLS_REPORT_LEAK_H
#define WEIR_TOOLS_REPORT_LEAK_H

#include "tools/report/past.h"

/* Fills in the summary's growths, from a past that has been closed. It uses the survivors up. */
weir_status weir_leaks_find(struct past *past, const struct names *names, struct summary *summary);

#endif
