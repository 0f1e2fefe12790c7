#include "pools/comm/comm.h"

#include <stdlib.h>

#include "alloc/bins.h"
#include "pools/budget.h"
#include "pools/comm/allocate.h"
#include "pools/comm/communicators.h"
#include "pools/events.h"
#include "pools/inspect.h"
#include "pools/lifecycle.h"
#include "pools/stream_lookup.h"

static struct list *pools_in(const struct pool *kind)
{
    return &comm_pools_of(kind->device)->all;
}

static weir_status allocate(struct pool *kind, const struct pool_request *request, weir_address *address)
{
    struct device *device = kind->device;
    weir_comm_pool *pool = request->owner;
    struct stream *stream;
    WEIR_TRY(weir_device_working_stream(device, request->stream, &stream));
    stream_ref(stream);
    weir_status status = request->size <= min_u64(device->card_bytes, BIN_SIZE_LIMIT)
                             ? weir_comm_pool_alloc(pool, NULL, request->size, stream, address)
                             : weir_budget_exhausted(kind, &pool->stats, request->size);
    if (status == WEIR_ERROR_OUT_OF_MEMORY)
        weir_emit_out_of_memory(device, weir_comm_pool_number(pool), stream, request->size);
    stream_unref(stream);
    return status;
}

static weir_status free_block(struct pool *kind, void *block, const struct last_use *use)
{
    struct stream *last = NULL;
    if (use->device)
        WEIR_TRY(weir_device_working_stream(kind->device, use->stream, &last));
    return weir_block_fence_and_end(block, last, weir_comm_pool_take_back);
}

static weir_status check(const struct pool *kind)
{
    uint64_t bytes = 0;
    LIST_EACH (link, pools_in(kind))
        WEIR_TRY(weir_segments_check(&comm_pool_of(link)->segments, &bytes));
    return weir_check_active_bytes(kind, "segments' blocks", bytes);
}

static bool owns(const struct pool *kind, weir_address address)
{
    LIST_EACH (pool, pools_in(kind))
        LIST_EACH (link, &comm_pool_of(pool)->segments.all)
            if (address - segment_of(link)->region.address < segment_of(link)->region.size)
                return true;
    return false;
}

static bool unit_at(struct pool *kind, weir_address address, struct pool_unit *unit)
{
    LIST_EACH (pool, pools_in(kind)) {
        LIST_EACH (link, &comm_pool_of(pool)->segments.all) {
            struct segment *segment = segment_of(link);
            *unit = (struct pool_unit){kind,
                                       segment->region.address,
                                       segment->region.size,
                                       &segment->share_number,
                                       &segment->posting,
                                       .from_nccl = true};
            if (address - unit->address < unit->size && !segment->leaving)
                return true;
        }
    }
    return false;
}

static struct location locate(const struct block *block, weir_address address, uint64_t size)
{
    const struct piece *piece = block->place;
    (void)address, (void)size;
    return (struct location){.extent = comm_extent(piece->segment)};
}

static weir_status walk_segment(const struct segment *segment, struct pool_visitor *visitor)
{
    weir_extent extent = comm_extent(segment);
    if (visitor->segment)
        WEIR_TRY(visitor->segment(visitor, extent));
    LIST_EACH (link, &segment->pieces) {
        const struct piece *piece = piece_of(link);
        if (visitor->range)
            WEIR_TRY(visitor->range(visitor, extent_at(extent, piece_address(piece), piece->size),
                                    piece->free ? NULL : piece->block, segment->pool->number));
    }
    return WEIR_OK;
}

static weir_status walk(struct pool *kind, struct pool_visitor *visitor)
{
    LIST_EACH (pool, pools_in(kind))
        if (!visitor->owner || visitor->owner == comm_pool_of(pool))
            LIST_EACH (link, &comm_pool_of(pool)->segments.all)
                WEIR_TRY(walk_segment(segment_of(link), visitor));
    return WEIR_OK;
}

static bool is_safe(const struct streams *streams, const struct piece *piece)
{
    LIST_EACH (link, &piece->hazards)
        if (!fence_passed(streams, hazard_of(link)->stream, hazard_of(link)->fence))
            return false;
    return true;
}

