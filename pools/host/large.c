#include "pools/host/large.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "pools/host/fences.h"
#include "pools/host/segments.h"

enum {
    HISTORY_SHIFT = 2, /* so the 64 bits of a history cover 32 sizes */
    MOST_HISTORIES = 65536,
    NOVELTIES_TO_NARROW = 32, /* one odd size in a job that repeats makes no more */
    MISSES_TO_REGROUP = 2,
    MISSES_TO_RISK = 16,
    MISSES_TO_WIDEN = 20,
    UNLOCKS_TO_WARN = 1000,
    BRIEF_WAIT_NS = 100000 /* an idle device passes a fence sooner, and such a wait is no miss */
};

#define HUGE_PAGE (2 * MIB)

static void forget_histories(struct host_habits *habits)
{
    weir_table_destroy(&habits->misses);
    weir_slab_destroy(&habits->tallies);
    habits->tallies = SLAB_OF(uint64_t);
}

void weir_host_large_reset(struct host_pool *pool)
{
    forget_histories(&pool->habits);
    pool->habits.peak = host_gauge(pool, WEIR_SIZES_LARGE, WEIR_GAUGE_REQUESTED_BYTES);
    pool->habits.widening = 0;
}

static weir_status note_request(struct host_habits *habits, struct host_request *request)
{
    habits->history = (habits->history << HISTORY_SHIFT) + mix_bits(request->size);
    request->repeats = weir_table_get(&habits->misses, habits->history) != NULL;
    habits->novelties = request->repeats ? 0 : habits->novelties + 1;
    if (habits->novelties > NOVELTIES_TO_NARROW)
        habits->widening = 0;
    if (request->repeats)
        return WEIR_OK;
    if (habits->misses.count == MOST_HISTORIES)
        forget_histories(habits);
    WEIR_TRY(weir_table_make_room(&habits->misses));
    WEIR_TRY(slab_ensure(&habits->tallies, 1));
    uint64_t *tally = slab_take(&habits->tallies);
    *tally = 0;
    weir_table_put(&habits->misses, habits->history, tally);
    return WEIR_OK;
}

/* Adds to the misses at a point, and gives their sum. A trim may have forgotten the point during a wait. */
static uint64_t tally_misses(struct host_habits *habits, uint64_t history, uint64_t more)
{
    uint64_t *tally = weir_table_get(&habits->misses, history);
    return tally ? *tally += more : 0;
}

static uint64_t with_slack(const struct host_pool *pool, uint64_t bytes)
{
    return bytes + (uint64_t)((double)bytes * pool->settings.slack);
}

static uint64_t budget(const struct host_pool *pool)
{
    uint64_t wanted = host_gauge(pool, WEIR_SIZES_LARGE, WEIR_GAUGE_REQUESTED_BYTES) + pool->habits.asked;
    return with_slack(pool, max_u64(pool->habits.peak, wanted)) + pool->habits.widening;
}

static uint64_t committed(const struct host_pool *pool)
{
    return host_gauge(pool, WEIR_SIZES_LARGE, WEIR_GAUGE_RESERVED_BYTES) + pool->locking[WEIR_SIZES_LARGE] -
           pool->unlocking[WEIR_SIZES_LARGE];
}

static uint64_t overshoot(const struct host_pool *pool, const struct host_request *request)
{
    return excess(committed(pool) + request->segment_size, budget(pool));
}

/* Whole huge pages where they cost little, which also lets more sizes share a segment. */
static uint64_t segment_size_for(const struct host_pool *pool, const struct host_request *request)
{
    uint64_t coarse = round_up(request->size, HUGE_PAGE);
    bool cheap =
        coarse - request->requested <= (with_slack(pool, request->requested) - request->requested) / 2;
    return cheap ? coarse : round_up(request->size, HOST_PAGE);
}

