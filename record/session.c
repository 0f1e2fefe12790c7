#include "record/session.h"

#include <time.h>

#include "base/log.h"
#include "record/initial_state.h"
#include "sim/machine.h"
#include "streams/work_events.h"

/* The real driver's clock, which a recording may need before that is loaded. */
static uint64_t real_now(void *unused)
{
    (void)unused;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* Through the table, the recorder's thread would count as one of the program's, and the simulator would then
 * wait for it to end a deadlock. */
static uint64_t simulated_now(void *driver)
{
    weir_sim *sim = sim_of(driver);
    pthread_mutex_lock(&sim->mutex);
    uint64_t now = sim->now;
    pthread_mutex_unlock(&sim->mutex);
    return now;
}

struct recorder *weir_recorder_own(struct recorder *recorder)
{
    return recorder && !weir_recorder_inherited(recorder) ? recorder : NULL;
}

static const char *ring_folder(const struct weir_options *options)
{
    return options->record_oom[0] && options->record_ring ? options->record_oom : NULL;
}

static weir_status begin(const struct record_source *source, const char *folder, const char *rings)
{
    struct recorder *recorder = weir_recorder_own(*source->recorder);
    struct timebase timebase = {source->simulated ? simulated_now : real_now, source->driver, 0};
    if (!recorder)
        WEIR_TRY(weir_recorder_open(timebase, source->simulated, &recorder));
    *source->recorder = recorder;
    return weir_recorder_begin(recorder, (struct record_plan){folder, rings, source->options->record_ring});
}

static weir_status start_trace(struct recorder *recorder, struct device *device, bool in_use)
{
    struct timebase timebase;
    struct followed followed = {device_trace(device), (uint32_t)device->ordinal, weir_emit_missed_work_ends,
                                &device->works};
    WEIR_TRY(weir_recorder_follow(recorder, followed, &timebase));
    device_lock(device);
    weir_device_start_trace(device, timebase, in_use);
    return device_leave(device, WEIR_OK);
}

static bool any_device(const struct record_source *source)
{
    for (int i = 0; i < source->device_count; i++)
        if (source->devices[i])
            return true;
    return false;
}

static bool listening(const struct record_source *source)
{
    return weir_recorder_own(*source->recorder) && weir_recorder_listening(*source->recorder);
}

/* Trouble with a disk fails no allocation. Of two folders, the other may still serve. */
static weir_status obey_options(const struct record_source *source)
{
    const char *folder = source->options->record[0] ? source->options->record : NULL;
    const char *rings = ring_folder(source->options);
    weir_status status = folder || rings ? begin(source, folder, rings) : WEIR_OK;
    if (status != WEIR_ERROR_INVALID_STATE)
        return status == WEIR_ERROR_INVALID_ARGUMENT ? WEIR_ERROR_INVALID_OPTION : status;
    weir_log(WEIR_LOG_WARNING, "a recording has not started, and the job goes on: %s", weir_last_error());
    if (folder && rings && begin(source, folder, NULL) != WEIR_OK)
        (void)begin(source, NULL, rings);
    return WEIR_OK;
}

weir_status weir_session_add_device(const struct record_source *source, struct device *device)
{
    if (weir_recorder_own(*source->recorder) && !weir_recorder_await_round(*source->recorder)) {
        weir_log(WEIR_LOG_WARNING, "device %d is not recorded: the disk takes no more", device->ordinal);
        return WEIR_OK;
    }
    if (!any_device(source) && !listening(source))
        WEIR_TRY(obey_options(source));
    return listening(source) ? start_trace(*source->recorder, device, false) : WEIR_OK;
}

weir_status weir_session_start(const struct record_source *source, const char *folder)
{
    WEIR_TRY(begin(source, folder, ring_folder(source->options)));
    for (int i = 0; i < source->device_count; i++) {
        struct device *device = source->devices[i];
        if (device && start_trace(*source->recorder, device, true) != WEIR_OK) {
            (void)weir_recorder_stop(*source->recorder);
            return WEIR_FAIL_HOST_MEMORY();
        }
    }
    return WEIR_OK;
}
