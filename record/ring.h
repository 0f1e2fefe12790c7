/* A device's latest events, for an out of memory. The recorder feeds it the turns that it takes from the
 * trace buffer, so it costs the allocating threads nothing. The oldest event moves into the past, which keeps
 * the state at the ring's start, and an EVENT_OUT_OF_MEMORY writes both as a recording of their own. The
 * recorder's lock guards it. */
#ifndef WEIR_RECORD_RING_H
#define WEIR_RECORD_RING_H

#include "record/file.h"
#include "stats/trace_buffer.h"

enum {
    RING_FILES_KEPT = 4 /* for each device */
};

/* Where a recorder's rings are written. */
struct ring_output {
    struct keeper *keeper;
    char folder[PATH_MAX];
    uint32_t next_number;
    bool warned;
};

struct ring;

/* size is not 0. */
weir_status weir_ring_open(uint32_t device, uint64_t size, struct ring **opened);

/* NULL is accepted. The files stay. */
void weir_ring_close(struct ring *ring);

void weir_ring_feed(struct ring *ring, struct turn turn, struct ring_output *output,
                    const struct heading *heading);

/* The file of the latest out of memory, or NULL if it has none. */
const char *weir_ring_path(const struct ring *ring);

#endif
