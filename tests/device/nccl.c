#include <dlfcn.h>
#include <pthread.h>

#include <nccl.h>

#include "tests/device/fixture.h"

static weir_status allocate(void)
{
    return driver->segment_alloc(driver, 1, FAKE_GRANULARITY, &(weir_address){0});
}

Test(nccl, is_not_loaded_until_it_is_used)
{
    start();
    cr_assert_null(dlopen(FAKE_NCCL, RTLD_NOW | RTLD_NOLOAD));
    OK(allocate());
    OK(allocate());
    cr_assert_eq(atomic_load(&fake.nccl_loads), 1);
    finish();
}

Test(nccl, a_missing_library_is_named_by_every_call_and_cuda_still_works)
{
    start_with_nccl("/nonexistent/libnccl.so.2");
    struct ncclComm comm = {0};
    FAILS(allocate(), WEIR_ERROR_NO_NCCL, "/nonexistent/libnccl.so.2");
    FAILS(driver->segment_free(driver, 0, FAKE_ADDRESS), WEIR_ERROR_NO_NCCL, "nccl_library");
    FAILS(driver->comm_register(driver, 0, &comm, FAKE_ADDRESS, FAKE_GRANULARITY, &(void *){NULL}),
          WEIR_ERROR_NO_NCCL, "DDP_DISABLE_COMM_MEM=1");
    FAILS(driver->comm_device(driver, &comm, &(int){0}), WEIR_ERROR_NO_NCCL, "cannot load NCCL");
    OK(driver->create(driver, 0, FAKE_GRANULARITY, &(weir_handle){0}));
    cr_assert_eq(fake_stack_depth(), 0);
    finish();
}

Test(nccl, another_library_is_not_taken_for_it)
{
    start_with_nccl("libm.so.6");
    FAILS(allocate(), WEIR_ERROR_NO_NCCL, "libm.so.6 is not NCCL");
    finish();
}

Test(nccl, a_missing_function_is_named)
{
    start_with_nccl(FAKE_PARTIAL_NCCL);
    FAILS(allocate(), WEIR_ERROR_NO_NCCL, "lacks ncclMemAlloc");
    finish();
}

Test(nccl, a_version_before_2_24_is_refused_by_number)
{
    start();
    fake.nccl_version = 2708;
    FAILS(allocate(), WEIR_ERROR_NO_NCCL, "is NCCL 2.7.8, and");
    fake.nccl_version = 22304;
    FAILS(allocate(), WEIR_ERROR_NO_NCCL, "is NCCL 2.23.4, and the communication pool needs 2.24");
    fake.nccl_version = 22400;
    OK(allocate());
    finish();
}

static void use_the_copy_loaded_with(int scope)
{
    cr_assert_not_null(dlopen(FAKE_NCCL, RTLD_NOW | scope));
    start_with_nccl("");
    OK(allocate());
    cr_assert_eq(atomic_load(&fake.nccl_loads), 1);
    finish();
}

Test(nccl, the_copy_that_the_process_loaded_privately_is_used)
{
    use_the_copy_loaded_with(RTLD_LOCAL);
}

Test(nccl, the_copy_that_the_process_loaded_globally_is_used)
{
    use_the_copy_loaded_with(RTLD_GLOBAL);
}

Test(nccl, a_given_path_comes_before_the_loaded_copy)
{
    cr_assert_not_null(dlopen(FAKE_PARTIAL_NCCL, RTLD_NOW | RTLD_GLOBAL));
    start();
    OK(allocate());
    finish();
}

static void *allocate_often(void *failures)
{
    for (int i = 0; i < 100; i++)
        *(atomic_int *)failures += allocate() != WEIR_OK || fake_stack_depth() != 0;
    return NULL;
}

Test(nccl, threads_may_race_for_its_first_use)
{
    start();
    pthread_t threads[8];
    atomic_int failures = 0;
    for (int i = 0; i < 8; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, allocate_often, &failures), 0);
    for (int i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(atomic_load(&failures), 0);
    finish();
}

static void expect_restored(CUcontext context)
{
    cr_assert(fake_current() == context && fake_stack_depth() == (context ? 1 : 0));
    cr_assert(fake_last_device() == 1 && fake_capture_mode() == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static void use_a_segment_from(CUcontext context)
{
    fake_set_current(context);
    struct ncclComm comm = {.device = 1};
    weir_address address;
    void *registration;
    int device;
    OK(driver->segment_alloc(driver, 1, FAKE_GRANULARITY, &address));
    expect_restored(context);
    OK(driver->comm_device(driver, &comm, &device));
    expect_restored(context);
    OK(driver->comm_register(driver, device, &comm, address, FAKE_GRANULARITY, &registration));
    expect_restored(context);
    cr_assert_eq(comm.registrations, 1);
    OK(driver->comm_deregister(driver, device, &comm, registration));
    expect_restored(context);
    cr_assert_eq(comm.registrations, 0);
    OK(driver->segment_free(driver, device, address));
    expect_restored(context);
}

Test(nccl, runs_on_the_named_device_even_in_a_capture_and_the_callers_context_comes_back)
{
    start();
    fake.capturing =
        &(struct CUstream_st){.context = &fake.contexts[1], .capture = CU_STREAM_CAPTURE_STATUS_ACTIVE};
    use_a_segment_from(NULL);
    use_a_segment_from(&fake.contexts[0]);
    use_a_segment_from(&fake.contexts[1]);
    finish();
}

Test(nccl, a_registration_that_it_leaves_unwritten_is_null)
{
    start();
    fake.nccl_skips_registration = true;
    struct ncclComm comm = {0};
    void *registration = &comm;
    OK(driver->comm_register(driver, 0, &comm, FAKE_ADDRESS, FAKE_GRANULARITY, &registration));
    cr_assert_null(registration);
    OK(driver->comm_deregister(driver, 0, &comm, registration));
    finish();
}

Test(nccl, its_cuda_error_is_told_apart_as_a_full_card_a_lost_device_or_neither)
{
    start();
    fake.nccl_result = ncclUnhandledCudaError;
    fake.nccl_warning = "Cuda failure 1 'invalid argument'";
    FAILS(allocate(), WEIR_ERROR_NCCL, "ncclMemAlloc failed: unhandled cuda error: Cuda failure 1");
    fake.free_bytes = FAKE_GRANULARITY - 1;
    FAILS(allocate(), WEIR_ERROR_OUT_OF_MEMORY, "ncclMemAlloc");
    fake.free_bytes = FAKE_GRANULARITY;
    fake.nccl_warning = "Cuda failure 2 'out of memory'";
    FAILS(allocate(), WEIR_ERROR_OUT_OF_MEMORY, "out of memory");
    FAILS(driver->segment_free(driver, 1, FAKE_ADDRESS), WEIR_ERROR_NCCL, "ncclMemFree");
    fail_with("cuMemGetInfo", CUDA_ERROR_ILLEGAL_ADDRESS);
    FAILS(allocate(), WEIR_ERROR_DEVICE_LOST, "ncclMemAlloc");
    expect_restored(NULL);
    finish();
}

Test(nccl, its_other_errors_are_its_own_even_on_a_full_card)
{
    start();
    fake.free_bytes = 0;
    fake.nccl_result = ncclInvalidUsage;
    FAILS(allocate(), WEIR_ERROR_NCCL, "invalid usage: NCCL_DEBUG=WARN");
    FAILS(driver->comm_device(driver, &(struct ncclComm){0}, &(int){0}), WEIR_ERROR_NCCL, "ncclCommCuDevice");
    finish();
}
