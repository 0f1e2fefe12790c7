/* The calls that cannot be given a simulator, over the fake driver. */
#include <stdlib.h>

#include "fixture.h"
#include "tests/device/fake.h"

static void count_warning(void *context, weir_log_level level, const char *message)
{
    CHECK((level == WEIR_LOG_WARNING || level == WEIR_LOG_INFO) && *message);
    *(int *)context += level == WEIR_LOG_WARNING;
}

static void a_missing_driver_is_told(void)
{
    int count;
    OK(weir_create("cuda_library:/no/such/driver", &allocator));
    GIVES(weir_device_count(allocator, &count), WEIR_ERROR_NO_DRIVER);
    OK(weir_destroy(allocator));
}

static void all_plug_ins_share_the_default_allocator(void)
{
    int device = -1, warnings = 0;
    void *plain;
    fake.many_ranges = true;
    CHECK(setenv("WEIR_CONF", "cuda_library:" FAKE_CUDA, 1) == 0);
    OK(weir_default(&allocator));
    OK(weir_stream_device(allocator, NULL, &device));
    CHECK(device == 0);
    OK(weir_malloc_async(&plain, 1, NULL));
    void *tensor = weir_torch_malloc(20, 0, NULL), *array = weir_cupy_malloc(NULL, 300, 0);
    CHECK(current(WEIR_POOL_COMPUTE, WEIR_GAUGE_REQUESTED_BYTES) == 321);

    weir_set_log_handler(count_warning, &warnings);
    OK(weir_free_async(plain, NULL));
    weir_torch_record_stream(tensor, NULL);
    weir_torch_free(tensor, 20, 0, NULL);
    weir_cupy_free(NULL, array, 0);
    CHECK(current(WEIR_POOL_COMPUTE, WEIR_GAUGE_REQUESTED_BYTES) == 0 && warnings == 0);
    weir_cupy_free(NULL, array, 0);
    CHECK(warnings == 1);
    weir_set_log_handler(NULL, NULL);
}

static void a_legacy_ticket_is_opened(void)
{
    weir_ticket ticket = {.kind = WEIR_TICKET_LEGACY, .offset = 512};
    weir_import *import;
    void *view;
    memset(ticket.bytes, FAKE_LEGACY_BYTE, WEIR_TICKET_BYTES);
    OK(weir_import_open(allocator, 0, &ticket, &import, &view));
    CHECK((uintptr_t)view == FAKE_ADDRESS + 512);
    OK(weir_import_close(import));
}

void run_plugin_scenes(void)
{
    a_missing_driver_is_told();
    all_plug_ins_share_the_default_allocator();
    a_legacy_ticket_is_opened();
}
