#include "tests/device/fixture.h"

weir_driver *driver;

void start_with_nccl(const char *nccl_path)
{
    OK(weir_driver_open(FAKE_CUDA, nccl_path, &driver));
    struct weir_device_info info;
    for (int device = 0; device < FAKE_DEVICES; device++)
        OK(driver->device_open(driver, device, &info));
}

void start(void)
{
    start_with_nccl(FAKE_NCCL);
}

void finish(void)
{
    if (driver)
        driver->close(driver);
    driver = NULL;
    const char *rule = fake.broken_rule;
    cr_assert_null(rule, "%s was called against its rules", rule);
    for (int device = 0; device < FAKE_MOST_DEVICES; device++)
        cr_assert_eq(atomic_load(&fake.contexts[device].retains), 0);
}

void fail_with(const char *function, CUresult result)
{
    fake.failing = function;
    fake.failure = result;
}
