/* Plays a trace's steps on one retained stream of a simulated GPU, through the public API. A table maps each
 * live id to its block. A replayer belongs to one thread. */
#ifndef WEIR_TOOLS_REPLAYER_H
#define WEIR_TOOLS_REPLAYER_H

#include <weir/sim.h>

#include "base/table.h"
#include "tools/trace/text.h"

struct replay_figures {
    uint64_t allocations, frees;
    uint64_t skipped_frees;       /* of ids that were not live */
    uint64_t peak_live_bytes;     /* as requested */
    uint64_t peak_reserved_bytes; /* as the simulated device counts them, like map_calls */
    uint64_t map_calls, page_moves;
};

struct replayer {
    weir_sim *sim;
    weir_allocator *allocator;
    weir_stream stream;
    struct table blocks;
    uint64_t live_bytes;
    struct replay_figures figures;
};

/* weir_replayer_destroy is due even if this fails. */
weir_status weir_replayer_start(struct replayer *replayer, uint64_t capacity);

/* Allocating an id that is live is WEIR_ERROR_INVALID_ARGUMENT. */
weir_status weir_replayer_play(struct replayer *replayer, const struct trace_step *step);

/* Completes the figures, then checks the heap and shuts the allocator down. Fails if the simulator has found
 * anything wrong. */
weir_status weir_replayer_finish(struct replayer *replayer);

void weir_replayer_destroy(struct replayer *replayer);

#endif
