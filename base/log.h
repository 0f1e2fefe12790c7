/* Messages that have no caller to return to. They go to the handler of weir_set_log_handler. */
#ifndef WEIR_BASE_LOG_H
#define WEIR_BASE_LOG_H

#include <weir/status.h>

__attribute__((format(printf, 2, 3), cold)) void weir_log(weir_log_level level, const char *format, ...);

#endif
