#include "pools/host/large.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "pools/host/fences.h"
#include "pools/host/segments.h"

enum {
    WAITING_A_SAVED_NS = 2, /* a wait behind queued copies mostly costs the job nothing */
    ROOM_A_SPARE_BYTE = 4,  /* with less, the pool turns thrifty */
    UNLOCKS_TO_WARN = 1000
};

/* Fewer unused bytes are not worth reading the host's room. */
#define NEGLIGIBLE_SPARE (64 * MIB)

static uint64_t power_of_two(uint64_t size)
{
    return (uint64_t)2 << log2_floor(size - 1);
}

static uint64_t with_slack(const struct host_pool *pool, uint64_t bytes)
{
    return bytes + (uint64_t)((double)bytes * pool->settings.slack);
}

static uint64_t largest_segment(const struct host_pool *pool, const struct host_request *request)
{
    if (!pool->settings.has_slack)
        return power_of_two(request->size);
    return max_u64(with_slack(pool, request->size), round_up(request->size, HOST_PAGE));
}

/* Whole huge pages where they cost little, which also lets more sizes share a segment. */
static uint64_t fitted_segment(const struct host_pool *pool, const struct host_request *request)
{
    uint64_t coarse = round_up(request->size, 2 * MIB), size = request->size;
    bool cheap = !pool->settings.limit && coarse - size <= (largest_segment(pool, request) - size) / 2;
    return cheap ? coarse : round_up(size, HOST_PAGE);
}

weir_status weir_host_large_place(struct host_pool *pool, struct host_request *request)
{
    WEIR_TRY(weir_host_place_large(pool, request, HOST_FOR_ONE, largest_segment(pool, request)));
    return request->buffer ? WEIR_OK : weir_host_place_large(pool, request, HOST_FOR_SEVERAL, UINT64_MAX);
}

/* Whether more than in_flight of the buffers freed up to serial can be waited for, and one would help. */
static bool runs_ahead(const struct host_pool *pool, const struct host_request *request, uint64_t serial)
{
    uint64_t count = 0, most = largest_segment(pool, request);
    bool helps = pool->settings.has_slack;
    LIST_EACH (link, &pool->pending) {
        const struct host_buffer *buffer = host_buffer_of(link);
        if (buffer->serial > serial || host_is_shared(buffer->size) || buffer->graphs_may_use ||
            weir_host_stalled(buffer) || !weir_host_marked(buffer))
            continue;
        helps |= buffer->segment->locked.size >= request->size && buffer->segment->locked.size <= most;
        if (++count > pool->settings.in_flight && helps)
            return true;
    }
    return false;
}

static uint64_t since(const struct host_pool *pool, uint64_t start)
{
    return pool->driver->now(pool->driver) - start;
}

static bool timed_out(struct host_pool *pool, uint64_t start)
{
    bool late = since(pool, start) >= pool->settings.wait_timeout;
    pool->stats.counters[WEIR_COUNTER_WAIT_TIMEOUTS] += late;
    return late;
}

/* Under PyTorch's allocator it is slow locking that holds back a host which runs ahead of its copies. Here a
 * wait does: no longer than that call would take, and only while quick locking has saved time to spend. */
static weir_status hold_back(struct host_pool *pool, struct host_request *request)
{
    uint64_t start = pool->driver->now(pool->driver), serial = pool->frees;
    uint64_t most =
        min_u64(WAITING_A_SAVED_NS * pool->large.saved_ns, host_plain_locking_ns(request->segment_size));
    while (!request->buffer && (pool->settings.has_slack || since(pool, start) < most) &&
           runs_ahead(pool, request, serial)) {
        if (timed_out(pool, start)) {
            LIST_EACH (link, &pool->pending)
                weir_host_stall(host_buffer_of(link));
            break;
        }
        WEIR_TRY(weir_host_pause_for(pool, request, start, true));
        WEIR_TRY(weir_host_large_place(pool, request));
    }
    if (request->waited)
        pool->large.saved_ns = excess(pool->large.saved_ns, since(pool, start) / WAITING_A_SAVED_NS);
    return WEIR_OK;
}

