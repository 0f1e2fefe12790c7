#include "sim/calls.h"

#include <string.h>

#include "sim/machine.h"

enum {
    FIRST_NCCL_CODE = 20900,
    OLDEST_NCCL = 22400,
    FIRST_NCCL_WITH_WINDOWS = 22700
};

#define SIM_CALL_NAME(constant, name) name,
static const char *const call_names[] = {SIM_CALLS(SIM_CALL_NAME)};

static bool find_call(const char *name, enum sim_call *call)
{
    for (*call = 0; *call < SIM_ANY_CALL; ++*call)
        if (name && strcmp(name, call_names[*call]) == 0)
            return true;
    return !name;
}

static bool planned_to_fail(struct sim_calls *calls, enum sim_call call)
{
    if (!calls->failures || (calls->failing != call && calls->failing != SIM_ANY_CALL))
        return false;
    if (calls->skip) {
        calls->skip--;
        return false;
    }
    calls->failures--;
    return true;
}

static weir_status check_nccl_version(const weir_sim *sim, enum sim_call call)
{
    bool window = call == SIM_WINDOW_REGISTER || call == SIM_WINDOW_DEREGISTER;
    int version = sim->nccl_version;
    int needed = window ? FIRST_NCCL_WITH_WINDOWS : OLDEST_NCCL;
    if (version >= needed || strncmp(call_names[call], "nccl", 4) != 0)
        return WEIR_OK;
    return WEIR_FAIL(WEIR_ERROR_NO_NCCL, "%s needs NCCL 2.%d or later, but the simulated one is %d.%d.%d",
                     call_names[call], needed / 100 % 100, version / 10000, version / 100 % 100,
                     version % 100);
}

weir_status weir_sim_set_nccl(weir_sim *sim, int version, bool has_windows)
{
    SIM_ENTER(sim);
    if (version < FIRST_NCCL_CODE)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "%d is not an NCCL version code: 2.28.9 is 22809",
                         version);
    sim->nccl_version = version;
    sim->has_windows = has_windows;
    return WEIR_OK;
}

weir_status weir_sim_count_call(weir_sim *sim, enum sim_call call, struct sim_device *device)
{
    WEIR_TRY(weir_sim_health(sim));
    WEIR_TRY(check_nccl_version(sim, call));
    sim->calls.counts[call]++;
    sim->calls.counts[SIM_ANY_CALL]++;
    if (device && device->lost)
        return WEIR_FAIL(WEIR_ERROR_DEVICE_LOST, "%s failed: simulated device %d is lost", call_names[call],
                         device->index);
    if (!planned_to_fail(&sim->calls, call))
        return WEIR_OK;
    if (device)
        device->lost = sim->calls.failure == WEIR_ERROR_DEVICE_LOST;
    return WEIR_FAIL(sim->calls.failure, "%s failed with %s, as weir_sim_fail planned", call_names[call],
                     weir_status_name(sim->calls.failure));
}

weir_status weir_sim_admit(weir_sim *sim, enum sim_call call, int device)
{
    WEIR_TRY(weir_sim_check_device(sim, device));
    if (!sim->devices[device].opened && call != SIM_DEVICE_OPEN)
        return SIM_REFUSE(sim, WEIR_SIM_MISUSE, WEIR_ERROR_INVALID_STATE,
                          "%s on device %d, which is not open", call_names[call], device);
    return weir_sim_count_call(sim, call, &sim->devices[device]);
}

/* A misspelt name is a finding, or a test that expects no such calls could never fail. */
uint64_t weir_sim_calls(weir_sim *sim, const char *name)
{
    if (!sim)
        return 0;
    SIM_LOCK(sim);
    enum sim_call call;
    if (find_call(name, &call))
        return sim->calls.counts[call];
    SIM_FIND(sim, WEIR_SIM_MISUSE, "weir_sim_calls: no call is named \"%s\"", name);
    return 0;
}

weir_status weir_sim_fail(weir_sim *sim, const char *name, uint64_t skip, uint64_t count, weir_status status)
{
    SIM_ENTER(sim);
    enum sim_call call;
    if (!find_call(name, &call))
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "weir_sim_fail: no call is named \"%s\"", name);
    if (count && status == WEIR_OK)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "weir_sim_fail: a call cannot fail with WEIR_OK");
    sim->calls.failing = call;
    sim->calls.skip = skip;
    sim->calls.failures = count;
    sim->calls.failure = status;
    return WEIR_OK;
}

bool weir_sim_device_lost(weir_sim *sim, int device)
{
    SIM_LOCK(sim);
    return sim->devices[device].lost;
}
