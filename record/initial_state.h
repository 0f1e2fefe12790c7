/* The state of a device at the start of a recording, as events that could have led to it. */
#ifndef WEIR_RECORD_INITIAL_STATE_H
#define WEIR_RECORD_INITIAL_STATE_H

#include "pools/device.h"

/* With the lock held: starts the device's trace. With in_use set, its state is emitted first. */
void weir_device_start_trace(struct device *device, struct timebase timebase, bool in_use);

#endif
