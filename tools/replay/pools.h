/* Replays pools other than the compute pool, trims and communicators.
 *
 * A pool is made at its first use, and a communicator has this one rank. A symmetric pool places blocks as a
 * registered one does in its reserved segments, so it is replayed as one. */
#ifndef WEIR_TOOLS_REPLAY_POOLS_H
#define WEIR_TOOLS_REPLAY_POOLS_H

#include "tools/replay/replayer.h"

/* EVENT_POOL, EVENT_POOL_END, EVENT_RESET or EVENT_ATTACH. */
weir_status weir_replay_pool(struct replayer *replayer, const struct event *event);

/* These two are for any pool but the compute pool. The second takes an EVENT_MAP or an EVENT_UNMAP. */
weir_status weir_replay_pool_alloc(struct replayer *replayer, const struct event *event, void **pointer);
weir_status weir_replay_segment(struct replayer *replayer, const struct event *event);

/* Follows the state at the start of a trace. */
weir_status weir_replay_fill_pools(struct replayer *replayer);

weir_status weir_replay_reserve(struct replayer *replayer, const struct event *event);
weir_status weir_replay_trim(struct replayer *replayer, const struct event *event);
weir_status weir_replay_detach(struct replayer *replayer, const struct event *event);

bool weir_replay_is_comm_pool(const struct replayer *replayer, uint32_t number);

/* NULL unless that communicator is attached to some pool. */
weir_comm weir_replay_comm(const struct replayer *replayer, uint64_t number);

/* The first comes before the allocator's end, and the second after it. */
void weir_replay_abort_comms(struct replayer *replayer);
void weir_replay_forget_pools(struct replayer *replayer);

#endif
