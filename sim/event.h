/* Events, the program's and the allocators'. A record keeps the stream's point and enqueues nothing, so it
 * takes constant time, and on an idle stream is done at once. Only a timer's record is an operation, which
 * notes the time. The machine's lock is held. */
#ifndef WEIR_SIM_EVENT_H
#define WEIR_SIM_EVENT_H

#include "sim/machine.h"

void weir_sim_events_install(weir_driver *driver);
void weir_sim_events_destroy(weir_sim *sim);

#endif
