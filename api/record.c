#include "api/record.h"

#include <time.h>

#include "base/log.h"
#include "pools/events.h"
#include "record/recorder.h"
#include "sim/machine.h"
#include "streams/events.h"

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

/* A child that was forked before the driver started may use the allocator, but not its parent's recorder. */
static struct recorder *own_recorder(const weir_allocator *allocator)
{
    struct recorder *recorder = allocator->recorder;
    return recorder && !weir_recorder_inherited(recorder) ? recorder : NULL;
}

static weir_status begin(weir_allocator *allocator, const char *folder)
{
    const struct weir_options *options = &allocator->options;
    struct recorder *recorder = own_recorder(allocator);
    struct timebase timebase = {allocator->simulated ? simulated_now : real_now, allocator->driver, 0};
    if (!recorder)
        WEIR_TRY(weir_recorder_open(timebase, allocator->simulated, &recorder));
    allocator->recorder = recorder;
    bool rings = options->record_oom[0] && options->record_ring;
    return weir_recorder_begin(
        recorder, (struct record_plan){folder, rings ? options->record_oom : NULL, options->record_ring});
}

static weir_status start_trace(struct recorder *recorder, struct device *device, bool earlier)
{
    struct timebase timebase;
    struct followed followed = {device_trace(device), (uint32_t)device->ordinal, weir_emit_missed_work_ends,
                                &device->works};
    WEIR_TRY(weir_recorder_follow(recorder, followed, &timebase));
    device_lock(device);
    weir_device_start_trace(device, timebase, earlier);
    return device_leave(device, WEIR_OK);
}

static bool any_device(const weir_allocator *allocator)
{
    for (int i = 0; i < allocator->device_count; i++)
        if (allocator->devices[i])
            return true;
    return false;
}

static bool listening(const weir_allocator *allocator)
{
    return own_recorder(allocator) && weir_recorder_listening(allocator->recorder);
}

static weir_status obey_options(weir_allocator *allocator)
{
    const struct weir_options *options = &allocator->options;
    if (!options->record[0] && !(options->record_oom[0] && options->record_ring))
        return WEIR_OK;
    weir_status status = begin(allocator, options->record[0] ? options->record : NULL);
    return status == WEIR_ERROR_INVALID_ARGUMENT ? WEIR_ERROR_INVALID_OPTION : status;
}

weir_status weir_record_device(weir_allocator *allocator, struct device *device)
{
    if (own_recorder(allocator) && !weir_recorder_await_round(allocator->recorder)) {
        weir_log(WEIR_LOG_WARNING, "device %d is not recorded: the disk takes no more", device->ordinal);
        return WEIR_OK;
    }
    if (!any_device(allocator) && !listening(allocator))
        WEIR_TRY(obey_options(allocator));
    return listening(allocator) ? start_trace(allocator->recorder, device, false) : WEIR_OK;
}

static weir_status start(weir_allocator *allocator, const char *folder)
{
    WEIR_TRY(begin(allocator, folder));
    for (int i = 0; i < allocator->device_count; i++) {
        struct device *device = allocator->devices[i];
        if (device && start_trace(allocator->recorder, device, true) != WEIR_OK) {
            (void)weir_recorder_stop(allocator->recorder);
            return WEIR_FAIL_HOST_MEMORY();
        }
    }
    return WEIR_OK;
}

weir_status weir_record_start(weir_allocator *allocator, const char *folder)
{
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(folder);
    WEIR_TRY(weir_allocator_refuse_fork(allocator));
    pthread_mutex_lock(&allocator->lock);
    weir_status status = start(allocator, folder);
    pthread_mutex_unlock(&allocator->lock);
    return status;
}

weir_status weir_record_flush(weir_allocator *allocator)
{
    REQUIRE_ARGUMENT(allocator);
    struct recorder *recorder = own_recorder(allocator);
    return recorder ? weir_recorder_flush(recorder) : WEIR_OK;
}

weir_status weir_record_stop(weir_allocator *allocator)
{
    REQUIRE_ARGUMENT(allocator);
    struct recorder *recorder = own_recorder(allocator);
    return recorder ? weir_recorder_stop(recorder) : WEIR_OK;
}

weir_status weir_record_path(weir_allocator *allocator, char *path, size_t capacity)
{
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(path);
    return weir_recorder_path(own_recorder(allocator), path, capacity);
}

void weir_record_close(weir_allocator *allocator)
{
    weir_recorder_close(own_recorder(allocator));
}

weir_status weir_leave_exhausted(weir_allocator *allocator, struct device *device)
{
    bool told = device->emitted.out_of_memory;
    device->emitted.out_of_memory = false;
    device_unlock(device);
    if (told)
        weir_recorder_explain(allocator->recorder, device_trace(device));
    return WEIR_ERROR_OUT_OF_MEMORY;
}
