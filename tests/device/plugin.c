/* The calls of <weir/plugin.h>, on the default allocator over the fake driver. */
#include <stdio.h>
#include <stdlib.h>

#include <weir/weir.h>

#include "tests/device/fixture.h"

static weir_allocator *heap;
static char warning[1024];

static void keep_warning(void *context, weir_log_level level, const char *message)
{
    (void)context;
    if (level == WEIR_LOG_WARNING)
        snprintf(warning, sizeof warning, "%s", message);
}

static void use_the_fake(void)
{
    setenv("WEIR_CONF", "limit:64MiB,cuda_library:" FAKE_CUDA, 1);
    fake.many_ranges = true;
    fake.free_bytes = FAKE_TOTAL_BYTES;
    weir_set_log_handler(keep_warning, NULL);
    OK(weir_default(&heap));
}

TestSuite(plugin, .init = use_the_fake);

static uint64_t live_on(weir_allocator *allocator, int device)
{
    weir_stats *stats;
    OK(weir_stats_read(allocator, device, WEIR_POOL_COMPUTE, &stats));
    uint64_t bytes = weir_stats_gauge(stats, WEIR_GAUGE_REQUESTED_BYTES, WEIR_SIZES_ALL, WEIR_CURRENT);
    weir_stats_free(stats);
    return bytes;
}

Test(plugin, malloc_async_takes_the_device_of_its_stream_and_starts_no_other)
{
    struct CUstream_st stream = {.context = &fake.contexts[1], .id = 7};
    void *pointer;
    fake_set_current(&fake.contexts[0]);
    OK(weir_malloc_async(&pointer, 1000, &stream));
    fake_set_current(NULL);
    int device;
    OK(weir_stream_device(heap, &stream, &device));
    cr_assert_eq(device, 1);
    cr_assert(live_on(heap, 1) == 1000 && atomic_load(&fake.contexts[0].retains) == 0);
    OK(weir_free_async(pointer, &stream));
    cr_assert_eq(live_on(heap, 1), 0);
    FAILS(weir_free_async(pointer, &stream), WEIR_ERROR_INVALID_POINTER, "already freed");
    cr_assert_null(fake.broken_rule);
}

Test(plugin, a_default_stream_means_the_current_device_or_else_the_first)
{
    int device;
    OK(weir_stream_device(heap, NULL, &device));
    cr_assert_eq(device, 0);
    fake_set_current(&fake.contexts[1]);
    const weir_stream defaults[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
    for (size_t i = 0; i < 3; i++) {
        OK(weir_stream_device(heap, defaults[i], &device));
        cr_assert_eq(device, 1);
    }
}

/* The fence over all streams covers the primary context and its green ones, and no other. */
Test(plugin, a_stream_of_a_created_context_is_refused_and_one_of_a_green_context_is_not)
{
    struct CUstream_st created = {.context = &(struct CUctx_st){0}, .id = 7};
    struct CUstream_st green = {.context = &(struct CUctx_st){.green = true}, .id = 8};
    fake_set_current(&fake.contexts[0]);
    void *pointer;
    FAILS(weir_malloc_async(&pointer, 1000, &created), WEIR_ERROR_INVALID_DEVICE, "primary context");
    FAILS(weir_retain_stream(heap, 0, &created), WEIR_ERROR_INVALID_DEVICE, "primary context");
    OK(weir_malloc_async(&pointer, 1000, &green));
    FAILS(weir_record_stream(heap, pointer, &created), WEIR_ERROR_INVALID_DEVICE, "primary context");
    FAILS(weir_free_async(pointer, &created), WEIR_ERROR_INVALID_DEVICE, "primary context");
    OK(weir_free_unjoined(heap, pointer));
    cr_assert_eq(live_on(heap, 0), 0);
}

Test(plugin, malloc_async_refuses_a_capturing_stream)
{
    struct CUstream_st stream = {.context = &fake.contexts[1], .capture = CU_STREAM_CAPTURE_STATUS_ACTIVE};
    void *pointer = &stream;
    fake_set_current(&fake.contexts[1]);
    FAILS(weir_malloc_async(&pointer, 1000, &stream), WEIR_ERROR_CAPTURING, "capturing");
    cr_assert(!pointer && !fake.broken_rule);
}

Test(plugin, pytorchs_functions_allocate_and_free_and_pass_over_foreign_tensors)
{
    void *pointer = weir_torch_malloc(4096, 1, NULL);
    cr_assert_eq(live_on(heap, 1), 4096, "%s", warning);
    weir_torch_record_stream(&pointer, NULL);
    weir_torch_free(pointer, 4096, 1, NULL);
    cr_assert(live_on(heap, 1) == 0 && !*warning, "%s", warning);
    weir_torch_free(pointer, 4096, 1, NULL);
    cr_assert(strstr(warning, "weir_torch_free") && strstr(warning, "already freed"), "%s", warning);
}

Test(plugin, without_a_context_fence_pytorchs_free_works_and_leaves_its_stream_free_to_end)
{
    struct CUstream_st stream = {.context = &fake.contexts[0], .id = 7};
    OK(weir_configure(heap, "context_fence:off"));
    void *first = weir_torch_malloc(4096, 0, &stream), *second = weir_torch_malloc(4096, 0, &stream);
    weir_torch_free(first, 4096, 0, &stream);
    weir_torch_free(second, 4096, 0, &stream);
    cr_assert(first && second && live_on(heap, 0) == 0 && !*warning, "%s", warning);
    FAILS(weir_release_stream(heap, 0, &stream), WEIR_ERROR_INVALID_STATE, "not retained");
}

Test(plugin, cupys_functions_use_the_given_allocator_or_the_default_and_warn_of_a_failure)
{
    weir_allocator *own;
    OK(weir_create(NULL, &own));
    void *shared = weir_cupy_malloc(NULL, 100, 0), *apart = weir_cupy_malloc(own, 200, 0);
    cr_assert(live_on(heap, 0) == 100 && live_on(own, 0) == 200, "%s", warning);
    weir_cupy_free(NULL, shared, 0);
    weir_cupy_free(own, apart, 0);
    cr_assert(live_on(heap, 0) == 0 && live_on(own, 0) == 0 && !*warning, "%s", warning);
    cr_assert_null(weir_cupy_malloc(NULL, (size_t)1 << 30, 0));
    cr_assert(strstr(warning, "out of memory"), "%s", warning);
}
