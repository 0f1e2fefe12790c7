/* The simulator's filling of the driver table. */
#ifndef WEIR_SIM_SIM_DRIVER_H
#define WEIR_SIM_SIM_DRIVER_H

#include <weir/sim.h>

#include "device/driver.h"

/* The table belongs to sim, so closing it does nothing. */
weir_driver *weir_sim_driver(weir_sim *sim);

/* For a test that knows that another thread will end each stuck wait: that thread then has minutes, and not a
 * second, before the wait is a deadlock. */
void weir_sim_set_patient(weir_sim *sim, bool patient);

#endif
