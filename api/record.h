/* What the other entry points do to an allocator's recording. */
#ifndef WEIR_API_RECORD_H
#define WEIR_API_RECORD_H

#include "api/allocator.h"

/* With the allocator's lock held, before a new device is published. The first one starts what the options ask
 * for. */
weir_status weir_record_device(weir_allocator *allocator, struct device *device);

void weir_record_close(weir_allocator *allocator);

/* device_leave, for a call that may have emitted an out-of-memory event, which is written before it returns.
 */
weir_status weir_leave_exhausted(weir_allocator *allocator, struct device *device);

static inline weir_status allocation_leave(weir_allocator *allocator, struct device *device,
                                           weir_status status)
{
    return status == WEIR_ERROR_OUT_OF_MEMORY ? weir_leave_exhausted(allocator, device)
                                              : device_leave(device, status);
}

#endif
