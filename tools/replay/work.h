/* Replays the work hooks. An item is remembered while a later hook could matter, and hooks on any other are
 * skipped. Work whose fence the recording saw pass ends by that fence, at the pace's time; other work that
 * ended was said to have completed. */
#ifndef WEIR_TOOLS_REPLAY_WORK_H
#define WEIR_TOOLS_REPLAY_WORK_H

#include "tools/replay/replayer.h"

/* The buffers come first, for the deferred EVENT_WORK. */
weir_status weir_replay_work_buffer(struct replayer *replayer, struct trace_block *block);
weir_status weir_replay_work(struct replayer *replayer, const struct event *event);

/* EVENT_WORK_ENQUEUED, EVENT_WORK_WAITED, EVENT_WORK_RETIRED or EVENT_WORK_ENDED. */
weir_status weir_replay_hook(struct replayer *replayer, const struct event *event);

void weir_replay_forget_work(struct replayer *replayer);

#endif
