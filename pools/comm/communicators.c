#include "pools/comm/communicators.h"

#include <stdio.h>

#include "pools/wait.h"

weir_status weir_comm_find(struct device *device, weir_comm comm, struct communicator **communicator)
{
    ASSERT_LOCKED(device);
    *communicator = weir_communicator_find(registry_of(device), comm);
    if (!*communicator)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE,
                         "communicator %p is not attached on device %d, or was aborted; see weir_comm_attach",
                         (void *)comm, device->ordinal);
    return WEIR_OK;
}

/* failed_before is what failed_pools was when the caller began to wait. */
static weir_status refuse_new_failure(struct device *device, weir_comm comm, uint64_t failed_before)
{
    struct communicator *communicator;
    WEIR_TRY(weir_comm_find(device, comm, &communicator));
    if (atomic_load(&device->works.failed_pools) & ~failed_before & communicator->pools)
        return WEIR_FAIL(WEIR_ERROR_WORK_FAILED, "work failed while Weir was waiting for communicator %p",
                         (void *)comm);
    return WEIR_OK;
}

__attribute__((noinline)) static weir_status await_busy(struct device *device, weir_comm comm,
                                                        enum weir_comm_state *state)
{
    weir_driver *driver = device->driver;
    uint64_t start = driver->now(driver), failed_before = atomic_load(&device->works.failed_pools);
    do {
        if (driver->now(driver) - start >= device->options.comm_timeout)
            return WEIR_FAIL(WEIR_ERROR_TIMEOUT, "communicator %p was still busy after comm_timeout, %.3f s",
                             (void *)comm, (double)device->options.comm_timeout / 1e9);
        WEIR_TRY(weir_pause(device, start, true));
        WEIR_TRY(refuse_new_failure(device, comm, failed_before));
        WEIR_TRY(driver->comm_state(driver, comm, state));
    } while (*state == COMM_BUSY);
    return WEIR_OK;
}

weir_status weir_comm_await(struct device *device, weir_comm comm, enum weir_comm_state *state)
{
    WEIR_TRY(device->driver->comm_state(device->driver, comm, state));
    return *state == COMM_BUSY ? await_busy(device, comm, state) : WEIR_OK;
}

weir_status weir_comm_await_ready(struct device *device, weir_comm comm)
{
    enum weir_comm_state state;
    WEIR_TRY(weir_comm_await(device, comm, &state));
    if (state != COMM_READY)
        return WEIR_FAIL(WEIR_ERROR_NCCL,
                         "communicator %p has failed (%s); abort it, then call weir_comm_aborted",
                         (void *)comm, weir_last_error());
    return WEIR_OK;
}

__attribute__((noinline)) static weir_status catch_up(struct device *device, weir_comm comm,
                                                      struct communicator **communicator)
{
    WEIR_TRY(weir_comm_await_ready(device, comm));
    WEIR_TRY(weir_comm_find(device, comm, communicator));
    return weir_communicator_catch_up(registry_of(device), *communicator);
}

weir_status weir_comm_catch_up(struct device *device, weir_comm comm, struct communicator **communicator)
{
    WEIR_TRY(weir_comm_find(device, comm, communicator));
    return (*communicator)->current ? WEIR_OK : catch_up(device, comm, communicator);
}

/* Undoes the registrations of region or, if that is NULL, those of comm in the pool. */
static weir_status deregister(weir_comm_pool *pool, const struct region *region, weir_comm comm)
{
    struct device *device = pool->device;
    struct registry *registry = registry_of(device);
    for (weir_comm ready = NULL;;) {
        struct registration *registration = region ? weir_registration_of_region(region)
                                                   : weir_registration_of_comm(registry, comm, pool->bit);
        if (!registration)
            return WEIR_OK;
        if (registration->comm != ready) { /* waiting lets the lock go, so look again afterwards */
            ready = registration->comm;
            WEIR_TRY(weir_comm_await_ready(device, ready));
            continue;
        }
        bool window = registration->window != NULL;
        weir_registration_withdraw(registry, registration);
        device_unlock(device);
        weir_status status = weir_registration_undo(registry, registration);
        device_lock(device);
        weir_registration_land(registry, registration, false);
        WEIR_TRY(status);
        stats_count(&pool->stats, WEIR_COUNTER_DEREGISTRATIONS, 1);
        if (window && weir_communicator_find(registry, ready))
            WEIR_TRY(weir_comm_await_ready(device, ready));
    }
}