weir_status weir_host_large_place(struct host_pool *pool, struct host_request *request)
{
    uint64_t most = max_u64(with_slack(pool, request->requested), round_up(request->size, HOST_PAGE));
    WEIR_TRY(weir_host_place_large(pool, request, HOST_FOR_ONE, most));
    if (request->buffer || !request->repeats)
        return WEIR_OK;
    return weir_host_place_large(pool, request, HOST_FOR_SEVERAL, UINT64_MAX);
}

/* Whether more than spared of the large buffers freed up to serial are still worth a wait. */
static bool worth_waiting(const struct host_pool *pool, uint64_t serial, uint64_t spared)
{
    uint64_t count = 0;
    LIST_EACH (link, &pool->pending[WEIR_SIZES_LARGE])
        if (host_buffer_of(link)->serial <= serial && !weir_host_stalled(host_buffer_of(link)) &&
            weir_host_marked(host_buffer_of(link)) && ++count > spared)
            return true;
    return false;
}

static bool timed_out(struct host_pool *pool, uint64_t start)
{
    bool late = pool->driver->now(pool->driver) - start >= pool->settings.wait_timeout;
    pool->stats.counters[WEIR_COUNTER_WAIT_TIMEOUTS] += late;
    return late;
}

static bool is_brief(const struct host_pool *pool, uint64_t start)
{
    return pool->driver->now(pool->driver) - start <= BRIEF_WAIT_NS;
}

/* Leaves spared buffers in flight, unless they are about to pass. */
static weir_status await_pending(struct host_pool *pool, struct host_request *request, uint64_t start,
                                 uint64_t spared)
{
    uint64_t serial = pool->frees;
    while (!request->buffer && worth_waiting(pool, serial, is_brief(pool, start) ? 0 : spared)) {
        if (timed_out(pool, start)) {
            LIST_EACH (link, &pool->pending[WEIR_SIZES_LARGE])
                weir_host_stall(host_buffer_of(link));
            break;
        }
        WEIR_TRY(weir_host_pause_for(pool, request, start, true));
        WEIR_TRY(weir_host_large_place(pool, request));
    }
    return WEIR_OK;
}

/* Work that ends only after this thread's next call would make unlocking a deadlock. */
static weir_status drain(struct host_pool *pool, struct host_request *request, bool *drained)
{
    uint64_t start = pool->driver->now(pool->driver);
    struct host_buffer *probe = &pool->probe;
    *drained = false;
    if (weir_host_stalled(probe))
        return WEIR_OK;
    WEIR_TRY(weir_host_fence(pool, probe, &(struct last_use){.unknown = true}));
    probe->serial = ++pool->frees;
    WEIR_TRY(weir_host_poll(pool));
    while (!list_empty(&probe->uses) && weir_host_marked(probe) && !timed_out(pool, start))
        WEIR_TRY(weir_host_pause_for(pool, request, start, true));
    weir_host_stall(probe);
    *drained = list_empty(&probe->uses);
    return WEIR_OK;
}

static weir_status unlock_idle(struct host_pool *pool, const struct host_request *request, bool all)
{
    while (all || overshoot(pool, request)) {
        struct host_segment *idle = weir_host_segment_idle(pool, WEIR_SIZES_LARGE);
        if (!idle)
            break;
        WEIR_TRY(weir_host_segment_remove(pool, idle));
        if (++pool->habits.unlocks == UNLOCKS_TO_WARN)
            weir_log(WEIR_LOG_WARNING,
                     "large pinned buffers keep changing size, and %d have been unlocked to stay within "
                     "host_slack, "
                     "each with a wait for the device; host_slack:100%% would trade memory for that time",
                     UNLOCKS_TO_WARN);
    }
    return WEIR_OK;
}

/* Without a context fence, a drain cannot be seen to end. */
static bool can_drain(const struct host_pool *pool)
{
    for (int i = 0; i < pool->device_count; i++)
        if (pool->devices[i] && !pool->devices[i]->streams.context_fence)
            return false;
    return true;
}

/* A side thread, such as a data loader's, learns nothing from a drain: the main thread may since have posted
 * a receive. */
static bool may_unlock(const struct host_pool *pool)
{
    return can_drain(pool) && syscall(SYS_gettid) == getpid();
}

