#include "pools/anywhere.h"

static weir_status retain(struct device *device, weir_stream handle)
{
    struct stream *stream;
    WEIR_TRY(weir_device_stream(device, handle, &stream));
    return weir_stream_retain(&device->streams, stream, handle);
}

weir_status weir_anywhere_stream(struct device *device, weir_stream *handle)
{
    weir_driver *driver = device->driver;
    if (!device->anywhere) {
        WEIR_TRY(driver->stream_create(driver, device->ordinal, handle));
        device->anywhere = *handle;
    }
    *handle = device->anywhere;
    return weir_table_get(&device->streams.retained, (uintptr_t)*handle) ? WEIR_OK : retain(device, *handle);
}

weir_status weir_anywhere_destroy(struct device *device)
{
    weir_driver *driver = device->driver;
    return device->anywhere ? driver->stream_destroy(driver, device->ordinal, device->anywhere) : WEIR_OK;
}
