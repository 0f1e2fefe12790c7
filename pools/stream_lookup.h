/* Finding the record of the stream that a call names. */
#ifndef WEIR_POOLS_STREAM_LOOKUP_H
#define WEIR_POOLS_STREAM_LOOKUP_H

#include "pools/device.h"

/* Finds a stream's record, and gives it a free list. This may forget unused records, so whoever keeps one
 * across another such call, or across a wait, holds a reference. */
weir_status weir_device_stream(struct device *device, weir_stream handle, struct stream **stream);

/* The same, for a stream that the call works on: WEIR_ERROR_CAPTURING if it is capturing. */
weir_status weir_device_working_stream(struct device *device, weir_stream handle, struct stream **stream);

/* Its second half, for a stream that has just been found. */
weir_status weir_device_refuse_capture(struct device *device, struct stream *stream);

/* Accepts a capturing stream. */
weir_status weir_device_retain(struct device *device, weir_stream handle);

#endif
