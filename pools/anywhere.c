#include "pools/anywhere.h"

weir_status weir_anywhere_stream(struct device *device, weir_stream *handle)
{
    WEIR_TRY(weir_device_own_stream(device, &device->anywhere));
    *handle = device->anywhere;
    if (weir_table_get(&device->streams.retained, (uintptr_t)*handle))
        return WEIR_OK;
    if (!device->streams.context_fence)
        WEIR_TRY(weir_device_retain(device, NULL));
    return weir_device_retain(device, *handle);
}
