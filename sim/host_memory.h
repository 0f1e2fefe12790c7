/* Page-locked host memory.
 *
 * It is real memory, so a program may write to it, and it is also a mapping that kernels of every device may
 * use. Kernels see the simulated words and not the real ones. The host's accesses are judged when they are
 * declared: one races with every kernel that the host has not seen end. Unlocking waits for every device
 * and harms no capture, like the real call. Each entry point takes the machine's lock. */
#ifndef WEIR_SIM_HOST_MEMORY_H
#define WEIR_SIM_HOST_MEMORY_H

#include "sim/machine.h"

void weir_sim_host_memory_install(weir_driver *driver);

/* Comes before the end of the device's memory, which would take these mappings for its own. */
void weir_sim_host_memory_destroy(weir_sim *sim);

#endif
