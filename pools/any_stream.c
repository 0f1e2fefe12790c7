#include "pools/any_stream.h"

#include "pools/stream_lookup.h"

weir_status weir_any_stream(struct device *device, weir_stream *handle)
{
    WEIR_TRY(weir_device_own_stream(device, &device->any_stream));
    *handle = device->any_stream;
    if (weir_table_get(&device->streams.retained, (uintptr_t)*handle))
        return WEIR_OK;

    WEIR_TRY(weir_device_retain(device, *handle));
    streams_retained(&device->streams, *handle)->grace.nobodys = true;
    return WEIR_OK;
}
