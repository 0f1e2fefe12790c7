#include <stdio.h>

#include <nccl.h>

#include "tests/device/fixture.h"

static weir_status add_window(struct ncclComm *comm, void **window)
{
    return driver->window_register(driver, 1, comm, FAKE_ADDRESS, FAKE_GRANULARITY, window);
}

Test(windows, are_symmetric_made_on_the_named_device_and_leave_the_callers_context)
{
    start();
    fake_set_current(&fake.contexts[0]);
    struct ncclComm comm = {.device = 1};
    void *window;
    OK(add_window(&comm, &window));
    cr_assert(window && comm.windows == 1 && fake_last_device() == 1);
    OK(driver->window_deregister(driver, 1, &comm, window));
    cr_assert(comm.windows == 0 && fake_current() == &fake.contexts[0] && fake_stack_depth() == 1);
    finish();
}

Test(windows, need_nccl_2_27_and_any_later_version_will_do)
{
    static const int versions[] = {22403, 22605, 22703, 22809, 23007, 23207, 30000};
    for (size_t i = 0; i < sizeof versions / sizeof *versions; i++) {
        fake.nccl_version = versions[i];
        start();
        struct ncclComm comm = {0};
        void *handle;
        OK(driver->comm_register(driver, 1, &comm, FAKE_ADDRESS, FAKE_GRANULARITY, &handle));
        if (versions[i] < 22700)
            FAILS(add_window(&comm, &handle), WEIR_ERROR_NO_NCCL, "symmetric windows need 2.27");
        else
            OK(add_window(&comm, &handle));
        finish();
    }
}

Test(windows, of_a_non_blocking_communicator_are_written_later_where_the_caller_keeps_them)
{
    start();
    fake.nccl_result = ncclInProgress;
    struct ncclComm comm = {0};
    void *window = &comm;
    OK(add_window(&comm, &window));
    cr_assert(!window && comm.late_window == &window);
    OK(driver->window_deregister(driver, 1, &comm, &comm.windows));
    cr_assert_eq(comm.windows, 0);
    finish();
}

Test(windows, that_nccl_does_not_support_are_null)
{
    start();
    fake.nccl_skips_registration = true;
    struct ncclComm comm = {0};
    void *window = &comm;
    OK(add_window(&comm, &window));
    cr_assert_null(window);
    OK(driver->window_deregister(driver, 1, &comm, window));
    finish();
}

Test(windows, name_a_failure)
{
    start();
    fake.nccl_result = ncclInvalidUsage;
    fake.nccl_warning = "Window address must be suitably aligned.";
    struct ncclComm comm = {0};
    FAILS(add_window(&comm, &(void *){NULL}), WEIR_ERROR_NCCL,
          "ncclCommWindowRegister failed: invalid usage: Window");
    FAILS(driver->window_deregister(driver, 1, &comm, &comm), WEIR_ERROR_NCCL, "ncclCommWindowDeregister");
    finish();
}

static enum weir_comm_state state_after(int result)
{
    enum weir_comm_state state;
    OK(driver->comm_state(driver, &(struct ncclComm){.async_result = result}, &state));
    return state;
}

Test(comm_state, tells_ready_busy_failed_and_remote_apart_with_no_cuda_call)
{
    start();
    fail_with("*", CUDA_ERROR_ILLEGAL_ADDRESS);
    fake.pushes = fake.context_queries = 0;
    cr_assert_eq(state_after(ncclSuccess), COMM_READY);
    cr_assert_eq(state_after(ncclInProgress), COMM_BUSY);
    cr_assert_eq(state_after(ncclSystemError), COMM_FAILED);
    cr_assert_eq(state_after(ncclInProgress + 1), COMM_FAILED); /* ncclTimeout, from 2.30 */
    fake.nccl_warning = "Connection closed";
    cr_assert_eq(state_after(ncclRemoteError), COMM_REMOTE_FAILED);
    cr_assert(strstr(weir_last_error(), "remote process exited: Connection closed"));
    FAILS(driver->comm_state(driver, NULL, &(enum weir_comm_state){0}), WEIR_ERROR_NCCL,
          "ncclCommGetAsyncError");
    cr_assert(fake.pushes == 0 && fake.context_queries == 0);
    finish();
}

static int warnings;
static char warning[1024];

static void keep_warning(void *context, weir_log_level level, const char *message)
{
    (void)context;
    warnings += level == WEIR_LOG_WARNING;
    snprintf(warning, sizeof warning, "%s", message);
}

static void register_three_segments(void)
{
    weir_set_log_handler(keep_warning, NULL);
    start();
    for (int i = 0; i < 3; i++) {
        weir_address address;
        OK(driver->segment_alloc(driver, 1, FAKE_GRANULARITY, &address));
        OK(driver->comm_register(driver, 1, &(struct ncclComm){0}, address, FAKE_GRANULARITY,
                                 &(void *){NULL}));
    }
    finish();
}

Test(surprises, there_is_no_warning_when_nccl_does_as_asked)
{
    fake.attributes[FAKE_MULTICAST_ATTRIBUTE] = true;
    register_three_segments();
    cr_assert_eq(warnings, 0, "%s", warning);
}

Test(surprises, a_fallback_to_cuda_malloc_is_told_once)
{
    fake.nccl_gives_plain_memory = true;
    register_three_segments();
    cr_assert(warnings == 1 && strstr(warning, "NCCL_CUMEM_ENABLE=0"));
}

Test(surprises, rounding_to_the_multicast_granularity_is_told_once)
{
    fake.nccl_version = 22501;
    fake.attributes[FAKE_MULTICAST_ATTRIBUTE] = true;
    register_three_segments();
    cr_assert(warnings == 1 && strstr(warning, "2.25.1 rounded a segment of 2.00 MiB up to 512"), "%s",
              warning);
}

static size_t segment_granularity_of(int version, bool multicast)
{
    size_t granularity = 0;
    fake.nccl_version = version;
    fake.attributes[FAKE_MULTICAST_ATTRIBUTE] = multicast;
    start();
    OK(driver->segment_granularity(driver, 1, &granularity));
    finish();
    return granularity;
}

Test(surprises, old_nccl_on_a_multicast_device_has_coarse_segments)
{
    cr_assert_eq(segment_granularity_of(22501, true), FAKE_MULTICAST_GRANULARITY);
}

Test(surprises, old_nccl_without_multicast_has_fine_segments)
{
    cr_assert_eq(segment_granularity_of(22501, false), FAKE_GRANULARITY);
}

Test(surprises, later_nccl_has_fine_segments_on_any_device)
{
    cr_assert_eq(segment_granularity_of(22605, true), FAKE_GRANULARITY);
}

Test(surprises, a_registration_of_nothing_is_told_once)
{
    fake.nccl_skips_registration = true;
    register_three_segments();
    cr_assert(warnings == 1 && strstr(warning, "NCCL_LOCAL_REGISTER=0"));
}
