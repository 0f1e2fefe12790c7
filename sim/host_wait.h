/* The host's waits, which are all that moves virtual time, and deadlock.
 *
 * A wait is stuck when no operation runs. Another thread may be about to open a gate or enqueue its rank's
 * collective, so once a second thread has used the machine, a stuck wait sleeps in real time, and is a
 * deadlock only after a second in which no operation was enqueued or ended. The machine's lock is released
 * while it sleeps. */
#ifndef WEIR_SIM_HOST_WAIT_H
#define WEIR_SIM_HOST_WAIT_H

#include "sim/machine.h"

/* How long a wait has been stuck. Counting naps, and not reading a clock, spares a process that was stopped.
 */
struct sim_stall {
    uint64_t progress;
    unsigned naps;
};

/* Gives other threads a moment to end a stuck wait. False once there is no more hope of that. */
bool weir_sim_give_grace(weir_sim *sim, struct sim_stall *stall);

/* With the lock held. It harms no capture. */
weir_status weir_sim_await_devices(weir_sim *sim);

void weir_sim_host_waits_install(weir_driver *driver);

#endif
