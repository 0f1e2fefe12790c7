#include "pools/comm.h"

#include <stdlib.h>

#include "pools/block.h"
#include "pools/comm_memory.h"

/* FNV-1a's constants. */
#define DIGEST_START 0xcbf29ce484222325U
#define DIGEST_PRIME 0x100000001b3U

void weir_comm_pool_init(struct device *device)
{
    struct comm_pool *pool = &device->comm;
    *pool = (struct comm_pool){.digest = DIGEST_START};
    weir_segments_init(&pool->segments);
    weir_registry_init(&pool->registry, device->driver, device->ordinal, &device->stats[WEIR_POOL_COMM]);
    list_init(&pool->freed);
}

weir_status weir_comm_pool_destroy(struct device *device)
{
    weir_driver *driver = device->driver;
    weir_status status = WEIR_OK;
    weir_registry_destroy(&device->comm.registry);
    LIST_EACH_SAFE (link, &device->comm.segments.all) {
        weir_keep_failure(&status,
                          driver->segment_free(driver, device->ordinal, segment_of(link)->region.address));
        free(segment_of(link));
    }
    weir_segments_destroy(&device->comm.segments);
    return status;
}

/* The number of hazards that a freed buffer leaves, or 0 while some work blocks it. */
static size_t count_hazards(const struct buffer *buffer)
{
    size_t count = 1;
    LIST_EACH (link, &buffer->uses) {
        if (use_of(link)->work && weir_work_blocks(use_of(link)->work, buffer))
            return 0;
        count++;
    }
    return count;
}

static weir_status settle(struct device *device, struct block *block)
{
    struct segments *segments = &device->comm.segments;
    struct buffer *buffer = &block->buffer;
    size_t hazards = count_hazards(buffer);
    if (!hazards)
        return WEIR_OK;
    WEIR_TRY(stock_ensure(&segments->hazards, hazards));
    weir_piece_add_hazard(segments, block->piece, buffer->stream, buffer->fence);
    LIST_EACH (link, &buffer->uses)
        weir_piece_add_hazard(segments, block->piece, use_of(link)->stream, use_of(link)->fence);
    weir_buffer_end_uses(&device->uses, buffer);
    block->piece->free = true;
    weir_block_discard(device, block);
    return WEIR_OK;
}

void weir_comm_pool_take_back(struct device *device, struct block *block)
{
    block->piece->age = ++device->comm.frees;
    list_append(&device->comm.freed, &block->buffer.link);
    (void)settle(device, block); /* if the host has no memory now, the next allocation tries again */
}

weir_status weir_comm_pool_settle(struct device *device)
{
    LIST_EACH_SAFE (link, &device->comm.freed)
        WEIR_TRY(settle(device, block_of(buffer_of(link))));
    return WEIR_OK;
}

/* Makes stream wait for the run's earlier owners, and gives a fence of stream that covers them. */
static weir_status await_run(struct device *device, const struct piece *first, uint64_t size,
                             struct stream *stream, struct fence *fence)
{
    struct streams *streams = &device->streams;
    bool pending = false;
    for (const struct piece *piece = first;; piece = piece_of(piece->link.next)) {
        LIST_EACH (link, &piece->hazards) {
            const struct hazard *hazard = hazard_of(link);
            bool waited;
            WEIR_TRY(weir_fence_await(streams, stream, hazard->stream, hazard->fence, &waited));
            device->stats[WEIR_POOL_COMM].counters[WEIR_COUNTER_STREAM_WAITS] += waited;
            pending |= !fence_passed(streams, hazard->stream, hazard->fence);
        }
        if (piece->offset + piece->size >= first->offset + size)
            break;
    }
    *fence = (struct fence){0};
    return pending ? weir_fence_now(streams, stream, true, fence) : WEIR_OK;
}

static void digest_word(uint64_t *digest, uint64_t word)
{
    for (unsigned shift = 0; shift < 64; shift += 8)
        *digest = (*digest ^ ((word >> shift) & 0xff)) * DIGEST_PRIME;
}

static weir_status prepare(struct device *device)
{
    if (atomic_load(&device->works.failed))
        return WEIR_FAIL(
            WEIR_ERROR_WORK_FAILED,
            "work has failed on device %d; the communication pool needs weir_comm_reset on every rank",
            device->ordinal);
    WEIR_TRY(weir_block_prepare(device));
    return stock_ensure(&device->comm.segments.pieces, 2);
}

weir_status weir_comm_pool_alloc(struct device *device, uint64_t size, struct stream *stream,
                                 weir_address *address)
{
    struct comm_pool *pool = &device->comm;
    uint64_t rounded = round_up(size, WEIR_ALIGNMENT);
    struct fence fence;
    WEIR_TRY(prepare(device));
    WEIR_TRY(weir_comm_pool_settle(device));
    struct piece *first = weir_segments_find(&pool->segments, rounded);
    if (!first) {
        WEIR_TRY(weir_comm_pool_make_room(device, rounded));
        WEIR_TRY(prepare(device)); /* the lock may have been let go */
        WEIR_TRY(weir_comm_pool_grow(device, rounded, &first));
    }
    WEIR_TRY(await_run(device, first, rounded, stream, &fence));

    struct piece *piece = weir_piece_take(&pool->segments, first, rounded);
    digest_word(&pool->digest, piece->segment->number);
    digest_word(&pool->digest, piece->offset);
    digest_word(&pool->digest, size);
    *address = weir_block_start(device, NULL, piece, size, stream, fence)->address;
    return WEIR_OK;
}

void weir_comm_pool_reset(struct device *device)
{
    atomic_store(&device->works.failed, false);
    weir_works_excuse(&device->works);
    device->comm.digest = DIGEST_START;
}
