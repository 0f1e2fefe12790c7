#include "pools/device.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "debug/leaks.h"
#include "ipc/import.h"
#include "pools/block.h"
#include "pools/peers.h"
#include "pools/private/memory.h"
#include "pools/wait.h"

enum {
    FEWEST_STREAMS = 64
};

weir_status weir_device_open(weir_driver *driver, int ordinal, const struct weir_options *options,
                             struct pressure_callback *_Atomic *callbacks, struct device **opened)
{
    struct weir_device_info info;
    WEIR_TRY(driver->device_open(driver, ordinal, &info));
    struct device *device = calloc(1, sizeof *device);
    if (!device)
        return WEIR_FAIL_HOST_MEMORY();
    device->driver = driver;
    device->ordinal = ordinal;
    device->has_context_fence = info.has_context_fence;
    device->options = *options;
    device->callbacks = callbacks;
    device->stream_limit = FEWEST_STREAMS;
    device->block_slab = SLAB_OF(struct block);
    weir_streams_init(&device->streams, driver, ordinal, &device->stats[WEIR_POOL_COMPUTE],
                      info.has_context_fence && options->context_fence);
    weir_uses_init(&device->uses, &device->streams);
    weir_works_init(&device->works, &device->uses);
    weir_heap_init(&device->heap, &device->streams, &info, sizeof(struct block));
    device->heap.guarded = options->debug_guard;
    weir_registry_init(&device->registry, driver, ordinal);
    list_init(&device->comm_pools);
    list_init(&device->private_pools);
    device->part_slab = SLAB_OF(struct part);
    device->stats[WEIR_POOL_COMM].total = device->stats[WEIR_POOL_PRIVATE].total =
        &device->stats[WEIR_POOL_ALL];
    weir_comm_pool *pool;
    weir_status status = weir_comm_pool_open(device, WEIR_COMM_REGISTERED, &pool);
    if (status != WEIR_OK) {
        (void)weir_device_close(device);
        return status;
    }
    weir_leaks_watch(device);
    *opened = device;
    return WEIR_OK;
}

weir_status weir_device_own_stream(struct device *device, weir_stream *own)
{
    weir_stream handle = *own;
    if (!handle)
        WEIR_TRY(device->driver->stream_create(device->driver, device->ordinal, &handle));
    *own = handle;
    return WEIR_OK;
}

static weir_status destroy_own_stream(struct device *device, weir_stream own)
{
    return own ? device->driver->stream_destroy(device->driver, device->ordinal, own) : WEIR_OK;
}

weir_status weir_device_close(struct device *device)
{
    weir_leaks_end(device);
    device_lock(device);
    weir_status status = device_usable(device);
    device->streams.captures = 0;
    if (!list_empty(&device->private_pools)) /* a graph may be running on freed blocks */
        timeline_fence(&device->streams.clock, &device->streams.everything);
    if (status == WEIR_OK)
        status = weir_wait_for_all_fences(device);
    device_unlock(device);
    if (status != WEIR_OK && !weir_wait_for_device(device->driver, device->ordinal, &status))
        return status;

    weir_keep_failure(&status, weir_imports_destroy(device));
    weir_keep_failure(&status, weir_peers_destroy(device));
    weir_keep_failure(&status, destroy_own_stream(device, device->any_stream));
    weir_keep_failure(&status, destroy_own_stream(device, device->poisoner));
    weir_registry_destroy(&device->registry);
    LIST_EACH_SAFE (link, &device->comm_pools)
        weir_keep_failure(&status, weir_comm_pool_close(comm_pool_of(link)));
    LIST_EACH_SAFE (link, &device->private_pools)
        weir_keep_failure(&status, weir_private_pool_close(private_pool_of(link)));
    weir_slab_destroy(&device->part_slab);
    weir_keep_failure(&status, weir_heap_destroy(&device->heap));
    weir_plan_destroy(&device->plan);
    weir_works_destroy(&device->works);
    weir_uses_destroy(&device->uses);
    weir_streams_destroy(&device->streams);
    weir_index_destroy(&device->blocks);
    weir_slab_destroy(&device->block_slab);
    free(device);
    return status;
}

void weir_device_start_total(struct device *device)
{
    weir_stats *compute = &device->stats[WEIR_POOL_COMPUTE], *total = &device->stats[WEIR_POOL_ALL];
    if (!compute->total)
        memcpy(total->gauges, compute->gauges, sizeof total->gauges);
    compute->total = total;
}

