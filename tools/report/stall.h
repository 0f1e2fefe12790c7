/* Tells a stall from work that ended unseen. Weir polls only when it must, so a healthy job's last items are
 * unfinished too. Evidence is a failure, a wait that timed out, a rank that never began the collective, or
 * great age with nothing to say that the job went on. */
#ifndef WEIR_TOOLS_REPORT_STALL_H
#define WEIR_TOOLS_REPORT_STALL_H

#include "tools/report/summary.h"

#define LONG_UNFINISHED (10 * NS_A_SECOND)

/* NULL if the rank did not stall. */
const struct stall *weir_stall_of(const rank_array *ranks, const struct summary *rank);

bool weir_never_began(const struct summary *rank, const struct stall *stall);

#endif
