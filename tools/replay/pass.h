/* Answers a question with one pass over a trace, in which each device has a replayer. The first out of memory
 * ends it.
 *
 * Whether the job went on after a failed request is known only at the end. If it did not, and the question
 * includes that request, the pass is made again, and later ones know. A reading belongs to one thread. */
#ifndef WEIR_TOOLS_REPLAY_PASS_H
#define WEIR_TOOLS_REPLAY_PASS_H

#include "tools/replay/figures.h"

struct reading {
    struct trace *trace;
    bool progress; /* also if stderr is no terminal */
    unsigned passes;
    char label[32];
    struct {
        bool known;
        uint64_t allocations;
    } fatal[TRACE_DEVICE_LIMIT];
    bool placed; /* the latest failure is that of the event at weir_trace_where */
};

/* Running out of memory is an answer, and no failure. */
weir_status weir_replay_pass(struct reading *reading, const struct question *question, struct answer *answer);

#endif
