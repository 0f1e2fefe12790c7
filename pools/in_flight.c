#include "pools/in_flight.h"

#include "alloc/holes.h"

/* How many of the newest held blocks are looked at. */
enum {
    SURPLUS_SEARCH = 64
};

static uint64_t unused_bytes(const struct device *device)
{
    const weir_stats *stats = &device->stats[WEIR_POOL_COMPUTE];
    return stats_current(stats, WEIR_GAUGE_RESERVED_BYTES) - stats_current(stats, WEIR_GAUGE_LIVE_BYTES);
}

/* A stream that feeds others loses its overlap with them if it waits for the buffers that it has just sent.
 * That is so only while the pool has little else to wait for. */
uint64_t weir_in_flight_allowance(const struct device *device, const struct stream *stream, uint64_t size)
{
    uint64_t buffers = device->options.in_flight, buffer = min_u64(size, stream->sent_size);
    if (size > 2 * buffer || unused_bytes(device) > (2 * buffers + 1) * buffer)
        return 0;
    uint64_t in_flight = held_bytes(device) + weir_holes_foreign_bytes(&device->heap, stream);
    return min_u64(buffers * buffer, in_flight);
}

bool weir_in_flight_surplus(const struct device *device, uint64_t size)
{
    const struct list *held = &device->uses.held;
    uint64_t needed = max_u64(device->options.in_flight, 1), newer = 0, searched = 0;
    for (struct list *link = held->prev; link != held && searched++ < SURPLUS_SEARCH; link = link->prev) {
        const struct buffer *buffer = buffer_of(link);
        if (buffer->bound || 2 * buffer->size < size)
            continue;
        if (newer++ >= needed && weir_buffer_awaitable(&device->uses, buffer))
            return true;
    }
    return false;
}
