/* A log of a communication pool's latest allocations and frees, and a dry run of them in a segment that
 * exists only on paper. Blocks cannot move, so a segment as large as their peak may not hold them, and this
 * tells whether one does. Like placement, it depends on the calls alone. */
#ifndef WEIR_POOLS_COMM_DRY_RUN_H
#define WEIR_POOLS_COMM_DRY_RUN_H

#include "pools/comm/segments.h"

enum {
    LOGGED_CALLS = 8192
};

struct logged_call {
    uint64_t size;    /* of an allocation; 0 in a free */
    uint64_t of, age; /* of a free: its allocation's call, and its own number */
    enum block_class class;
    bool freed;
};

struct call_log {
    uint64_t first, end; /* calls are numbered for good, and n is at n % LOGGED_CALLS */
    struct logged_call *calls;
};

weir_status weir_call_log_init(struct call_log *call_log);
void weir_call_log_destroy(struct call_log *call_log);

void weir_call_log_note_take(struct call_log *call_log, struct piece *piece, enum block_class class);
void weir_call_log_note_free(struct call_log *call_log, const struct piece *piece);

/* Whether one reserved segment of size bytes would have held the blocks that have come and gone. */
weir_status weir_dry_run(const struct call_log *call_log, uint64_t size, bool *fits);

#endif
