#include "tests/device/fixture.h"

static weir_status open_fake(void)
{
    return weir_driver_open(FAKE_CUDA, "", &driver);
}

Test(loading, a_missing_driver_is_named)
{
    FAILS(weir_driver_open("/nonexistent/libcuda.so.1", "", &driver), WEIR_ERROR_NO_DRIVER,
          "/nonexistent/libcuda.so.1");
}

Test(loading, another_library_is_not_taken_for_a_driver)
{
    FAILS(weir_driver_open("libm.so.6", "", &driver), WEIR_ERROR_NO_DRIVER, "libm.so.6 is not a CUDA driver");
}

Test(loading, a_stub_is_told_from_a_driver)
{
    fail_with("*", CUDA_ERROR_STUB_LIBRARY);
    FAILS(open_fake(), WEIR_ERROR_NO_DRIVER, "stub");
}

Test(loading, an_old_driver_is_refused_with_its_version)
{
    fake.driver_version = 11080;
    FAILS(open_fake(), WEIR_ERROR_NO_DRIVER, "CUDA 11.8, and Weir needs 12.0");
}

Test(loading, a_missing_function_is_named)
{
    fake.missing = "cuStreamGetId";
    FAILS(open_fake(), WEIR_ERROR_NO_DRIVER, "lacks cuStreamGetId");
}

Test(loading, a_machine_without_a_gpu_has_no_driver)
{
    fail_with("cuInit", CUDA_ERROR_NO_DEVICE);
    FAILS(open_fake(), WEIR_ERROR_NO_DRIVER, "CUDA_ERROR_NO_DEVICE");
    fake.failing = NULL;
    fake.devices = 0;
    FAILS(open_fake(), WEIR_ERROR_NO_DRIVER, "sees no GPU");
}

Test(loading, every_driver_from_12_0_works_and_the_context_fence_needs_12_5)
{
    static const int versions[] = {12000, 12040, 12050, 12080, 13000, 14000};
    for (size_t i = 0; i < sizeof versions / sizeof *versions; i++) {
        fake.driver_version = versions[i];
        start();
        struct weir_device_info info;
        OK(driver->device_open(driver, 0, &info));
        cr_assert_eq(info.has_context_fence, versions[i] >= 12050);
        struct CUevent_st event = {.context = &fake.contexts[0]};
        cr_assert_eq(driver->event_record_all(driver, 0, &event),
                     info.has_context_fence ? WEIR_OK : WEIR_ERROR_CUDA);
        finish();
    }
}

Test(loading, a_new_driver_may_lack_the_context_fence)
{
    fake.missing = "cuCtxRecordEvent";
    start();
    struct weir_device_info info;
    OK(driver->device_open(driver, 0, &info));
    cr_assert_not(info.has_context_fence);
    finish();
}

Test(loading, a_context_starts_only_when_its_device_opens_and_only_once)
{
    OK(open_fake());
    int count;
    OK(driver->device_count(driver, &count));
    cr_assert_eq(count, FAKE_DEVICES);
    struct weir_device_info info;
    OK(driver->device_open(driver, 1, &info));
    OK(driver->device_open(driver, 1, &info));
    cr_assert(fake.contexts[0].retains == 0 && fake.contexts[1].retains == 1);
    cr_assert_null(fake_current());
    cr_assert_eq(info.total_bytes, FAKE_TOTAL_BYTES / 2);
    cr_assert_eq(info.granularity, FAKE_GRANULARITY);
    finish();
}

Test(loading, a_device_out_of_range_is_refused)
{
    start();
    struct weir_device_info info;
    FAILS(driver->device_open(driver, FAKE_DEVICES, &info), WEIR_ERROR_INVALID_DEVICE, "no device 2");
    FAILS(driver->device_open(driver, -1, &info), WEIR_ERROR_INVALID_DEVICE, "no device -1");
    finish();
}

Test(loading, a_device_without_virtual_memory_is_refused)
{
    fake.attributes[CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = false;
    OK(open_fake());
    struct weir_device_info info;
    FAILS(driver->device_open(driver, 0, &info), WEIR_ERROR_NO_DRIVER, "virtual memory");
    finish();
}

Test(loading, a_failed_open_keeps_nothing_and_may_be_retried)
{
    static const char *const steps[] = {"cuDeviceGet", "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent",
                                        "cuDeviceTotalMem", "cuMemGetAllocationGranularity"};
    OK(open_fake());
    struct weir_device_info info;
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        fail_with(steps[i], CUDA_ERROR_UNKNOWN);
        FAILS(driver->device_open(driver, 0, &info), WEIR_ERROR_CUDA, steps[i]);
        cr_assert(fake.contexts[0].retains == 0 && fake_stack_depth() == 0);
    }
    fake.failing = NULL;
    OK(driver->device_open(driver, 0, &info));
    finish();
}
