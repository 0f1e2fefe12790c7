#include "sim/host_wait.h"

#include <inttypes.h>
#include <sched.h>
#include <time.h>

#include "sim/capture.h"
#include "sim/pacer.h"
#include "sim/sim_driver.h"

enum {
    SHORTEST_STEP_NS = 1000,
    LONGEST_STEP_NS = 1000000,
    SECOND_NS = 1000000000,
    NAP_NS = 2000000,
    GRACE_NAPS = SECOND_NS / NAP_NS,
    PATIENT_NAPS = 120 * GRACE_NAPS
};

static void nap(weir_sim *sim)
{
    if (sim->yield) {
        weir_sim_unlock(&sim);
        sim->yield(true);
        weir_sim_lock(sim);
        return;
    }
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += NAP_NS;
    until.tv_sec += until.tv_nsec / SECOND_NS;
    until.tv_nsec %= SECOND_NS;
    sim->sleepers++;
    pthread_cond_timedwait(&sim->progressed, &sim->mutex, &until);
    sim->sleepers--;
}

void weir_sim_set_patient(weir_sim *sim, bool patient)
{
    SIM_LOCK(sim);
    sim->patient = patient;
}

bool weir_sim_give_grace(weir_sim *sim, struct sim_stall *stall)
{
    if (stall->progress != sim->progress)
        *stall = (struct sim_stall){.progress = sim->progress};
    if (!sim->shared || stall->naps >= (sim->patient ? PATIENT_NAPS : GRACE_NAPS))
        return false;
    stall->naps++;
    nap(sim);
    return true;
}

static bool run_until_executed(weir_sim *sim, struct sim_mark mark)
{
    struct sim_stall stall = {0};
    while (!mark_executed(mark)) {
        uint64_t time;
        if (weir_sim_next_end(sim, &time))
            weir_sim_run_until(sim, time);
        else if (!weir_sim_give_grace(sim, &stall))
            return false;
    }
    return true;
}

#define DEADLOCK(sim, ...) SIM_REFUSE(sim, WEIR_SIM_DEADLOCK, WEIR_ERROR_INVALID_STATE, __VA_ARGS__)
#define STUCK "all work left is behind a closed gate or a collective that lacks a rank"

weir_status weir_sim_stream_synchronize(weir_sim *sim, weir_stream stream)
{
    SIM_ENTER(sim);
    struct sim_stream *found;
    WEIR_TRY(weir_sim_find_stream(sim, stream, &found));
    WEIR_TRY(weir_sim_forbid_capture(sim, found, "a synchronisation"));
    uint64_t id = found->id;
    struct sim_point point = {lane_tail(found->lane), clock_share(found->clock)};
    bool ended = run_until_executed(sim, point.last);
    if (ended)
        weir_sim_learn(point);
    weir_sim_clock_drop(&point.clock);
    return ended ? WEIR_OK : DEADLOCK(sim, "the host waits for stream %" PRIu64 ", but " STUCK, id);
}

static weir_status synchronize_device(weir_sim *sim, struct sim_device *device)
{
    struct sim_clock *tails = clock_share(weir_sim_device_tails(sim, device));
    bool ended = true;
    for (size_t i = 0; ended && i < clock_size(tails); i++)
        ended = run_until_executed(sim, tails->marks[i]);
    if (ended)
        weir_sim_learn((struct sim_point){.clock = tails});
    weir_sim_clock_drop(&tails);
    return ended ? WEIR_OK : DEADLOCK(sim, "the host waits for device %d, but " STUCK, device->index);
}

weir_status weir_sim_await_devices(weir_sim *sim)
{
    for (int i = 0; i < sim->device_count; i++)
        WEIR_TRY(synchronize_device(sim, &sim->devices[i]));
    return WEIR_OK;
}

weir_status weir_sim_synchronize(weir_sim *sim)
{
    SIM_ENTER(sim);
    for (int i = 0; i < sim->device_count; i++)
        WEIR_TRY(weir_sim_forbid_any_capture(sim, &sim->devices[i], "a synchronisation"));
    return weir_sim_await_devices(sim);
}

uint64_t weir_sim_now(weir_sim *sim)
{
    if (!sim)
        return 0;
    SIM_LOCK(sim);
    return sim->now;
}

void weir_sim_advance(weir_sim *sim, uint64_t nanoseconds)
{
    if (!sim)
        return;
    SIM_LOCK(sim);
    weir_sim_run_until(sim, sim_after(sim, nanoseconds));
}

/* A polling loop is stuck over many pauses, since its caller must get to look again: another thread may have
 * given it what it wants. A fall in waited shows that a new loop has begun. */
static bool give_grace_to_poll(weir_sim *sim, uint64_t waited)
{
    static _Thread_local struct {
        const weir_sim *sim;
        uint64_t waited;
        struct sim_stall stall;
    } poll;
    if (poll.sim != sim || waited < poll.waited)
        poll.stall = (struct sim_stall){0};
    poll.waited = waited;
    bool hope = weir_sim_give_grace(sim, &poll.stall);
    poll.sim = hope ? sim : NULL;
    return hope;
}

static weir_status step_time(weir_sim *sim, uint64_t waited, bool bounded, bool *shared)
{
    SIM_ENTER(sim);
    *shared = sim->shared;
    if (weir_sim_pace_pause(sim, waited, bounded))
        return WEIR_OK;
    uint64_t step = min_u64(max_u64(waited / 8, SHORTEST_STEP_NS), LONGEST_STEP_NS);
    uint64_t next_end;
    if (weir_sim_next_end(sim, &next_end))
        step = max_u64(step, min_u64(next_end - sim->now, bounded ? LONGEST_STEP_NS : UINT64_MAX));
    else if (!bounded && !give_grace_to_poll(sim, waited))
        return DEADLOCK(sim, "an allocator waits without a bound, but " STUCK);
    weir_sim_run_until(sim, sim_after(sim, step));
    return WEIR_OK;
}

static weir_status driver_pause(weir_driver *driver, uint64_t waited, bool bounded)
{
    weir_sim *sim = sim_of(driver);
    bool shared;
    WEIR_TRY(step_time(sim, waited, bounded, &shared));
    if (sim->yield)
        sim->yield(false);
    else if (shared)
        sched_yield();
    return WEIR_OK;
}

static weir_status driver_synchronize(weir_driver *driver, int device)
{
    weir_sim *sim = sim_of(driver);
    SIM_ENTER_CALL(sim, SIM_SYNCHRONIZE, device);
    return synchronize_device(sim, &sim->devices[device]);
}

static uint64_t driver_now(weir_driver *driver)
{
    return weir_sim_now(sim_of(driver));
}

void weir_sim_host_waits_install(weir_driver *driver)
{
    driver->synchronize = driver_synchronize;
    driver->now = driver_now;
    driver->pause = driver_pause;
}
