#include "pools/comm/pool.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pools/lifecycle.h"

uint32_t weir_comm_pool_number(weir_comm_pool *pool)
{
    struct trace_buffer *trace = device_trace(pool->device);
    if (!pool->number && trace_running(trace)) {
        pool->number = ++trace->pools;
        emit_pool(trace, pool->number,
                  pool->kind == WEIR_COMM_SYMMETRIC ? POOL_KIND_SYMMETRIC : POOL_KIND_REGISTERED,
                  pool->bit == DEFAULT_POOL_BIT, 0);
    }
    return pool->number;
}

weir_status weir_comm_pool_open(struct device *device, weir_comm_kind kind, weir_comm_pool **opened)
{
    uint64_t taken = 0;
    LIST_EACH (link, &comm_pools_of(device)->all)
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
    list_append(&comm_pools_of(device)->all, &pool->link);
    weir_works_reset_pool(&device->works, pool->bit); /* an earlier pool may have had the bit */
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
        weir_posting_withdraw(&segment->posting);
        weir_keep_failure(&status,
                          driver->segment_free(driver, pool->device->ordinal, segment->region.address));
        weir_region_remove(&segment->region);
        free(segment);
    }
    emit_pool_end(device_trace(pool->device), weir_comm_pool_number(pool));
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
    struct piece *piece = block->place;
    size_t hazards = count_hazards(buffer);
    if (!hazards)
        return WEIR_OK;
    WEIR_TRY(slab_ensure(&segments->hazards, hazards));
    weir_piece_add_hazard(segments, piece, buffer->stream, buffer->fence);
    LIST_EACH (link, &buffer->uses)
        weir_piece_add_hazard(segments, piece, use_of(link)->stream, use_of(link)->fence);
    weir_buffer_end_uses(&pool->device->uses, buffer);
    weir_block_discard(block);
    slab_give(&comm_pools_of(pool->device)->blocks, block);
    weir_call_log_note_free(&pool->call_log, piece);
    weir_piece_free(segments, piece, pool->frees);
    return WEIR_OK;
}

bool weir_comm_pool_take_back(struct block *block)
{
    struct piece *piece = block->place;
    weir_comm_pool *pool = piece->segment->pool;
    ASSERT(block->buffer.freed && piece->block == block && !piece->free);
    bool blocked = !count_hazards(&block->buffer);
    piece->age = ++pool->frees;
    if (pool->segments.latest == piece)
        pool->segments.latest = NULL;
    list_append(&pool->freed, &block->buffer.link);
    /* If the host has no memory now, the next allocation tries again. */
    return !blocked && settle(pool, block) == WEIR_OK;
}

weir_status weir_comm_pool_settle(weir_comm_pool *pool)
{
    ASSERT_LOCKED(pool->device);
    LIST_EACH_SAFE (link, &pool->freed)
        WEIR_TRY(settle(pool, block_of(buffer_of(link))));
    return WEIR_OK;
}

void weir_comm_pool_reset(weir_comm_pool *pool)
{
    emit_reset(device_trace(pool->device), weir_comm_pool_number(pool));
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
