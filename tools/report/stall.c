#include "tools/report/stall.h"

#include "tools/report/diagnosis.h"

/* Ranks that are stopped together are not this far apart. */
#define LONG_ALONE NS_A_SECOND

/* CUDA's launch queue is shorter, so a host that got this far was not behind a stalled stream. */
#define ALLOCATIONS_PAST_A_STALL 16384

/* How many of a sequence's steps a rank has begun, if its trace can tell. */
static bool steps_begun(const struct summary *rank, struct sequence_key key, uint64_t *count)
{
    const struct cursor *cursor = weir_cursor_find(rank, key);
    *count = cursor ? cursor->next : 0;
    return cursor ||
           (rank->facts.kind == TRACE_RECORDING && !rank->facts.ring && !rank->mid_run && !key.base);
}

bool weir_never_began(const struct summary *rank, const struct stall *stall)
{
    uint64_t count;
    return stall->collective && steps_begun(rank, stall->key, &count) && count <= stall->index &&
           (count || !stall->index);
}

static const struct stall *unfinished_at(const struct summary *rank, const struct cursor *cursor,
                                         uint64_t index)
{
    for (const struct stall *stall = rank->stalls; stall && stall < rank->stalls + rank->stall_count; stall++)
        if (stall->collective && stall->index == index && weir_cursor_find(rank, stall->key) == cursor)
            return stall;
    return NULL;
}

/* A rank that stopped at a collective which this one has seen end has merely a shorter trace. */
static const struct stall *first_left_alone(const rank_array *ranks, const struct summary *rank)
{
    const struct stall *first = NULL;
    for (const struct cursor *cursor = rank->cursors; cursor && cursor < rank->cursors + rank->cursor_count;
         cursor++)
        for (size_t i = 0; i < ranks->count && !cursor->key.placements; i++) {
            uint64_t count;
            bool behind = steps_begun(ranks->items[i], cursor->key, &count) && count < cursor->next;
            const struct stall *stall = behind ? unfinished_at(rank, cursor, count) : NULL;
            if (stall && stall->age >= LONG_ALONE && (!first || stall < first))
                first = stall;
        }
    return first;
}

static bool all_ended_in_good_order(const rank_array *ranks)
{
    for (size_t i = 0; i < ranks->count; i++)
        if (ranks->items[i]->facts.cut_short)
            return false;
    return ranks->count > 1 && (int64_t)ranks->count >= ranks->items[0]->facts.process.world_size;
}

static bool job_went_on(const rank_array *ranks, const struct stall *stall)
{
    return stall->waited && stall->polled_age < LONG_UNFINISHED &&
           (stall->later_allocations >= ALLOCATIONS_PAST_A_STALL ||
            (stall->collective && all_ended_in_good_order(ranks)));
}

const struct stall *weir_stall_of(const rank_array *ranks, const struct summary *rank)
{
    const struct stall *oldest = rank->stalls;
    if (!rank->stall_count || oldest->kind == STALL_FAILED)
        return rank->stall_count ? oldest : NULL;
    const struct stall *alone = first_left_alone(ranks, rank);
    if (alone)
        return alone;
    for (const struct stall *stall = oldest; stall && stall < oldest + rank->stall_count; stall++) {
        if (stall->timed_out && (stall->held || stall->age >= LONG_ALONE))
            return stall;
        if (stall->kind != STALL_STREAM && stall->age >= LONG_UNFINISHED && !job_went_on(ranks, stall))
            return stall;
    }
    return NULL;
}
