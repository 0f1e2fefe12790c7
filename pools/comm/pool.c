#include "pools/comm/pool.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pools/block.h"
#include "pools/comm/consolidation.h"
#include "pools/comm/memory.h"
#include "pools/events.h"

/* A block that keeps growing gets a segment of twice its size, but no more than this beyond it. */
#define MOST_HEADROOM (4096 * MIB)

weir_status weir_comm_pool_open(struct device *device, weir_comm_kind kind, weir_comm_pool **opened)
{
    uint64_t taken = 0;
    LIST_EACH (link, &device->comm_pools)
        taken |= comm_pool_of(link)->bit;
    if (taken == UINT64_MAX)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                         "device %d already has %d communication pools, which is the most", device->ordinal,
                         COMM_POOL_LIMIT);
    weir_comm_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return WEIR_FAIL_HOST_MEMORY();
    if (weir_ledger_init(&pool->ledger, device->options.comm_history) != WEIR_OK ||
        weir_call_log_init(&pool->call_log) != WEIR_OK) {
        weir_ledger_destroy(&pool->ledger);
        free(pool);
        return WEIR_FAIL_HOST_MEMORY();
    }
    pool->device = device;
    pool->bit = ~taken & (taken + 1);
    pool->kind = kind;
    pool->stats.total = &device->stats[WEIR_POOL_COMM];
    weir_segments_init(&pool->segments);
    list_init(&pool->freed);
    list_init(&pool->parties);
    list_append(&device->comm_pools, &pool->link);
    weir_works_reset_pool(&device->works, pool->bit); /* an earlier pool may have had the bit */
    if (trace_running(device_trace(device)))
        weir_comm_pool_number(pool);
    *opened = pool;
    return WEIR_OK;
}

weir_status weir_comm_pool_close(weir_comm_pool *pool)
{
    weir_driver *driver = pool->device->driver;
    weir_status status = WEIR_OK;
    LIST_EACH_SAFE (link, &pool->segments.all) {
        struct segment *segment = segment_of(link);
        weir_keep_failure(&status,
                          driver->segment_free(driver, pool->device->ordinal, segment->region.address));
        weir_region_remove(&segment->region);
        free(segment);
    }
    EMIT(device_trace(pool->device), EVENT_POOL_END, .pool = weir_comm_pool_number(pool));
    LIST_EACH_SAFE (link, &pool->parties)
        free(party_of(link));
    weir_segments_destroy(&pool->segments);
    weir_ledger_destroy(&pool->ledger);
    weir_call_log_destroy(&pool->call_log);
    list_remove(&pool->link);
    free(pool);
    return status;
}

