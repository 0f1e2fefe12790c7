/* Compares the ranks' placements and collectives, reading each trace once.
 *
 * Each sequence has one reference, whatever the number of ranks: the steps of whichever rank got there first.
 * A rank notes only the first step at which it departs from the reference, and extends it if it passes the
 * end without departing. At the earliest departure of all, every rank's step is therefore known, so the
 * majority is too, even if the reference is not part of it. */
#ifndef WEIR_TOOLS_REPORT_SEQUENCES_H
#define WEIR_TOOLS_REPORT_SEQUENCES_H

#include "tools/report/summary.h"

enum {
    MOST_CURSORS = 128,  /* of one rank */
    MOST_STEPS = 1 << 22 /* of all references together */
};

/* Zeroed, it is empty. */
struct sequences {
    ARRAY_OF(struct reference) references;
    size_t steps;
    bool overflowed; /* some steps were not compared */
};

void weir_sequences_destroy(struct sequences *sequences);

/* NULL if the rank has no part in that sequence. */
struct cursor *weir_cursor_find(const struct summary *rank, struct sequence_key key);

/* Notes a rank's next step. If it is the rank's first in that sequence, it has index first. */
weir_status weir_sequences_follow(struct sequences *sequences, struct summary *rank, struct sequence_key key,
                                  uint64_t first, const struct step *step);

/* Where ranks first differ. */
struct divergence {
    struct sequence_key key;
    uint64_t index;
    struct step usual;  /* of the largest party */
    size_t usual_count; /* its ranks */
    bool tied;          /* another party is as large */
};

/* Gives false if all agree. Placements come first, being the likelier cause. */
bool weir_sequences_diverge(const struct sequences *sequences, struct summary *const *ranks, size_t count,
                            struct divergence *divergence);

/* What a rank did there; NULL if its trace does not reach that step. */
const struct step *weir_divergence_step(const struct sequences *sequences,
                                        const struct divergence *divergence, const struct summary *rank);

bool weir_steps_agree(struct sequence_key key, const struct step *a, const struct step *b);

#endif