weir_status weir_comm_deregister_region(weir_comm_pool *pool, const struct region *region)
{
    return deregister(pool, region, NULL);
}

void weir_comm_emit_attachments(struct device *device, struct communicator *communicator, uint64_t pools,
                                bool aborted)
{
    struct trace_buffer *trace = device_trace(device);
    if (!trace_running(trace))
        return;
    if (pools && !communicator->number)
        communicator->number = ++trace->communicators;
    LIST_EACH (link, &comm_pools_of(device)->all) {
        weir_comm_pool *pool = comm_pool_of(link);
        if ((pools ^ communicator->emitted_pools) & pool->bit)
            emit_attachment(trace, pools & pool->bit, weir_comm_pool_number(pool), communicator->number,
                            aborted);
    }
    communicator->emitted_pools = pools;
}

void weir_comm_forget(struct device *device, struct communicator *communicator, bool aborted)
{
    weir_works_forget_comm(&device->works, communicator->comm, aborted);
    weir_comm_emit_attachments(device, communicator, 0, aborted);
    weir_communicator_forget(registry_of(device), communicator);
}

static weir_status leave(weir_comm_pool *pool, weir_comm comm)
{
    struct communicator *communicator;
    WEIR_TRY(deregister(pool, NULL, comm));
    WEIR_TRY(weir_comm_find(pool->device, comm, &communicator));
    communicator->pools &= ~pool->bit;
    weir_comm_emit_attachments(pool->device, communicator, communicator->pools, false);
    if (!communicator->pools)
        weir_comm_forget(pool->device, communicator, false);
    return WEIR_OK;
}

bool weir_comm_note_untracked(struct device *device, weir_comm comm, struct stream *stream)
{
    struct communicator *communicator = weir_communicator_find(registry_of(device), comm);
    for (int i = 0; i < COMMUNICATOR_STREAMS && stream->retains; i++) {
        if (!communicator->untracked[i])
            communicator->untracked[i] = stream_ref(stream);
        if (communicator->untracked[i] == stream) {
            timeline_fence(&device->streams.clock, &stream->line); /* so that its release marks it */
            return true;
        }
    }
    communicator->untracked_anywhere |= device->streams.context_fence;
    return device->streams.context_fence;
}

/* Sets *pending if comm has work with a fence that has not ended. */
static weir_status find_unfinished_work(const struct device *device, weir_comm comm, bool *pending)
{
    *pending = false;
    LIST_EACH (link, &device->works.active) {
        const struct work *work = work_of(link);
        if (work->comm != comm || weir_work_ended(&device->works, work))
            continue;
        if (entry_failed(&work->entry))
            return WEIR_FAIL(
                WEIR_ERROR_WORK_FAILED,
                "failed work on communicator %p may never end; abort it, then call weir_comm_aborted",
                (void *)comm);
        if (!work_fenced(work))
            return WEIR_FAIL(
                WEIR_ERROR_INVALID_STATE, "communicator %p has work that awaits %s", (void *)comm,
                work_captured(work) ? "weir_work_retired: destroy its graph first" : "weir_work_enqueued");
        *pending = true;
    }
    return WEIR_OK;
}

/* Sets *pending if work with no fence, from before tick, may not have ended. */
static weir_status find_untracked_work(struct device *device, const struct communicator *communicator,
                                       uint64_t tick, bool *pending)
{
    struct streams *streams = &device->streams;

    *pending |= communicator->untracked_anywhere && streams->everything.passed < tick;
    for (int i = 0; i < COMMUNICATOR_STREAMS && communicator->untracked[i]; i++) {
        struct stream *stream = communicator->untracked[i];
        uint64_t last = min_u64(stream->line.wanted, tick);
        *pending |= !tick_passed(streams, stream, last);
        if (stream->line.recorded < last)
            WEIR_TRY(weir_stream_refuse_capture(streams, stream));
    }

    return WEIR_OK;
}

