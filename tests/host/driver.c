/* The pinned pool on the real driver's code, over the fake CUDA. */
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <criterion/criterion.h>

#include <weir/weir.h>

#include "api/allocator.h"
#include "device/graphs.h"
#include "tests/device/fake.h"

#define OK(call) cr_assert_eq(call, WEIR_OK, "%s", weir_last_error())

static weir_allocator *allocator;
static void *pointer;

static void start(void)
{
    OK(weir_create("cuda_library:" FAKE_CUDA, &allocator));
}

static void check_rules(void)
{
    const char *rule = fake.broken_rule;
    cr_assert_null(rule, "%s was called against its rules", rule);
    cr_assert_eq(fake_stack_depth(), 0);
}

static uint64_t gauge(weir_gauge id)
{
    weir_stats *stats = NULL;
    OK(weir_host_stats_read(allocator, &stats));
    uint64_t value = weir_stats_gauge(stats, id, WEIR_SIZES_ALL, WEIR_CURRENT);
    weir_stats_free(stats);
    return value;
}

TestSuite(driver, .init = start);

Test(driver, memory_is_locked_in_a_context_that_the_program_already_has)
{
    fake.contexts[1].retains = 1;
    OK(weir_host_alloc(allocator, 1000, &pointer));
    memset(pointer, 1, 1000);
    cr_assert_eq(fake_last_device(), 1);
    OK(weir_host_free_unjoined(allocator, pointer));
    OK(weir_host_trim(allocator));
    cr_assert_eq(gauge(WEIR_GAUGE_RESERVED_BYTES), 0);
    cr_assert_eq(atomic_load(&fake.contexts[0].retains), 0);
    OK(weir_destroy(allocator));
    check_rules();
}

Test(driver, locking_is_allowed_during_a_capture_in_the_global_mode)
{
    fake.capturing = &(struct CUstream_st){.context = &fake.contexts[0]};
    OK(weir_host_alloc(allocator, WEIR_HOST_LARGE, &pointer));
    cr_assert_eq(fake_capture_mode(), CU_STREAM_CAPTURE_MODE_GLOBAL);
    check_rules();
}

Test(driver, a_host_that_can_lock_no_more_gives_a_report)
{
    fake.failing = "cuMemHostAlloc";
    fake.failure = CUDA_ERROR_OUT_OF_MEMORY;
    cr_assert_eq(weir_host_alloc(allocator, 1000, &pointer), WEIR_ERROR_OUT_OF_MEMORY);
    cr_assert(strstr(weir_last_error(), "pinned host memory") && strstr(weir_last_error(), "cuMemHostAlloc"));
    cr_assert_null(pointer);
}

static void allow_registering(void)
{
    fake.attributes[CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM] = true;
}

Test(driver, a_large_buffer_is_registered_with_every_page_present_even_during_a_capture)
{
    static unsigned char present[64 * MIB / 4096];
    size_t size = 64 * MIB;
    allow_registering();
    fake.capturing = &(struct CUstream_st){.context = &fake.contexts[0]};
    OK(weir_host_alloc(allocator, size, &pointer));
    cr_assert_eq(fake.registered_host, pointer);
    cr_assert_eq(mincore(pointer, size, present), 0);
    cr_assert_null(memchr(present, 0, size / (size_t)getpagesize()));
    OK(weir_host_free_recorded(allocator, pointer));
    OK(weir_host_trim(allocator));
    cr_assert_null(fake.registered_host);
    check_rules();
}

Test(driver, a_forked_child_shares_a_registered_buffer)
{
    int status = 1;
    allow_registering();
    OK(weir_host_alloc(allocator, WEIR_HOST_LARGE, &pointer));
    volatile char *bytes = pointer;
    bytes[0] = 7;
    pid_t child = fork();
    if (child == 0) {
        bytes[1] = bytes[0];
        _exit(0);
    }
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
    cr_assert_eq(bytes[1], 7);
}

Test(driver, what_cannot_be_registered_in_place_is_allocated_by_the_driver)
{
    allow_registering();
    fake.plain_devices = 1 << 1;
    OK(weir_host_alloc(allocator, WEIR_HOST_LARGE, &pointer));
    fake.plain_devices = 0;
    fake.failing = "cuMemHostRegister";
    fake.failure = CUDA_ERROR_NOT_SUPPORTED;
    OK(weir_host_alloc(allocator, WEIR_HOST_LARGE, &pointer));
    memset(pointer, 1, WEIR_HOST_LARGE);
    cr_assert_null(fake.registered_host);
    OK(weir_destroy(allocator));
    check_rules();
}

static void count_advice(void *count, weir_log_level level, const char *message)
{
    *(int *)count += level == WEIR_LOG_WARNING && strstr(message, "host_slack");
}

Test(driver, endless_unlocking_draws_one_warning)
{
    int warnings = 0;
    weir_set_log_handler(count_advice, &warnings);
    OK(weir_configure(allocator, "host_slack:0%"));
    OK(weir_device_count(allocator, &(int){0}));
    allocator->driver->graphs->complete = true; /* as under the shim */
    for (size_t i = 0; i < 2100; i++) {
        OK(weir_host_alloc(allocator, WEIR_HOST_LARGE + i * 4096, &pointer));
        OK(weir_host_free_recorded(allocator, pointer));
    }
    cr_assert_eq(warnings, 1);
    check_rules();
}

Test(driver, a_buffer_of_a_lost_device_is_freed_and_never_reused)
{
    OK(weir_host_alloc(allocator, 1000, &pointer));
    fake.failing = "cuEventRecord";
    fake.failure = CUDA_ERROR_ILLEGAL_ADDRESS;
    OK(weir_host_free(allocator, pointer, 0, NULL));
    cr_assert_eq(gauge(WEIR_GAUGE_LIVE_BLOCKS), 0);
    cr_assert_eq(weir_host_alloc(allocator, 1000, &pointer), WEIR_ERROR_DEVICE_LOST);
    cr_assert_eq(weir_host_trim(allocator), WEIR_ERROR_DEVICE_LOST);
    cr_assert_eq(gauge(WEIR_GAUGE_ACTIVE_BLOCKS), 1);
    OK(weir_check(allocator, 0));
    cr_assert_eq(weir_destroy(allocator), WEIR_ERROR_DEVICE_LOST);
}
