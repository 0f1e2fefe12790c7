/* The captures that are running, and the wrappers of every call that begins or ends one.
 *
 * A capture is told of before it begins and after it has ended. A call that fails may or may not have ended
 * one, even another stream's, so after that the driver is asked about each. A capture whose stream, thread or
 * context is gone can never give a graph, and counts as ended.
 *
 * Its lock is taken before the lineage's. The only driver call made under it is that question. */
#ifndef WEIR_SHIM_CAPTURES_H
#define WEIR_SHIM_CAPTURES_H

#include <stdint.h>

void captures_start(void);
uint64_t captures_seen(void);
void captures_forget_in_child(void);

#endif
