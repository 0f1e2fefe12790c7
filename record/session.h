/* Joining an allocator's devices to its recorder, which is opened at the first need. The allocator's lock is
 * held. */
#ifndef WEIR_RECORD_SESSION_H
#define WEIR_RECORD_SESSION_H

#include "pools/device.h"
#include "record/recorder.h"

/* What a recording needs of an allocator. */
struct record_source {
    struct recorder *_Atomic *recorder;
    const struct weir_options *options;
    weir_driver *driver;
    bool simulated;
    struct device *_Atomic *devices; /* each NULL until it starts */
    int device_count;
};

/* Before a new device is published. The first one starts what the options ask for. */
weir_status weir_session_add_device(const struct record_source *source, struct device *device);

weir_status weir_session_start(const struct record_source *source, const char *folder);

/* Needs no lock. Gives the recorder, or NULL if it is a parent's: a child that was forked before the driver
 * started may use the allocator, but not that. */
struct recorder *weir_recorder_own(struct recorder *recorder);

#endif