static weir_status forget_unused_streams(struct device *device)
{
    WEIR_TRY(weir_reclaim(device));
    LIST_EACH_SAFE (link, &device->streams.all)
        if (weir_stream_unused(stream_of(link)) && weir_heap_dismiss(stream_of(link)))
            weir_stream_forget(&device->streams, stream_of(link));
    device->stream_limit = max_u64(2 * device->streams.by_id.count, FEWEST_STREAMS);
    return WEIR_OK;
}

weir_status weir_device_stream(struct device *device, weir_stream handle, struct stream **stream)
{
    if (device->streams.by_id.count > device->stream_limit)
        WEIR_TRY(forget_unused_streams(device));
    WEIR_TRY(weir_stream_find(&device->streams, handle, stream));
    return (*stream)->free_list ? WEIR_OK : weir_heap_admit(*stream);
}

weir_status weir_device_refuse_capture(struct device *device, struct stream *stream)
{
    /* Any other was found by asking the driver for its id, which is refused during a capture. */
    bool unasked = stream->retains || stream->legacy;
    return unasked ? weir_stream_refuse_capture(&device->streams, stream) : WEIR_OK;
}

weir_status weir_device_working_stream(struct device *device, weir_stream handle, struct stream **stream)
{
    WEIR_TRY(weir_device_stream(device, handle, stream));
    return weir_device_refuse_capture(device, *stream);
}

weir_status weir_device_note(struct device *device, weir_status status)
{
    if (status == WEIR_ERROR_DEVICE_LOST && !device->lost[0])
        snprintf(device->lost, sizeof device->lost, "device %d is lost: %s", device->ordinal,
                 weir_last_error());
    return status;
}

static weir_status expect_bytes(const char *what, uint64_t found, uint64_t counted)
{
    if (found != counted)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                         "heap check failed: %s hold %" PRIu64 " bytes, and the gauge says %" PRIu64, what,
                         found, counted);
    return WEIR_OK;
}

static weir_status check_live_blocks(const struct device *device, uint64_t *bytes)
{
    *bytes = 0;
    for (const struct block *block = NULL; (block = weir_block_next(device, block));) {
        const struct span *span = block->span;
        if (block->buffer.freed || device_block(device, block->address) != block ||
            (span && (span->state != SPAN_USED || span->address != block->address ||
                      span->size != block->buffer.size)))
            return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                             "heap check failed: the block at %#" PRIx64 " is not sound", block->address);
        if (span && device->heap.guarded && !span_is_below_gap(span))
            return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                             "heap check failed: the block at %#" PRIx64 " has no guard", block->address);
        *bytes += block->buffer.size;
    }
    return WEIR_OK;
}

weir_status weir_device_check(struct device *device)
{
    uint64_t bytes;
    WEIR_TRY(check_live_blocks(device, &bytes));
    WEIR_TRY(expect_bytes("live blocks", bytes, device_total(device, WEIR_GAUGE_LIVE_BYTES)));
    WEIR_TRY(weir_heap_check(&device->heap, &bytes));
    WEIR_TRY(expect_bytes("used spans", bytes,
                          stats_current(&device->stats[WEIR_POOL_COMPUTE], WEIR_GAUGE_ACTIVE_BYTES)));
    bytes = 0;
    LIST_EACH (link, &device->private_pools)
        WEIR_TRY(weir_private_pool_check(private_pool_of(link), &bytes));
    WEIR_TRY(expect_bytes("private blocks", bytes,
                          stats_current(&device->stats[WEIR_POOL_PRIVATE], WEIR_GAUGE_ACTIVE_BYTES)));
    bytes = 0;
    LIST_EACH (link, &device->comm_pools)
        WEIR_TRY(weir_segments_check(&comm_pool_of(link)->segments, &bytes));
    return expect_bytes("segments' blocks", bytes,
                        stats_current(&device->stats[WEIR_POOL_COMM], WEIR_GAUGE_ACTIVE_BYTES));
}

weir_status weir_device_retain(struct device *device, weir_stream handle)
{
    struct stream *stream;
    weir_status status = weir_device_stream(device, handle, &stream);
    if (status == WEIR_ERROR_CAPTURING)
        status = weir_stream_add_nameless(&device->streams, handle, &stream);
    return status == WEIR_OK ? weir_stream_retain(&device->streams, stream, handle) : status;
}
