/* A communication pool's latest allocations and frees, and trying them again in a segment that exists only on
 * paper. Blocks cannot move, so a segment as large as their peak may not hold them, and this tells whether
 * one does. Like placement, it depends on the calls alone. */
#ifndef WEIR_POOLS_REHEARSAL_H
#define WEIR_POOLS_REHEARSAL_H

#include "pools/segments.h"

enum {
    SCRIPT_CUES = 8192
};

struct script_cue {
    uint64_t size;    /* of an allocation; 0 in a free */
    uint64_t of, age; /* of a free: its allocation's cue, and its own number */
    enum block_class class;
    bool freed;
};

struct script {
    uint64_t first, end; /* cues are numbered for good, and n is at n % SCRIPT_CUES */
    struct script_cue *cues;
};

weir_status weir_script_init(struct script *script);
void weir_script_destroy(struct script *script);

void weir_script_note_take(struct script *script, struct piece *piece, enum block_class class);
void weir_script_note_free(struct script *script, const struct piece *piece);

/* Whether one reserved segment of size bytes would have held the blocks that have come and gone. */
weir_status weir_script_rehearse(const struct script *script, uint64_t size, bool *fits);

#endif
