/* Putting a device together from its pools and the parts above them, and taking it apart. No lock is held. */
#ifndef WEIR_API_DEVICE_SETUP_H
#define WEIR_API_DEVICE_SETUP_H

#include "ipc/import.h"

weir_status weir_device_open(weir_driver *driver, int ordinal, const struct weir_options *options,
                             struct pressure_callback *_Atomic *callbacks, struct device **opened);

/* Goes on past a failure, and returns it. */
weir_status weir_device_close(struct device *device);

struct imports *weir_device_imports(struct device *device);

#endif
