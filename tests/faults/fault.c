#include "fault.h"

#include "base/error.h"
#include "tests/behaviour/fixture.h"

static struct fault planned;
static bool driver_armed;
static uint64_t driver_calls, driver_failures; /* while armed */
static uint64_t calls_at_arming, count_at_arming;

static uint64_t beyond(uint64_t count, uint64_t mark)
{
    return count > mark ? count - mark : 0;
}

static uint64_t most_failures(void)
{
    return planned.lasting ? UINT64_MAX : 1;
}

enum resource fault_resource(void)
{
    return planned.kind ? planned.kind->resource : NO_RESOURCE;
}

void fault_plan(struct fault fault)
{
    planned = fault;
    driver_armed = false;
    driver_calls = driver_failures = 0;
    libc_plan(fault_resource(), fault.skip, most_failures());
}

static void arm(bool failing)
{
    const struct fault_kind *kind = planned.kind;
    driver_armed = failing && kind && kind->resource == NO_RESOURCE;
    if (driver_armed) {
        calls_at_arming = weir_sim_calls(m->sim, kind->call);
        OK(weir_sim_fail(m->sim, kind->call, beyond(planned.skip, driver_calls),
                         most_failures() - driver_failures, kind->status));
    }
    count_at_arming = fault_count();
    weir_set_error("no cause was given");
    libc_enter(failing);
}

void fault_arm(void)
{
    arm(true);
}

void fault_arm_lifted(void)
{
    arm(false);
}

bool fault_disarm(void)
{
    libc_leave();
    if (driver_armed) {
        driver_calls += weir_sim_calls(m->sim, planned.kind->call) - calls_at_arming;
        driver_failures = planned.lasting ? beyond(driver_calls, planned.skip) : driver_calls > planned.skip;
        OK(weir_sim_fail(m->sim, NULL, 0, 0, WEIR_OK));
    }
    driver_armed = false;
    return fault_count() > count_at_arming;
}

uint64_t fault_count(void)
{
    return driver_failures + libc_failures();
}
