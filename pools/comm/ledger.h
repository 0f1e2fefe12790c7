/* What a communication pool has placed: a running digest, and a ring of the latest allocations, with which
 * ranks find where they diverged. */
#ifndef WEIR_POOLS_COMM_LEDGER_H
#define WEIR_POOLS_COMM_LEDGER_H

#include <weir/comm.h>

struct placement {
    uint64_t segment, offset, size;
    uint64_t digest_before, digest_after;
};

struct ledger {
    uint64_t digest, count;
    uint64_t capacity;
    struct placement *ring; /* allocation n, counted from 1, is at n % capacity */
};

weir_status weir_ledger_init(struct ledger *ledger, uint64_t capacity);
void weir_ledger_destroy(struct ledger *ledger);
void weir_ledger_restart(struct ledger *ledger);
weir_status weir_ledger_copy(const struct ledger *ledger, struct ledger *copy);

void weir_ledger_note_block(struct ledger *ledger, uint64_t segment, uint64_t offset, uint64_t size);

/* size is 0 for a segment that is released. */
void weir_ledger_note_segment(struct ledger *ledger, uint64_t segment, uint64_t size);

/* Runs with no lock, on a copy. Every rank makes the same number of exchanges and reaches the same verdict.
 */
weir_status weir_ledger_compare(const struct ledger *ledger, int ranks, weir_all_gather all_gather,
                                void *context);

#endif
