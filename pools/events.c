#include "pools/events.h"

#include <stdio.h>
#include <string.h>

#include "base/hints.h"

static const char *const placement_options[] = {"limit",        "slack",    "max_slack",     "in_flight",
                                                "wait_timeout", "max_page", "context_fence", "comm_pool"};

uint32_t weir_comm_pool_number(weir_comm_pool *pool)
{
    struct trace_buffer *trace = device_trace(pool->device);
    if (!pool->number) {
        pool->number = ++trace->pools;
        EMIT(trace, EVENT_POOL, .pool = pool->number, .extra = pool->bit == DEFAULT_POOL_BIT,
             .value = pool->kind == WEIR_COMM_SYMMETRIC ? POOL_KIND_SYMMETRIC : POOL_KIND_REGISTERED);
    }
    return pool->number;
}

void weir_emit_private_pool(weir_private_pool *pool)
{
    struct trace_buffer *trace = device_trace(pool->device);
    if (!trace_running(trace))
        return;
    if (!pool->number)
        pool->number = ++trace->pools;
    EMIT(trace, EVENT_POOL, .pool = pool->number, .value = POOL_KIND_PRIVATE, .flags = pool->info.flags);
}

static uint32_t pool_number_of(const struct block *block)
{
    if (block->piece)
        return weir_comm_pool_number(block_pool(block));
    return block->part ? block->part->segment->pool->number : 0;
}

SLOW_PATH void weir_emit_allocation(struct device *device, const struct block *block, uint32_t flags)
{
    struct trace_buffer *trace = device_trace(device);
    uint64_t size = block->buffer.size;
    uint32_t pool = pool_number_of(block), tag = trace_name(trace, block->labels.tag);
    uint32_t site = trace_name(trace, block->labels.site);
    EMIT(trace, EVENT_ALLOCATE, .id = block->address, .size = block->requested,
         .value = size == round_up(block->requested, WEIR_ALIGNMENT) ? 0 : size,
         .stream = stream_number(block->buffer.stream), .pool = pool, .tag = tag, .site = site,
         .flags = flags);
}

SLOW_PATH void weir_emit_free(struct device *device, weir_address address, const struct stream *stream)
{
    EMIT(device_trace(device), EVENT_FREE, .id = address, .stream = stream_number(stream));
}

void weir_emit_comm_segment(enum event_kind kind, const struct segment *segment)
{
    EMIT(device_trace(segment->pool->device), kind, .id = segment->region.address,
         .size = segment->region.size, .pool = weir_comm_pool_number(segment->pool));
}

void weir_emit_private_segment(enum event_kind kind, const struct private_segment *segment)
{
    EMIT(device_trace(segment->pool->device), kind, .id = segment->address, .size = segment->size,
         .pool = segment->pool->number);
}

void weir_emit_attachments(struct device *device, struct communicator *communicator, uint64_t pools,
                           bool aborted)
{
    struct trace_buffer *trace = device_trace(device);
    if (!trace_running(trace))
        return;
    if (pools && !communicator->number)
        communicator->number = ++trace->communicators;
    LIST_EACH (link, &device->comm_pools) {
        weir_comm_pool *pool = comm_pool_of(link);
        if ((pools ^ communicator->emitted_pools) & pool->bit)
            EMIT(trace, pools & pool->bit ? EVENT_ATTACH : EVENT_DETACH, .pool = weir_comm_pool_number(pool),
                 .value = communicator->number, .flags = aborted ? DETACH_ABORTED : 0);
    }
    communicator->emitted_pools = pools;
}

static void describe_options(const struct weir_options *options, char text[static EMITTED_OPTIONS_SIZE])
{
    *text = 0;
    for (size_t i = 0; i < sizeof placement_options / sizeof *placement_options; i++) {
        char value[32] = "";
        size_t used = strlen(text);
        (void)weir_options_format(options, placement_options[i], value, sizeof value);
        snprintf(text + used, EMITTED_OPTIONS_SIZE - used, "%s%s:%s", i ? "," : "", placement_options[i],
                 value);
    }
}

void weir_emit_options(struct device *device)
{
    struct told *told = &device->emitted;
    char text[EMITTED_OPTIONS_SIZE];
    if (!trace_running(device_trace(device)))
        return;
    describe_options(&device->options, text);
    if (strcmp(text, told->options) == 0 && told->limit == device_limit(device))
        return;
    snprintf(told->options, sizeof told->options, "%s", text);
    told->limit = device_limit(device);
    EMIT(device_trace(device), EVENT_OPTIONS, .size = told->limit, .text = text,
         .text_length = (uint32_t)strlen(text));
}

void weir_emit_outside(struct device *device)
{
    if (device->ceiling == device->emitted.ceiling)
        return;
    device->emitted.ceiling = device->ceiling;
    EMIT(device_trace(device), EVENT_OUTSIDE, .size = excess(device->heap.card_bytes, device->ceiling));
}

void weir_emit_out_of_memory(struct device *device, uint32_t pool, const struct stream *stream, uint64_t size)
{
    struct trace_buffer *trace = device_trace(device);
    struct labels labels = weir_thread_labels();
    uint32_t tag = trace_name(trace, labels.tag), site = trace_name(trace, labels.site);
    device->emitted.out_of_memory = true;
    EMIT(trace, EVENT_OUT_OF_MEMORY, .size = size, .stream = stream_number(stream), .pool = pool, .tag = tag,
         .site = site, .text = weir_last_error(), .text_length = (uint32_t)strlen(weir_last_error()));
}
