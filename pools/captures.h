/* Whether a graph may be being captured, as far as Weir can see: inside a bracket, or on a retained stream.
 * Whatever may wait for the whole device asks first, since that would invalidate the capture. The device's
 * lock is held. */
#ifndef WEIR_POOLS_CAPTURES_H
#define WEIR_POOLS_CAPTURES_H

#include "pools/device.h"

static inline weir_status device_may_be_capturing(struct device *device, bool *capturing)
{
    struct streams *streams = &device->streams;
    *capturing = streams->captures != 0;
    for (struct list *link = streams->all.next; link != &streams->all && !*capturing; link = link->next)
        if (stream_of(link)->retains && !stream_of(link)->foreign)
            WEIR_TRY(weir_stream_capturing(streams, stream_of(link), capturing));
    return WEIR_OK;
}

#endif
