/* A false assertion ends a build that has them, and costs any other nothing. */
#include <criterion/criterion.h>
#include <signal.h>
#include <sys/resource.h>

#include "pools/host/pool.h"
#include "pools/wait.h"

static struct device device, other;
static struct host_pool host = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void leave_no_core(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
}

#define BREACH(name) Test(asserts, name, .init = leave_no_core, .signal = SIGABRT, .disabled = !WEIR_ASSERTS)

Test(asserts, the_condition_is_evaluated_only_if_they_are_on)
{
    atomic_int evaluations = 0;
    ASSERT(atomic_fetch_add(&evaluations, 1) == 0);
    cr_assert_eq(evaluations, WEIR_ASSERTS);
}

Test(asserts, locks_may_be_taken_in_order)
{
    host_lock(&host);
    device_lock(&device);
    cr_assert_eq(witness_holds(RANK_DEVICE, &device), WEIR_ASSERTS);
    device_unlock(&device);
    host_leave(&host, WEIR_OK);
    cr_assert(witness_holds(RANK_DEVICE, NULL) && witness_holds(RANK_HOST_POOL, NULL));
}

BREACH(a_poll_under_another_devices_lock)
{
    device_lock(&other);
    (void)weir_poll(&device);
}

BREACH(the_host_pools_lock_after_a_devices)
{
    device_lock(&device);
    host_lock(&host);
}

BREACH(two_devices_locks_at_once)
{
    device_lock(&device);
    device_lock(&other);
}

BREACH(a_record_from_an_empty_slab)
{
    (void)slab_take(&SLAB_OF(struct span));
}

BREACH(joining_spans_that_do_not_meet)
{
    struct span upper = {.address = 3 * MIB, .size = MIB};
    struct span lower = {.address = MIB, .size = MIB, .right = &upper};
    weir_span_absorb_right(NULL, &lower);
}
