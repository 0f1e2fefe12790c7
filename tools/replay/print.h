/* Prints a replay's answers, for people or as JSON. The first is the base, and the rest are its variants. */
#ifndef WEIR_TOOLS_REPLAY_PRINT_H
#define WEIR_TOOLS_REPLAY_PRINT_H

#include "tools/replay/figures.h"

struct results {
    const struct trace_facts *facts;
    const struct question *question;
    bool smallest;
    size_t count;
    const char *const *variants; /* the options of each answer; "" for the base */
    const struct answer *answers;
};

void weir_replay_print_json(const struct results *results);
void weir_replay_print_text(const struct results *results);

#endif