static uint64_t cached_in_segment(const struct streams *streams, const struct segment *segment,
                                  struct step_limit *limit)
{
    uint64_t cached = 0;
    for (struct list *link = segment->pieces.next; link != &segment->pieces && take_step(limit);
         link = link->next)
        if (piece_of(link)->free && is_safe(streams, piece_of(link)))
            cached += piece_of(link)->size;
    return cached;
}

static uint64_t cached_bytes(const struct pool *kind, struct step_limit *limit)
{
    uint64_t cached = 0;
    LIST_EACH (pool, pools_in(kind))
        LIST_EACH (link, &comm_pool_of(pool)->segments.all)
            cached += cached_in_segment(&kind->device->streams, segment_of(link), limit);
    return cached;
}

/* By weir_comm_trim, on every rank. */
static uint64_t idle_bytes(struct pool *kind)
{
    uint64_t bytes = 0;
    LIST_EACH (link, pools_in(kind))
        bytes += weir_segments_idle_bytes(&comm_pool_of(link)->segments);
    return bytes;
}

static void emit_pool_state(weir_comm_pool *pool)
{
    pool->number = 0;
    if (pool->bit != DEFAULT_POOL_BIT)
        weir_comm_pool_number(pool);
    LIST_EACH (link, &pool->segments.all) {
        const struct region *region = &segment_of(link)->region;
        if (!list_empty(&region->link)) /* another thread may be giving it back */
            emit_mapping(device_trace(pool->device), true, region->address, region->size,
                         weir_comm_pool_number(pool), 0);
    }
}

static void emit_attachments(struct device *device)
{
    LIST_EACH (link, &registry_of(device)->communicators) {
        struct communicator *communicator = communicator_of(link);
        communicator->number = 0;
        communicator->emitted_pools = 0;
        weir_comm_emit_attachments(device, communicator, communicator->pools, false);
    }
}

static void emit_state(struct pool *kind, enum state_part part)
{
    if (part == STATE_MAPPINGS)
        LIST_EACH (link, pools_in(kind))
            emit_pool_state(comm_pool_of(link));
    if (part == STATE_ATTACHMENTS)
        emit_attachments(kind->device);
}

static weir_status close_pools(struct pool *kind)
{
    struct comm_pools *pools = comm_pools_of(kind->device);
    weir_status status = WEIR_OK;
    weir_registry_destroy(&pools->registry);
    LIST_EACH_SAFE (link, &pools->all)
        weir_keep_failure(&status, weir_comm_pool_close(comm_pool_of(link)));
    weir_slab_destroy(&pools->blocks);
    free(pools);
    return status;
}

/* NCCL opens the segments to every peer as it makes them. */
static const struct pool_ops ops = {
    .name = "communication",
    .allocate = allocate,
    .free = free_block,
    .check = check,
    .unit_at = unit_at,
    .inspect = {owns, locate, walk, cached_bytes, idle_bytes, .emit_state = emit_state},
    .close = close_pools,
};

weir_status weir_comm_open(struct device *device)
{
    struct comm_pools *pools = calloc(1, sizeof *pools);
    if (!pools)
        return WEIR_FAIL_HOST_MEMORY();
    pools->base = (struct pool){&ops, device, &device->stats[WEIR_POOL_COMM]};
    pools->blocks = SLAB_OF(struct block);
    list_init(&pools->all);
    weir_registry_init(&pools->registry, device->driver, device->ordinal);
    device->pools[WEIR_POOL_COMM] = &pools->base;
    return weir_comm_pool_open(device, WEIR_COMM_REGISTERED, &(weir_comm_pool *){NULL});
}

bool weir_comm_any_attached(const struct device *device)
{
    return !list_empty(&registry_of(device)->communicators);
}

uint32_t weir_comm_number(const struct device *device, weir_comm comm)
{
    const struct communicator *communicator = weir_communicator_find(registry_of(device), comm);
    return communicator ? communicator->number : 0;
}

void weir_comm_reset_stats(struct device *device, void (*reset)(weir_stats *))
{
    LIST_EACH (link, &comm_pools_of(device)->all)
        reset(&comm_pool_of(link)->stats);
}
