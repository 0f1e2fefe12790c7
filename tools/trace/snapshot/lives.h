/* Matches a device's entries and final blocks into the lives of blocks, in one pass.
 *
 * The trace is a ring, so a block whose first entry is not its allocation, or that has no entry, lived before
 * the trace began. A free is held if its completion comes later than the next entry, or never comes and the
 * block is still pending at the end. Any kind of entry may have been left out of the trace. Zeroed lives are
 * empty. They belong to one thread. */
#ifndef WEIR_TOOLS_TRACE_SNAPSHOT_LIVES_H
#define WEIR_TOOLS_TRACE_SNAPSHOT_LIVES_H

#include "tools/trace/snapshot/dump.h"

enum effect {
    EFFECT_NONE,
    EFFECT_ALLOCATE,
    EFFECT_REPLACE, /* an allocation where a block is live, whose free is missing */
    EFFECT_FREE,
    EFFECT_HOLD,
    EFFECT_RETURN
};

struct life {
    const struct record *first;
    uint32_t final;   /* its block at the end, from 1, or 0 */
    uint32_t request; /* the entry that freed it, from 1, or 0 */
    uint32_t tag, site;
    bool earlier, held_earlier, ended;
};

struct lives {
    ARRAY_OF(struct life) all; /* in the order of their first records */
    uint8_t *effects;          /* an enum effect for each entry */
};

weir_status weir_lives_match(struct lives *lives, const struct device_dump *device);
void weir_lives_destroy(struct lives *lives);

#endif
