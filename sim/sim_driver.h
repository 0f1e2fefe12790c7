/* The simulator's filling of the driver table. */
#ifndef WEIR_SIM_SIM_DRIVER_H
#define WEIR_SIM_SIM_DRIVER_H

#include <weir/sim.h>

#include "device/driver.h"

/* The table belongs to sim, so closing it does nothing. */
weir_driver *weir_sim_driver(weir_sim *sim);

#endif