/* Once as much lies unused as is asked for, segments double, or rising sizes would strand one each. */
static weir_status make_do(struct host_pool *pool, struct host_request *request)
{
    WEIR_TRY(weir_host_place_loosely(pool, request));
    uint64_t unused = excess(committed(pool), host_gauge(pool, WEIR_SIZES_LARGE, WEIR_GAUGE_ACTIVE_BYTES));
    if (!request->buffer && unused >= request->size && weir_host_segment_idle(pool, WEIR_SIZES_LARGE)) {
        request->segment_size = (uint64_t)2 << log2_floor(request->size - 1);
        request->kind = HOST_FOR_SEVERAL;
    }
    return WEIR_OK;
}

static weir_status give_back(struct host_pool *pool, struct host_request *request, bool regroup)
{
    bool drained = false;
    if (may_unlock(pool) && weir_host_segment_idle(pool, WEIR_SIZES_LARGE))
        WEIR_TRY(drain(pool, request, &drained));
    if (!drained)
        return make_do(pool, request);
    WEIR_TRY(unlock_idle(pool, request, regroup));
    if (regroup) {
        uint64_t room = round_down(excess(budget(pool), committed(pool)), HOST_PAGE);
        request->segment_size = max_u64(request->segment_size, room);
        request->kind = HOST_FOR_SEVERAL;
    }
    return WEIR_OK;
}

static weir_status widen(struct host_pool *pool, struct host_request *request)
{
    WEIR_TRY(weir_host_place_loosely(pool, request));
    if (!request->buffer) {
        pool->habits.widening += min_u64(overshoot(pool, request), request->segment_size);
        pool->stats.counters[WEIR_COUNTER_SLACK_WIDENINGS]++;
    }
    return WEIR_OK;
}

static bool should_regroup(const struct host_pool *pool, uint64_t misses)
{
    return misses >= (pool->habits.stack_peak <= budget(pool) ? MISSES_TO_REGROUP : MISSES_TO_RISK);
}

static weir_status make_room(struct host_pool *pool, struct host_request *request)
{
    uint64_t start = pool->driver->now(pool->driver), history = pool->habits.history;
    uint64_t misses = tally_misses(&pool->habits, history, 0);
    bool widens = misses >= MISSES_TO_WIDEN || (request->repeats && pool->habits.widening);
    WEIR_TRY(await_pending(pool, request, start, widens ? pool->settings.in_flight : 0));
    tally_misses(&pool->habits, history, !request->buffer || !is_brief(pool, start));
    if (request->buffer)
        return WEIR_OK;
    return widens ? widen(pool, request) : give_back(pool, request, should_regroup(pool, misses));
}

weir_status weir_host_large_plan(struct host_pool *pool, struct host_request *request)
{
    request->kind = HOST_FOR_ONE;
    request->segment_size = segment_size_for(pool, request);
    WEIR_TRY(note_request(&pool->habits, request));
    WEIR_TRY(weir_host_poll(pool));
    WEIR_TRY(weir_host_large_place(pool, request));
    if (request->buffer || !overshoot(pool, request))
        return WEIR_OK;
    if (!may_unlock(pool))
        WEIR_TRY(weir_host_place_loosely(pool, request));
    return request->buffer ? WEIR_OK : make_room(pool, request);
}

void weir_host_large_note(struct host_pool *pool, const struct host_request *request)
{
    struct host_habits *habits = &pool->habits;
    struct host_buffer *buffer = request->buffer;
    uint64_t live = host_gauge(pool, WEIR_SIZES_LARGE, WEIR_GAUGE_REQUESTED_BYTES) + request->requested;
    habits->peak = max_u64(habits->peak, live);
    buffer->stack_top = buffer->size;
    if (!list_empty(&habits->stack))
        buffer->stack_top += CONTAINER_OF(habits->stack.prev, struct host_buffer, in_stack)->stack_top;
    list_append(&habits->stack, &buffer->in_stack);
    habits->stack_peak = max_u64(request->repeats ? habits->stack_peak : 0, buffer->stack_top);
}
