/* The one kernel that the driver table launches. The program's are in <weir/sim.h>. */
#ifndef WEIR_SIM_KERNELS_H
#define WEIR_SIM_KERNELS_H

#include "device/driver.h"

void weir_sim_kernels_install(weir_driver *driver);

#endif
