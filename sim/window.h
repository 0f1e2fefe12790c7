/* Symmetric windows. The n-th calls of all ranks make one window.
 *
 * One thread may play every rank, so a call waits for the others only if the communicator says that each has
 * its own. Otherwise a missing call shows at the next collective. The machine's lock is held, except while a
 * call waits. */
#ifndef WEIR_SIM_WINDOW_H
#define WEIR_SIM_WINDOW_H

#include "sim/comm.h"

/* Whether comm's latest window call must still wait for another rank's. */
bool weir_sim_window_awaits_ranks(const struct sim_comm *comm);

void weir_sim_windows_install(weir_driver *driver);

#endif
