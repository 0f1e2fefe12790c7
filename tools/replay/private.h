/* Replays a private pool, which is made at its first use.
 *
 * A block that was restored at an address goes to the same offset of the replay's segment, which is known
 * from that segment's first block. The segments of a pool that is older than the trace are reserved even
 * where they hold no block, since a graph may write there. */
#ifndef WEIR_TOOLS_REPLAY_PRIVATE_H
#define WEIR_TOOLS_REPLAY_PRIVATE_H

#include "base/list.h"
#include "tools/replay/replayer.h"

struct replayed_private {
    weir_private_pool *handle;
    uint32_t flags;
    uint32_t stream;      /* of its latest block */
    struct list segments; /* as the trace has them, oldest first */
};

weir_status weir_replay_private_flags(struct replayed_private *pool, uint32_t flags);
weir_status weir_replay_private_release(struct replayed_private *pool);
void weir_replay_private_forget(struct replayed_private *pool);

/* *pointer is NULL if the block was borrowed, and the pool has no room now. */
weir_status weir_replay_private_alloc(struct replayer *replayer, struct replayed_private *pool,
                                      const struct event *event, void **pointer);

/* EVENT_MAP or EVENT_UNMAP. */
weir_status weir_replay_private_segment(struct replayer *replayer, struct replayed_private *pool,
                                        const struct event *event);

/* Grows the pool to the size that it has in the trace, with a block that is freed at once. */
weir_status weir_replay_private_fill(struct replayer *replayer, struct replayed_private *pool);

#endif
