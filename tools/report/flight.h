/* Work in flight and held blocks on one device: who held what for how long, and what never ended.
 *
 * A held block is charged to the latest unfinished work that uses it, or else to the latest other stream that
 * was recorded on it. Finished work is forgotten. */
#ifndef WEIR_TOOLS_REPORT_FLIGHT_H
#define WEIR_TOOLS_REPORT_FLIGHT_H

#include "base/slab.h"
#include "tools/report/breakdown.h"
#include "tools/report/sequences.h"

struct flight {
    const struct names *names;
    struct summary *summary;
    struct sequences *sequences;
    ARRAY_OF(struct lane) streams;
    struct table works, holds, accounts; /* by sequence number, block and holder */
    struct slab work_slab, hold_slab, account_slab;
    uint64_t work_base; /* how many items came before the trace began */
    bool seen_work;
    uint64_t polled_at;
    struct stall failure; /* the first */
};

weir_status weir_flight_init(struct flight *flight, const struct names *names, struct summary *summary,
                             struct sequences *sequences);
void weir_flight_destroy(struct flight *flight);

/* Takes any event, and ignores those that are not about streams, work or the end of a block. */
weir_status weir_flight_note(struct flight *flight, const struct event *event, struct trace_block *block);

/* Fills in the summary's holders and stalls. */
weir_status weir_flight_finish(struct flight *flight);

#endif
