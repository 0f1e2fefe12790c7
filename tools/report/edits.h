/* Follows a program's lines through an edit, so that two of its runs can be compared.
 *
 * The lines of a function that allocated in one run are paired with those of the other, in order. Of all such
 * pairings the one is taken whose pairs are most alike: in their bytes and blocks at the peak, and in their
 * numbers. A function is known by its name and its file's, so the program may have moved to another folder.
 */
#ifndef WEIR_TOOLS_REPORT_EDITS_H
#define WEIR_TOOLS_REPORT_EDITS_H

#include "tools/report/shares.h"

/* A run's texts, and the parts of its peak. */
struct version {
    struct texts *texts;
    share_array *parts;
};

/* Rewrites the parts of before in the lines and the texts of after. A line that is gone, and whose number
 * another has taken, gets a mark. *moved is whether any line of the peak has changed. */
weir_status weir_edits_follow(struct version before, struct version after, bool *moved);

#endif
