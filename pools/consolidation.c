#include "pools/consolidation.h"

#include "pools/comm_memory.h"

/* Each size that is tried is larger than the last by this part. */
enum {
    STEP_PART = 32
};

/* What the bound leaves beside the segments that stay, and at least what the peak needs beside their blocks.
 */
static uint64_t least_size(const weir_comm_pool *pool, uint64_t peak, uint64_t idle, uint64_t granule)
{
    uint64_t kept = stats_current(&pool->stats, WEIR_GAUGE_RESERVED_BYTES) - idle;
    uint64_t needed = excess(peak, stats_current(&pool->stats, WEIR_GAUGE_ACTIVE_BYTES));
    return max_u64(round_down(excess(comm_bound(peak), kept), granule), round_up(needed, granule));
}

static weir_status plan(weir_comm_pool *pool)
{
    size_t granule;
    WEIR_TRY(weir_comm_pool_settle(pool));
    WEIR_TRY(
        pool->device->driver->segment_granularity(pool->device->driver, pool->device->ordinal, &granule));
    uint64_t peak = max_u64(pool->peak, pool->consolidation.peak);
    uint64_t idle = weir_segments_idle_bytes(&pool->segments), size = least_size(pool, peak, idle, granule);
    for (; size < idle; size = round_up(size + size / STEP_PART, granule)) {
        bool fits = true;
        if (size)
            WEIR_TRY(weir_script_rehearse(&pool->script, size, &fits));
        if (fits) {
            pool->consolidation = (struct consolidation){peak, size, .unfinished = true};
            break;
        }
    }
    return WEIR_OK;
}

weir_status weir_comm_pool_consolidate(weir_comm_pool *pool)
{
    WEIR_TRY(weir_comm_pool_usable(pool));
    if (!pool->consolidation.unfinished)
        WEIR_TRY(plan(pool));
    struct consolidation planned = pool->consolidation;
    uint64_t first_cue = pool->script.first;
    if (!planned.unfinished)
        return WEIR_OK;
    weir_status status = weir_comm_pool_release(pool, NULL);
    if (status == WEIR_OK && planned.size)
        status = weir_comm_pool_reserve(pool, planned.size, &(uint64_t){0});
    /* The release has forgotten the past. Without it, the next call could undo this one. */
    planned.unfinished = status != WEIR_OK;
    pool->consolidation = planned;
    pool->script.first = first_cue;
    return status;
}
