#include "pools/events.h"

#include <stdio.h>
#include <string.h>

#include "base/hints.h"

static const char *const placement_options[] = {"limit",        "slack",    "max_slack",     "in_flight",
                                                "wait_timeout", "max_page", "context_fence", "comm_pool"};

uint32_t weir_comm_pool_number(weir_comm_pool *pool)
{
    struct tape *tape = device_tape(pool->device);
    if (!pool->number) {
        pool->number = ++tape->pools;
        TELL(tape, EVENT_POOL, .pool = pool->number, .extra = pool->bit == DEFAULT_POOL_BIT,
             .value = pool->kind == WEIR_COMM_SYMMETRIC ? POOL_KIND_SYMMETRIC : POOL_KIND_REGISTERED);
    }
    return pool->number;
}

void weir_tell_private_pool(weir_private_pool *pool)
{
    struct tape *tape = device_tape(pool->device);
    if (!tape_running(tape))
        return;
    if (!pool->number)
        pool->number = ++tape->pools;
    TELL(tape, EVENT_POOL, .pool = pool->number, .value = POOL_KIND_PRIVATE, .flags = pool->info.flags);
}

static uint32_t pool_number_of(const struct block *block)
{
    if (block->piece)
        return weir_comm_pool_number(block_pool(block));
    return block->part ? block->part->segment->pool->number : 0;
}

SLOW_PATH void weir_tell_allocation(struct device *device, const struct block *block, uint32_t flags)
{
    struct tape *tape = device_tape(device);
    uint64_t size = block->buffer.size;
    uint32_t pool = pool_number_of(block), tag = tape_name(tape, block->labels.tag);
    uint32_t site = tape_name(tape, block->labels.site);
    TELL(tape, EVENT_ALLOCATE, .id = block->address, .size = block->requested,
         .value = size == round_up(block->requested, WEIR_ALIGNMENT) ? 0 : size,
         .stream = stream_number(block->buffer.stream), .pool = pool, .tag = tag, .site = site,
         .flags = flags);
}

SLOW_PATH void weir_tell_free(struct device *device, weir_address address, const struct stream *stream)
{
    TELL(device_tape(device), EVENT_FREE, .id = address, .stream = stream_number(stream));
}

void weir_tell_comm_segment(enum event_kind kind, const struct segment *segment)
{
    TELL(device_tape(segment->pool->device), kind, .id = segment->region.address,
         .size = segment->region.size, .pool = weir_comm_pool_number(segment->pool));
}

void weir_tell_private_segment(enum event_kind kind, const struct private_segment *segment)
{
    TELL(device_tape(segment->pool->device), kind, .id = segment->address, .size = segment->size,
         .pool = segment->pool->number);
}

void weir_tell_attachments(struct device *device, struct communicator *communicator, uint64_t pools,
                           bool aborted)
{
    struct tape *tape = device_tape(device);
    if (!tape_running(tape))
        return;
    if (pools && !communicator->number)
        communicator->number = ++tape->communicators;
    LIST_EACH (link, &device->comm_pools) {
        weir_comm_pool *pool = comm_pool_of(link);
        if ((pools ^ communicator->told_pools) & pool->bit)
            TELL(tape, pools & pool->bit ? EVENT_ATTACH : EVENT_DETACH, .pool = weir_comm_pool_number(pool),
                 .value = communicator->number, .flags = aborted ? DETACH_ABORTED : 0);
    }
    communicator->told_pools = pools;
}

static void describe_options(const struct weir_options *options, char text[static TOLD_OPTIONS_SIZE])
{
    *text = 0;
    for (size_t i = 0; i < sizeof placement_options / sizeof *placement_options; i++) {
        char value[32] = "";
        size_t used = strlen(text);
        (void)weir_options_format(options, placement_options[i], value, sizeof value);
        snprintf(text + used, TOLD_OPTIONS_SIZE - used, "%s%s:%s", i ? "," : "", placement_options[i], value);
    }
}

void weir_tell_options(struct device *device)
{
    struct told *told = &device->told;
    char text[TOLD_OPTIONS_SIZE];
    if (!tape_running(device_tape(device)))
        return;
    describe_options(&device->options, text);
    if (strcmp(text, told->options) == 0 && told->limit == device_limit(device))
        return;
    snprintf(told->options, sizeof told->options, "%s", text);
    told->limit = device_limit(device);
    TELL(device_tape(device), EVENT_OPTIONS, .size = told->limit, .text = text,
         .text_length = (uint32_t)strlen(text));
}

void weir_tell_outside(struct device *device)
{
    if (device->ceiling == device->told.ceiling)
        return;
    device->told.ceiling = device->ceiling;
    TELL(device_tape(device), EVENT_OUTSIDE, .size = excess(device->heap.card_bytes, device->ceiling));
}

void weir_tell_out_of_memory(struct device *device, uint32_t pool, const struct stream *stream, uint64_t size)
{
    struct tape *tape = device_tape(device);
    struct labels labels = weir_thread_labels();
    uint32_t tag = tape_name(tape, labels.tag), site = tape_name(tape, labels.site);
    device->told.out_of_memory = true;
    TELL(tape, EVENT_OUT_OF_MEMORY, .size = size, .stream = stream_number(stream), .pool = pool, .tag = tag,
         .site = site, .text = weir_last_error(), .text_length = (uint32_t)strlen(weir_last_error()));
}