static weir_status flush(struct device *device, struct communicator *communicator)
{
    weir_comm comm = communicator->comm;
    uint64_t start = device->driver->now(device->driver), tick = device->streams.clock.tick;
    uint64_t failed_before = atomic_load(&device->works.failed_pools);
    if (communicator->untracked_anywhere) {
        timeline_fence(&device->streams.clock, &device->streams.everything);
        WEIR_TRY(weir_mark_or_wait(device));
        WEIR_TRY(weir_comm_find(device, comm, &communicator));
    } else if (communicator->untracked[0]) {
        WEIR_TRY(weir_fences_mark(&device->streams, NULL));
    }
    WEIR_TRY(weir_poll(device));
    for (;;) {
        bool pending;
        WEIR_TRY(find_unfinished_work(device, comm, &pending));
        WEIR_TRY(find_untracked_work(device, communicator, tick, &pending));
        if (!pending)
            return WEIR_OK;
        WEIR_TRY(weir_pause_and_poll(device, start, false));
        WEIR_TRY(refuse_new_failure(device, comm, failed_before));
        WEIR_TRY(weir_comm_find(device, comm, &communicator));
    }
}

weir_status weir_comm_pool_detach(weir_comm_pool *pool, weir_comm comm)
{
    struct communicator *communicator;
    WEIR_TRY(weir_comm_find(pool->device, comm, &communicator));
    if (!(communicator->pools & pool->bit))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "communicator %p is not attached to this pool",
                         (void *)comm);
    WEIR_TRY(flush(pool->device, communicator));
    return leave(pool, comm);
}

static weir_status check_newcomer(const weir_comm_pool *pool, weir_comm comm)
{
    const struct registry *registry = registry_of(pool->device);
    const struct communicator *communicator = weir_communicator_find(registry, comm);
    if (communicator && (communicator->pools & pool->bit))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "communicator %p is already attached to this pool",
                         (void *)comm);
    if (pool->kind != WEIR_COMM_SYMMETRIC)
        return WEIR_OK;
    if (weir_communicator_of_pool(registry, pool->bit))
        return WEIR_FAIL(
            WEIR_ERROR_INVALID_STATE,
            "a symmetric pool takes one communicator, since NCCL allows a buffer only one window");
    if (!list_empty(&pool->segments.all))
        return WEIR_FAIL(
            WEIR_ERROR_INVALID_STATE,
            "the symmetric pool has windows of an earlier communicator; call weir_comm_trim first");
    return WEIR_OK;
}

static weir_status welcome(struct device *device, weir_comm comm)
{
    struct communicator *communicator;
    int owner;
    WEIR_TRY(weir_comm_await_ready(device, comm));
    WEIR_TRY(device->driver->comm_device(device->driver, comm, &owner));
    if (owner != device->ordinal)
        return WEIR_FAIL(WEIR_ERROR_INVALID_DEVICE, "communicator %p belongs to device %d, not to device %d",
                         (void *)comm, owner, device->ordinal);
    WEIR_TRY(weir_comm_find(device, comm, &communicator));
    return weir_communicator_catch_up(registry_of(device), communicator);
}

static weir_status attach(weir_comm_pool *pool, weir_comm comm)
{
    struct device *device = pool->device;
    WEIR_TRY(check_newcomer(pool, comm));
    WEIR_TRY(weir_communicator_join(registry_of(device), comm, pool->bit));
    weir_status status = welcome(device, comm);
    if (status == WEIR_OK || !weir_communicator_find(registry_of(device), comm))
        return status;
    char cause[WEIR_ERROR_TEXT_SIZE];
    snprintf(cause, sizeof cause, "%s", weir_last_error());
    bool undone = leave(pool, comm) == WEIR_OK;
    return WEIR_FAIL(status, "%s%s", cause,
                     undone ? "" : "; undoing it failed too, so the communicator stays attached");
}

weir_status weir_comm_pool_attach(weir_comm_pool *pool, weir_comm comm)
{
    weir_status status = attach(pool, comm);
    struct communicator *communicator = weir_communicator_find(registry_of(pool->device), comm);
    if (communicator)
        weir_comm_emit_attachments(pool->device, communicator, communicator->pools, false);
    return status;
}
