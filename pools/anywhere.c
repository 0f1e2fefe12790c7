#include "pools/anywhere.h"

weir_status weir_anywhere_stream(struct device *device, weir_stream *handle)
{
    weir_driver *driver = device->driver;
    if (!device->anywhere) {
        WEIR_TRY(driver->stream_create(driver, device->ordinal, handle));
        device->anywhere = *handle;
    }
    *handle = device->anywhere;
    if (weir_table_get(&device->streams.retained, (uintptr_t)*handle))
        return WEIR_OK;
    if (!device->streams.context_fence)
        WEIR_TRY(weir_device_retain(device, NULL));
    return weir_device_retain(device, *handle);
}

weir_status weir_anywhere_destroy(struct device *device)
{
    weir_driver *driver = device->driver;
    return device->anywhere ? driver->stream_destroy(driver, device->ordinal, device->anywhere) : WEIR_OK;
}
