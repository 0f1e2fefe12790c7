#include "pools/comm/consolidation.h"

#include "pools/comm/memory.h"

/* Each size that is tried is larger than the last by this part. */
enum {
    STEP_PART = 32
};

#define UNKNOWN UINT64_MAX

static uint64_t kept_bytes(const weir_comm_pool *pool)
{
    return stats_current(&pool->stats, WEIR_GAUGE_RESERVED_BYTES) - weir_segments_idle_bytes(&pool->segments);
}

/* What the bound leaves beside the segments that stay, and at least what the peak needs beside their blocks.
 */
static uint64_t least_size(const weir_comm_pool *pool, uint64_t peak, uint64_t granule)
{
    uint64_t kept = kept_bytes(pool);
    uint64_t needed = excess(peak, stats_current(&pool->stats, WEIR_GAUGE_ACTIVE_BYTES));
    return max_u64(round_down(excess(comm_bound(peak), kept), granule), round_up(needed, granule));
}

static weir_status plan(weir_comm_pool *pool)
{
    struct consolidation *state = &pool->consolidation;
    size_t granule;
    WEIR_TRY(
        pool->device->driver->segment_granularity(pool->device->driver, pool->device->ordinal, &granule));
    uint64_t peak = max_u64(pool->peak, state->peak);
    uint64_t idle = weir_segments_idle_bytes(&pool->segments), size = least_size(pool, peak, granule);
    for (; size < idle; size = round_up(size + size / STEP_PART, granule)) {
        bool fits = true;
        if (size)
            WEIR_TRY(weir_dry_run(&pool->call_log, size, &fits));
        if (fits) {
            state->peak = peak;
            state->size = size;
            state->planned = true;
            return WEIR_OK;
        }
    }
    state->unfinished = false;
    return WEIR_OK;
}

/* A second try gives what the other ranks have only if the pool is as it was at the first. */
static weir_status begin_or_resume(weir_comm_pool *pool)
{
    struct consolidation *state = &pool->consolidation;
    if (!state->unfinished)
        *state = (struct consolidation){
            .peak = state->peak, .unfinished = true, .frees = pool->frees, .kept = UNKNOWN};
    WEIR_TRY(weir_comm_pool_settle(pool));
    uint64_t kept = kept_bytes(pool);
    if (state->kept == UNKNOWN)
        state->kept = kept;
    if (state->outdated || state->frees != pool->frees || state->kept != kept)
        return WEIR_FAIL(
            WEIR_ERROR_INVALID_STATE,
            "the pool has changed since its consolidation failed; on every rank, free its blocks and "
            "call weir_comm_trim");
    return state->planned ? WEIR_OK : plan(pool);
}

weir_status weir_consolidation_finished(const weir_comm_pool *pool)
{
    if (pool->consolidation.unfinished)
        return WEIR_FAIL(
            WEIR_ERROR_INVALID_STATE,
            "a consolidation of this pool has not finished, so other ranks may have other segments; "
            "call weir_comm_consolidate again or, on every rank, free its blocks and call weir_comm_trim");
    return WEIR_OK;
}

weir_status weir_comm_pool_consolidate(weir_comm_pool *pool)
{
    WEIR_TRY(weir_comm_pool_usable(pool));
    WEIR_TRY(begin_or_resume(pool));
    struct consolidation planned = pool->consolidation;
    uint64_t first_call = pool->call_log.first;
    if (!planned.unfinished)
        return WEIR_OK;
    weir_status status = weir_comm_pool_release(pool, NULL);
    if (status == WEIR_OK && planned.size)
        status = weir_comm_pool_reserve(pool, planned.size, &(uint64_t){0});
    /* The release has forgotten the past. Without it, the next call could undo this one. */
    planned.unfinished = status != WEIR_OK;
    pool->consolidation = planned;
    pool->call_log.first = first_call;
    return status;
}