/* Work that ends only after this thread's next call would make unlocking a deadlock. */
static weir_status drain(struct host_pool *pool, struct host_request *request, bool *drained)
{
    uint64_t start = pool->driver->now(pool->driver);
    struct host_buffer *probe = &pool->probe;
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

/* Without a context fence, a drain cannot be seen to end. A side thread, such as a data loader's, learns
 * nothing from one: the main thread may since have posted a receive. */
static bool may_unlock(const struct host_pool *pool)
{
    for (int i = 0; i < pool->device_count; i++)
        if (pool->devices[i] && !pool->devices[i]->streams.context_fence)
            return false;
    return syscall(SYS_gettid) == getpid();
}

/* The bytes that no buffer would use, with the request in its new segment. */
static uint64_t spare(const struct host_pool *pool, const struct host_request *request)
{
    return excess(pool->large.locked + request->segment_size, pool->large.needed);
}

static weir_status unlock_idle(struct host_pool *pool, const struct host_request *request, uint64_t allowed)
{
    while (!request->buffer && spare(pool, request) > allowed) {
        struct host_segment *idle = weir_host_segment_idle(pool, false);
        if (!idle)
            break;
        WEIR_TRY(weir_host_segment_remove(pool, idle));
        if (pool->settings.has_slack && ++pool->large.unlocks == UNLOCKS_TO_WARN)
            weir_log(WEIR_LOG_WARNING,
                     "%d pinned buffers have been unlocked to stay within host_slack, each with a wait for "
                     "the device; without that option, memory would be traded for that time",
                     UNLOCKS_TO_WARN);
    }
    return WEIR_OK;
}

/* Once as much lies unused as is asked for, segments double, or rising sizes would strand one each. */
static weir_status make_do(struct host_pool *pool, struct host_request *request)
{
    WEIR_TRY(weir_host_place_loosely(pool, request));
    if (!request->buffer && spare(pool, request) >= request->size && weir_host_segment_idle(pool, false)) {
        request->segment_size = power_of_two(request->size);
        request->kind = HOST_FOR_SEVERAL;
    }
    return WEIR_OK;
}

static weir_status give_back(struct host_pool *pool, struct host_request *request, uint64_t allowed)
{
    bool drained = false;
    if (may_unlock(pool) && weir_host_segment_idle(pool, false))
        WEIR_TRY(drain(pool, request, &drained));
    if (!drained)
        return make_do(pool, request);
    WEIR_TRY(weir_host_large_place(pool, request));
    return unlock_idle(pool, request, allowed);
}

static weir_status keep_to_slack(struct host_pool *pool, struct host_request *request)
{
    const struct host_large *large = &pool->large;
    uint64_t allowed = with_slack(pool, max_u64(large->peak, large->needed)) - large->needed;
    request->segment_size = fitted_segment(pool, request);
    return spare(pool, request) > allowed ? give_back(pool, request, allowed) : WEIR_OK;
}

/* Unused bytes take no more of the host than they leave, so it keeps a share however many processes lock. */
static weir_status keep_to_room(struct host_pool *pool, struct host_request *request)
{
    if (!pool->settings.limit && spare(pool, request) < NEGLIGIBLE_SPARE)
        return WEIR_OK;
    uint64_t left = excess(weir_host_room_left(pool), request->segment_size);
    if (spare(pool, request) <= left / ROOM_A_SPARE_BYTE)
        return WEIR_OK;
    request->segment_size = fitted_segment(pool, request);
    if (pool->settings.limit || spare(pool, request) <= left)
        return make_do(pool, request);
    WEIR_TRY(weir_host_place_loosely(pool, request));
    return request->buffer ? WEIR_OK : give_back(pool, request, left);
}

weir_status weir_host_large_plan(struct host_pool *pool, struct host_request *request)
{
    request->kind = HOST_FOR_ONE;
    request->segment_size = power_of_two(request->size);
    WEIR_TRY(weir_host_poll(pool));
    WEIR_TRY(weir_host_large_place(pool, request));
    WEIR_TRY(request->buffer ? WEIR_OK : hold_back(pool, request));
    if (request->buffer)
        return WEIR_OK;
    return pool->settings.has_slack ? keep_to_slack(pool, request) : keep_to_room(pool, request);
}
