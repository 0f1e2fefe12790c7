/* The options of a replay: the recorded ones, then WEIR_CONF, then the question's. Those that reach outside
 * the process, to record, publish or load, are always off. Nothing here keeps state. */
#ifndef WEIR_TOOLS_REPLAY_CONF_H
#define WEIR_TOOLS_REPLAY_CONF_H

#include "base/options.h"
#include "tools/replay/figures.h"

/* recorded is an EVENT_OPTIONS, or NULL. The caller frees *conf, which is set only on success. */
weir_status weir_replay_conf(const struct question *question, const struct event *recorded,
                             bool context_fence, char **conf, struct weir_options *options);

#endif
