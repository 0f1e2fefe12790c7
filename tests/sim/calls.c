/* Handles, arguments, call counts and planned failures. */
#include <pthread.h>
#include <string.h>

#include "tests/sim/rig.h"

SIM_SUITE(calls);

static uint64_t id_of(int device, weir_stream stream)
{
    uint64_t id;
    OK(DRIVE(stream_id, device, stream, &id));
    return id;
}

Test(calls, a_destroyed_streams_handle_is_dead_until_the_next_stream_takes_it)
{
    weir_stream stream = new_stream(0);
    uint64_t id = id_of(0, stream);
    OK(weir_sim_stream_destroy(sim, stream));
    MISUSE(DRIVE(event_record, 0, new_event(0), stream));
    MISUSE(weir_sim_delay(sim, stream, 1));
    MISUSE(weir_sim_stream_destroy(sim, stream));
    cr_assert_eq(new_stream(0), stream);
    cr_assert_neq(id_of(0, stream), id);
    MISUSE(DRIVE(stream_id, 0, (weir_stream)&id, &id));
}

static void *get_own_id(void *id)
{
    DRIVE(stream_id, 0, (weir_stream)WEIR_STREAM_PER_THREAD, id);
    return NULL;
}

Test(calls, special_handles_name_the_devices_legacy_stream_and_the_threads_own)
{
    weir_stream legacy = weir_sim_legacy_stream(sim, 1);
    cr_assert_eq(id_of(1, NULL), id_of(1, legacy));
    cr_assert_eq(id_of(1, (weir_stream)WEIR_STREAM_LEGACY), id_of(1, legacy));
    cr_assert_neq(id_of(0, NULL), id_of(1, NULL));
    struct weir_stream_info info;
    OK(DRIVE(stream_describe, 0, legacy, &info));
    cr_assert(info.device == 1 && info.legacy);
    OK(DRIVE(stream_describe, 0, (weir_stream)WEIR_STREAM_PER_THREAD, &info));
    cr_assert(info.device == 0 && !info.legacy);
    MISUSE(weir_sim_stream_destroy(sim, legacy));
    uint64_t ids[2] = {0};
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        cr_assert_eq(pthread_create(&thread, NULL, get_own_id, &ids[i]), 0);
        pthread_join(thread, NULL);
    }
    cr_assert(ids[0] && ids[1] && ids[0] != ids[1]);
}

Test(calls, an_event_is_recorded_only_on_its_device_and_works_until_it_is_destroyed)
{
    weir_event event = new_event(0);
    weir_stream foreign = new_stream(1);
    bool done;
    REFUSED(DRIVE(event_record, 0, event, foreign), WEIR_ERROR_INVALID_DEVICE, WEIR_SIM_MISUSE);
    REFUSED(DRIVE(event_record, 1, event, foreign), WEIR_ERROR_INVALID_DEVICE, WEIR_SIM_MISUSE);
    OK(DRIVE(stream_wait, 1, foreign, event));
    cr_assert_eq(weir_sim_resources(sim), 1);
    OK(DRIVE(event_destroy, 0, event));
    cr_assert_eq(weir_sim_resources(sim), 0);
    MISUSE(DRIVE(event_destroy, 0, event));
    MISUSE(DRIVE(event_done, 0, event, &done));
}

Test(calls, a_device_is_opened_before_it_is_used)
{
    rig_teardown();
    weir_sim_config config = {.struct_size = sizeof config, .no_context_fence = true};
    OK(weir_sim_create(&config, &sim));
    driver = weir_sim_driver(sim);
    struct weir_device_info info;
    weir_event event;
    REFUSED(DRIVE(event_create, 0, &event), WEIR_ERROR_INVALID_STATE, WEIR_SIM_MISUSE);
    FAILS(DRIVE(device_open, 1, &info), WEIR_ERROR_INVALID_DEVICE);
    OK(DRIVE(device_open, 0, &info));
    cr_assert(info.total_bytes == 80 * GIB && info.granularity == PAGE && !info.has_context_fence);
    REFUSED(DRIVE(event_record_all, 0, new_event(0)), WEIR_ERROR_CUDA, WEIR_SIM_MISUSE);
}

Test(calls, only_those_through_the_table_are_counted)
{
    uint64_t before = weir_sim_calls(sim, NULL);
    weir_stream stream = new_stream(0);
    weir_sim_event *event;
    OK(weir_sim_event_create(sim, 0, &event));
    OK(weir_sim_event_record(sim, event, stream));
    OK(DRIVE(pause, driver->now(driver), true));
    driver->close(driver);
    cr_assert_eq(weir_sim_calls(sim, NULL), before);
    new_memory(0, PAGE);
    recorded_on(stream);
    const char *once[] = {"cuInit",   "cuMemAddressReserve", "cuMemCreate",  "cuMemSetAccess",
                          "cuMemMap", "cuEventCreate",       "cuEventRecord"};
    for (size_t i = 0; i < sizeof once / sizeof once[0]; i++)
        cr_assert_eq(weir_sim_calls(sim, once[i]), 1, "%s", once[i]);
    cr_assert_eq(weir_sim_calls(sim, "cuDevicePrimaryCtxRetain"), 2);
    cr_assert_eq(weir_sim_calls(sim, "cuMemUnmap"), 0);
    cr_assert_eq(weir_sim_calls(sim, NULL), before + 6);
    SILENT();
    cr_assert_eq(weir_sim_calls(sim, "cuMemMapp"), 0);
    FOUND(1, WEIR_SIM_MISUSE);
}