weir_status weir_comm_pool_usable(const weir_comm_pool *pool)
{
    const struct works *works = &pool->device->works;
    if (!(atomic_load(&works->failed_pools) & pool->bit))
        return WEIR_OK;
    uint64_t latest = atomic_load(&works->latest_failure);
    char item[40] = "";
    if (latest >> 3)
        snprintf(item, sizeof item, " of item %" PRIu64, latest >> 3);
    return WEIR_FAIL(
        WEIR_ERROR_WORK_FAILED,
        "work has failed on device %d (latest: %s%s); the communication pool needs weir_comm_reset on "
        "every rank",
        pool->device->ordinal, weir_failure_text((weir_work_failure)(latest & 7)), item);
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

static weir_status settle(weir_comm_pool *pool, struct block *block)
{
    struct segments *segments = &pool->segments;
    struct buffer *buffer = &block->buffer;
    size_t hazards = count_hazards(buffer);
    if (!hazards)
        return WEIR_OK;
    WEIR_TRY(slab_ensure(&segments->hazards, hazards));
    weir_piece_add_hazard(segments, block->piece, buffer->stream, buffer->fence);
    LIST_EACH (link, &buffer->uses)
        weir_piece_add_hazard(segments, block->piece, use_of(link)->stream, use_of(link)->fence);
    weir_buffer_end_uses(&pool->device->uses, buffer);
    struct piece *piece = block->piece;
    weir_block_discard(pool->device, block);
    weir_call_log_note_free(&pool->call_log, piece);
    weir_piece_free(segments, piece, pool->frees);
    return WEIR_OK;
}

bool weir_comm_pool_take_back(weir_comm_pool *pool, struct block *block)
{
    bool blocked = !count_hazards(&block->buffer);
    block->piece->age = ++pool->frees;
    if (pool->segments.latest == block->piece)
        pool->segments.latest = NULL;
    list_append(&pool->freed, &block->buffer.link);
    /* If the host has no memory now, the next allocation tries again. */
    return !blocked && settle(pool, block) == WEIR_OK;
}

weir_status weir_comm_pool_settle(weir_comm_pool *pool)
{
    LIST_EACH_SAFE (link, &pool->freed)
        WEIR_TRY(settle(pool, block_of(buffer_of(link))));
    return WEIR_OK;
}

/* Makes stream wait for the run's earlier owners, and gives a fence of stream that covers them. */
static weir_status await_run(weir_comm_pool *pool, struct place place, struct stream *stream,
                             struct fence *fence)
{
    struct streams *streams = &pool->device->streams;
    bool pending = false;
    uint64_t everywhere = 0; /* unjoined readers, which stream did not wait for */
    for (const struct piece *piece = place.first;; piece = piece_of(piece->link.next)) {
        LIST_EACH (link, &piece->hazards) {
            const struct hazard *hazard = hazard_of(link);
            bool waited;
            WEIR_TRY(weir_fence_await(streams, stream, hazard->stream, hazard->fence, &waited));
            stats_count(&pool->stats, WEIR_COUNTER_STREAM_WAITS, waited);
            pending |= !fence_passed(streams, hazard->stream, hazard->fence);
            if (hazard->stream == stream)
                everywhere = max_u64(everywhere, hazard->fence.everywhere);
        }
        if (piece->offset + piece->size >= place.offset + place.size)
            break;
    }
    *fence = (struct fence){0};
    if (pending)
        WEIR_TRY(weir_fence_exactly(streams, stream, fence));
    fence->everywhere = everywhere;
    return WEIR_OK;
}

static weir_status prepare(weir_comm_pool *pool)
{
    WEIR_TRY(weir_comm_pool_usable(pool));
    WEIR_TRY(weir_consolidation_finished(pool));
    WEIR_TRY(weir_block_prepare(pool->device));
    return slab_ensure(&pool->segments.pieces, 1);
}

static weir_status refuse_growth(weir_comm_pool *pool, uint64_t size)
{
    uint64_t reserved = stats_current(&pool->stats, WEIR_GAUGE_RESERVED_BYTES);
    stats_count(&pool->stats, WEIR_COUNTER_OUT_OF_MEMORY, 1);
    return WEIR_FAIL(WEIR_ERROR_OUT_OF_MEMORY,
                     "no window of the symmetric pool has %s free (%s reserved, %s in use); it grows only by "
                     "weir_comm_reserve, on every rank",
                     BYTES_TEXT(size), BYTES_TEXT(reserved),
                     BYTES_TEXT(stats_current(&pool->stats, WEIR_GAUGE_ACTIVE_BYTES)));
}

/* A new segment may have what the pool's bound leaves. Once that is nothing, a segment for each size of a
 * growing block would add up to the square of their number. */
static uint64_t segment_size_for(const weir_comm_pool *pool, uint64_t size, uint64_t granule)
{
    uint64_t peak = max_u64(pool->peak, stats_current(&pool->stats, WEIR_GAUGE_ACTIVE_BYTES) + size);
    uint64_t spare = excess(comm_bound(peak), stats_current(&pool->stats, WEIR_GAUGE_RESERVED_BYTES) + size);
    if (!spare && weir_segments_outgrown(&pool->segments, size))
        return round_up(size + min_u64(size, MOST_HEADROOM), granule);
    return weir_segment_size_for(size, granule, spare);
}

static weir_status grow_for(weir_comm_pool *pool, uint64_t size, struct place *place)
{
    struct segment *segment;
    size_t granule;
    if (pool->kind == WEIR_COMM_SYMMETRIC)
        return refuse_growth(pool, size);
    WEIR_TRY(
        pool->device->driver->segment_granularity(pool->device->driver, pool->device->ordinal, &granule));
    uint64_t bytes = segment_size_for(pool, size, granule);
    WEIR_TRY(weir_comm_pool_make_room(pool, bytes));
    WEIR_TRY(prepare(pool)); /* the lock may have been let go */
    WEIR_TRY(weir_comm_pool_grow(pool, bytes, weir_segments_classify(&pool->segments, size), &segment));
    *place = (struct place){piece_of(segment->pieces.next), 0, size};
    return WEIR_OK;
}

weir_status weir_comm_pool_alloc(weir_comm_pool *pool, uint64_t size, struct stream *stream,
                                 weir_address *address)
{
    uint64_t rounded = round_up(size, WEIR_ALIGNMENT);
    struct fence fence;
    WEIR_TRY(prepare(pool));
    WEIR_TRY(weir_comm_pool_settle(pool));
    enum block_class class = weir_segments_classify(&pool->segments, rounded);
    struct place place = weir_segments_find(&pool->segments, rounded, class);
    if (!place.first)
        WEIR_TRY(grow_for(pool, rounded, &place));
    WEIR_TRY(await_run(pool, place, stream, &fence));

    struct piece *piece = weir_piece_take(&pool->segments, place);
    weir_call_log_note_take(&pool->call_log, piece, class);
    weir_ledger_note_block(&pool->ledger, piece->segment->number, piece->offset, size);
    *address = weir_block_start(pool->device, (struct home){.piece = piece}, size, stream, fence)->address;
    EMIT(device_trace(pool->device), EVENT_PLACE, .id = *address, .pool = weir_comm_pool_number(pool),
         .value = piece->segment->number, .size = piece->offset, .extra = pool->allocations);
    pool->allocations++;
    pool->peak = max_u64(pool->peak, stats_current(&pool->stats, WEIR_GAUGE_ACTIVE_BYTES));
    return WEIR_OK;
}

void weir_comm_pool_reset(weir_comm_pool *pool)
{
    EMIT(device_trace(pool->device), EVENT_RESET, .pool = weir_comm_pool_number(pool));
    weir_works_reset_pool(&pool->device->works, pool->bit);
    weir_ledger_restart(&pool->ledger);
    pool->segments.latest = NULL;
    comm_pool_forget_past(pool);
}

static struct party *find_party(const weir_comm_pool *pool, const char *name)
{
    LIST_EACH (link, &pool->parties)
        if (strcmp(party_of(link)->name, name) == 0)
            return party_of(link);
    return NULL;
}

weir_status weir_comm_pool_note_party(weir_comm_pool *pool, const char *name, weir_holds_segment holds,
                                      void *context)
{
    struct party *party = find_party(pool, name);
    if (party)
        list_remove(&party->link);
    if (!holds) {
        free(party);
        return WEIR_OK;
    }
    party = party ? party : malloc(sizeof *party);
    if (!party)
        return WEIR_FAIL_HOST_MEMORY();
    *party = (struct party){.holds = holds, .context = context};
    snprintf(party->name, sizeof party->name, "%s", name);
    list_append(&pool->parties, &party->link);
    return WEIR_OK;
}
