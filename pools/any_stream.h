/* Blocks that are allocated with no stream in mind.
 *
 * They are allocated on a stream of Weir's own that never has work, and none goes back to that stream before
 * its users have ended. So all that it can take is memory that is safe on every stream. */
#ifndef WEIR_POOLS_ANY_STREAM_H
#define WEIR_POOLS_ANY_STREAM_H

#include "pools/device.h"

/* Makes and retains that stream at the first call. */
weir_status weir_any_stream(struct device *device, weir_stream *handle);

#endif