Test(calls, a_plan_skips_then_fails_and_changes_nothing)
{
    weir_handle handle;
    OK(weir_sim_fail(sim, "cuMemCreate", 1, 2, WEIR_ERROR_CUDA));
    new_event(0);
    new_handle(0, PAGE);
    FAILS(DRIVE(create, 0, PAGE, &handle), WEIR_ERROR_CUDA);
    cr_assert(strstr(weir_last_error(), "cuMemCreate"));
    new_event(0);
    FAILS(DRIVE(create, 1, PAGE, &handle), WEIR_ERROR_CUDA);
    cr_assert_eq(weir_sim_used_bytes(sim, 0) + weir_sim_used_bytes(sim, 1), PAGE);
    new_handle(0, PAGE);
    cr_assert_eq(weir_sim_calls(sim, "cuMemCreate"), 4);
    SILENT();
}

Test(calls, a_plan_for_any_call_lasts_until_it_is_cancelled)
{
    weir_event event;
    OK(weir_sim_fail(sim, NULL, 0, UINT64_MAX, WEIR_ERROR_OUT_OF_MEMORY));
    FAILS(weir_sim_fail(sim, "cudaMalloc", 0, 1, WEIR_ERROR_CUDA), WEIR_ERROR_INVALID_ARGUMENT);
    cr_assert(strstr(weir_last_error(), "cudaMalloc"));
    FAILS(weir_sim_fail(sim, NULL, 0, 1, WEIR_OK), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(DRIVE(event_create, 0, &event), WEIR_ERROR_OUT_OF_MEMORY);
    OK(weir_sim_delay(sim, new_stream(0), 1));
    OK(weir_sim_fail(sim, NULL, 0, 0, WEIR_OK));
    new_event(0);
}

Test(calls, a_lost_device_stays_lost_and_spares_the_others)
{
    weir_event event;
    size_t bytes;
    OK(weir_sim_fail(sim, "cuEventCreate", 0, 1, WEIR_ERROR_DEVICE_LOST));
    FAILS(DRIVE(event_create, 1, &event), WEIR_ERROR_DEVICE_LOST);
    OK(weir_sim_fail(sim, NULL, 0, 0, WEIR_OK));
    FAILS(DRIVE(free_bytes, 1, &bytes), WEIR_ERROR_DEVICE_LOST);
    OK(DRIVE(free_bytes, 0, &bytes));
}

Test(calls, bad_arguments_are_errors)
{
    weir_sim *none = NULL;
    weir_stream stream = new_stream(0);
    char *memory = new_memory(0, PAGE);
    weir_comm comm;
    weir_sim_config config = {0};
    FAILS(weir_sim_create(&config, &none), WEIR_ERROR_INVALID_ARGUMENT);
    config = (weir_sim_config){.struct_size = sizeof config, .devices = -1};
    FAILS(weir_sim_create(&config, &none), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_create(NULL, NULL), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_synchronize(none), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_stream_create(sim, 2, false, &stream), WEIR_ERROR_INVALID_DEVICE);
    FAILS(weir_sim_stream_create(sim, 0, false, NULL), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_set_ballast(sim, -1, 0), WEIR_ERROR_INVALID_DEVICE);
    FAILS(weir_sim_delay(sim, NULL, 1), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_fill(sim, stream, memory + 1, 4, 0), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_fill(sim, stream, memory, 6, 0), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_fill(sim, stream, memory, SIZE_MAX - 3, 0), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_comm_create(sim, (int[]){0}, 0, &comm), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_comm_create(sim, (int[]){2}, 1, &comm), WEIR_ERROR_INVALID_DEVICE);
    cr_assert_null(weir_sim_legacy_stream(sim, 2));
    OK(weir_sim_fill(sim, stream, NULL, 0, 0));
    OK(weir_sim_synchronize(sim));
    SILENT();
}

Test(calls, every_finding_is_counted_and_the_first_are_kept)
{
    cr_assert_null(weir_sim_finding_text(sim, 0));
    for (weir_handle handle = 1; handle <= 1000; handle++)
        MISUSE(DRIVE(release, 0, handle));
    cr_assert(strstr(weir_sim_finding_text(sim, 1), "misuse: cuMemRelease of 0x2,"));
    cr_assert_null(weir_sim_finding_text(sim, 999));
}
