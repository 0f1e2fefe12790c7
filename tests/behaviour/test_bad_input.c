/* Bad input gives a defined result, or an error that names the cause. The allocator stays usable. */
#include "behaviour.h"

#include <limits.h>
#include <stdio.h>

SUITE(bad_input);

static void check_not_a_block(void *pointer, weir_stream stream)
{
    char address[32];
    snprintf(address, sizeof address, "%p", pointer);
    weir_work_info info = {
        .struct_size = sizeof info, .stream = stream, .buffers = &pointer, .buffer_count = 1};
    weir_work work;
    uint64_t segment = 0;
    size_t offset = 0;
    REFUSED(weir_free(weir, pointer, stream), WEIR_ERROR_INVALID_POINTER, address);
    REFUSED(weir_free_unjoined(weir, pointer), WEIR_ERROR_INVALID_POINTER, address);
    REFUSED(weir_record_stream(weir, pointer, stream), WEIR_ERROR_INVALID_POINTER, address);
    REFUSED(weir_work_begin(weir, &info, &work), WEIR_ERROR_INVALID_POINTER, address);
    REFUSED(weir_comm_locate(weir, pointer, &segment, &offset), WEIR_ERROR_INVALID_POINTER, address);
}

BEHAVIOUR(bad_input, a_double_free_is_refused)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block blocks[] = {take(KIB, stream), take(BIG, stream), take_comm(MIB, stream)};
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        give_back(blocks[i], stream);
        check_not_a_block(blocks[i].pointer, stream);
        REFUSED(weir_free(weir, blocks[i].pointer, stream), WEIR_ERROR_INVALID_POINTER, "free");
    }
    check_usable();
}

BEHAVIOUR(bad_input, a_double_free_of_a_held_block_is_refused)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block block = take(MIB, stream);
    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, new_stream(), NULL, block);
    give_back(block, stream);
    check_not_a_block(block.pointer, stream);
    OK(weir_work_enqueued(weir, work));
    check_usable();
}

BEHAVIOUR(bad_input, a_foreign_pointer_is_refused)
{
    start(NULL);
    weir_stream stream = new_stream();
    int on_the_host = 0;
    REFUSED(weir_free(weir, &on_the_host, stream), WEIR_ERROR_INVALID_POINTER, NULL);
    check_usable();
    void *of_another_allocator = NULL;
    OK(weir_alloc(another_allocator(NULL), 0, MIB, stream, &of_another_allocator));
    check_not_a_block(of_another_allocator, stream);
    check_not_a_block(&on_the_host, stream);
    check_not_a_block((void *)UINTPTR_MAX, stream);
    check_usable();
}

BEHAVIOUR(bad_input, an_interior_pointer_is_refused_and_its_block_stays_live)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block blocks[] = {take(4 * KIB, stream), take(BIG, stream), take_comm(MIB, stream)};
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        check_not_a_block((char *)blocks[i].pointer + 1, stream);
        check_not_a_block((char *)blocks[i].pointer + blocks[i].size / 2, stream);
        check_usable();
        give_back(blocks[i], stream);
    }
}

BEHAVIOUR(bad_input, a_block_of_the_wrong_pool_is_refused_and_stays_live)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block compute = take(MIB, stream);
    uint64_t segment = 0;
    size_t offset = 0;
    REFUSED(weir_comm_locate(weir, compute.pointer, &segment, &offset), WEIR_ERROR_INVALID_POINTER, "pool");
    give_back(compute, stream);
}

BEHAVIOUR(bad_input, a_size_of_zero_gives_null_which_may_be_freed)
{
    start(NULL);
    weir_stream stream = new_stream();
    void *pointers[] = {&stream, &stream};
    OK(weir_alloc(weir, 0, 0, stream, &pointers[0]));
    OK(weir_comm_alloc(default_pool(), 0, stream, &pointers[1]));
    CHECK(pointers[0] == NULL && pointers[1] == NULL);
    OK(weir_free(weir, NULL, stream));
    OK(weir_free_unjoined(weir, NULL));
    OK(weir_destroy(NULL));
    CHECK_EQ(PEAK(RESERVED_BYTES) + PEAK(LIVE_BLOCKS), 0);
}

BEHAVIOUR(bad_input, sizes_beyond_any_card_are_out_of_memory)
{
    static const size_t sizes[] = {SIZE_MAX,         SIZE_MAX - 511,  SIZE_MAX - MIB,
                                   SIZE_MAX / 2 + 1, (size_t)1 << 48, 1024 * GIB};
    start(NULL);
    weir_stream stream = new_stream();
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        void *pointers[] = {&stream, &stream};
        REFUSED(weir_alloc(weir, 0, sizes[i], stream, &pointers[0]), WEIR_ERROR_OUT_OF_MEMORY,
                "out of memory");
        REFUSED(weir_comm_alloc(default_pool(), sizes[i], stream, &pointers[1]), WEIR_ERROR_OUT_OF_MEMORY,
                "out of memory");
        CHECK(pointers[0] == NULL && pointers[1] == NULL);
    }
    CHECK_LE(PEAK(RESERVED_BYTES), MARGIN);
    check_usable();
}

static void check_no_such_device(int device)
{
    char number[16];
    snprintf(number, sizeof number, "%d", device);
    void *pointer = NULL;
    weir_comm_pool *pool = NULL;
    weir_stats *stats = NULL;
    weir_work_info info = {.struct_size = sizeof info, .device = device};
    weir_work work;
    REFUSED(weir_alloc(weir, device, MIB, NULL, &pointer), WEIR_ERROR_INVALID_DEVICE, number);
    REFUSED(weir_comm_pool_default(weir, device, &pool), WEIR_ERROR_INVALID_DEVICE, number);
    REFUSED(weir_retain_stream(weir, device, NULL), WEIR_ERROR_INVALID_DEVICE, number);
    REFUSED(weir_release_stream(weir, device, NULL), WEIR_ERROR_INVALID_DEVICE, number);
    REFUSED(weir_trim(weir, device, WEIR_TRIM_IDLE), WEIR_ERROR_INVALID_DEVICE, number);
    REFUSED(weir_work_begin(weir, &info, &work), WEIR_ERROR_INVALID_DEVICE, number);
    REFUSED(weir_comm_pool_create(weir, device, WEIR_COMM_REGISTERED, &pool), WEIR_ERROR_INVALID_DEVICE,
            number);
    REFUSED(weir_comm_aborted(weir, device, (weir_comm)&pool), WEIR_ERROR_INVALID_DEVICE, number);
    REFUSED(weir_work_poll(weir, device), WEIR_ERROR_INVALID_DEVICE, number);
    REFUSED(weir_stats_read(weir, device, WEIR_POOL_COMPUTE, &stats), WEIR_ERROR_INVALID_DEVICE, number);
    REFUSED(weir_reset_peaks(weir, device), WEIR_ERROR_INVALID_DEVICE, number);
    REFUSED(weir_reset_totals(weir, device), WEIR_ERROR_INVALID_DEVICE, number);
    REFUSED(weir_check(weir, device), WEIR_ERROR_INVALID_DEVICE, number);
}

BEHAVIOUR(bad_input, a_device_that_does_not_exist_is_refused_by_its_number)
{
    start(NULL);
    int count = 0;
    OK(weir_device_count(weir, &count));
    CHECK(count >= 1);
    check_no_such_device(count);
    check_no_such_device(-1);
    check_no_such_device(INT_MAX);
    check_no_such_device(INT_MIN);
    check_usable();
}

SIM_BEHAVIOUR(bad_input, a_stream_buffer_or_communicator_of_another_device_is_refused)
{
    start_simulated((weir_sim_config){.devices = 2}, NULL);
    weir_stream near = new_stream();
    weir_stream far = stream_on(1, false);
    struct block block = take(MIB, near);
    void *pointer = NULL;
    OK(weir_retain_stream(weir, 1, far));
    REFUSED(weir_alloc(weir, 0, MIB, far, &pointer), WEIR_ERROR_INVALID_DEVICE, "device 1");
    REFUSED(weir_comm_alloc(default_pool(), MIB, far, &pointer), WEIR_ERROR_INVALID_DEVICE, "device 1");
    REFUSED(weir_free(weir, block.pointer, far), WEIR_ERROR_INVALID_DEVICE, "device 1");
    REFUSED(weir_record_stream(weir, block.pointer, far), WEIR_ERROR_INVALID_DEVICE, "device 1");
    REFUSED(weir_retain_stream(weir, 0, far), WEIR_ERROR_INVALID_DEVICE, "device 1");
    REFUSED(weir_comm_attach(pool_of(weir, 1), lone_comm()), WEIR_ERROR_INVALID_DEVICE, "device 0");

    weir_work_info info = {
        .struct_size = sizeof info, .stream = far, .buffers = &block.pointer, .buffer_count = 1};
    weir_work work;
    REFUSED(weir_work_begin(weir, &info, &work), WEIR_ERROR_INVALID_DEVICE, "device 1");
    info.device = 1;
    REFUSED(weir_work_begin(weir, &info, &work), WEIR_ERROR_INVALID_DEVICE, "device 0");
    give_back(block, near);
    CHECK_EQ(GAUGE(ACTIVE_BLOCKS), 0);
    check_usable();
}

BEHAVIOUR(bad_input, a_null_allocator_or_pool_is_refused_by_every_call)
{
    void *pointer = &pointer;
    char text[8];
    int count = 0;
    uint64_t number = 0;
    size_t offset = 0;
    weir_stats *stats = NULL;
    weir_work_info info = {.struct_size = sizeof info};
    weir_work work = {1};
    BAD_ARGUMENT(weir_configure(NULL, "limit:0"), "allocator");
    BAD_ARGUMENT(weir_get_option(NULL, "limit", text, sizeof text), "allocator");
    BAD_ARGUMENT(weir_device_count(NULL, &count), "allocator");
    BAD_ARGUMENT(weir_free(NULL, pointer, NULL), "allocator");
    BAD_ARGUMENT(weir_free_unjoined(NULL, pointer), "allocator");
    BAD_ARGUMENT(weir_record_stream(NULL, pointer, NULL), "allocator");
    BAD_ARGUMENT(weir_comm_locate(NULL, pointer, &number, &offset), "allocator");
    BAD_ARGUMENT(weir_retain_stream(NULL, 0, NULL), "allocator");
    BAD_ARGUMENT(weir_release_stream(NULL, 0, NULL), "allocator");
    BAD_ARGUMENT(weir_trim(NULL, 0, WEIR_TRIM_IDLE), "allocator");
    BAD_ARGUMENT(weir_work_begin(NULL, &info, &work), "allocator");
    BAD_ARGUMENT(weir_work_enqueued(NULL, work), "allocator");
    BAD_ARGUMENT(weir_work_waited(NULL, work, NULL), "allocator");
    BAD_ARGUMENT(weir_work_completed(NULL, work), "allocator");
    BAD_ARGUMENT(weir_work_failed(NULL, work, WEIR_FAILURE_TIMEOUT), "allocator");
    BAD_ARGUMENT(weir_comm_attach(NULL, pointer), "pool");
    BAD_ARGUMENT(weir_comm_detach(NULL, pointer), "pool");
    BAD_ARGUMENT(weir_comm_trim(NULL), "pool");
    BAD_ARGUMENT(weir_comm_reset(NULL), "pool");
    BAD_ARGUMENT(weir_comm_digest(NULL, &number), "pool");
    BAD_ARGUMENT(weir_stats_read(NULL, 0, WEIR_POOL_COMPUTE, &stats), "allocator");
    BAD_ARGUMENT(weir_reset_peaks(NULL, 0), "allocator");
    BAD_ARGUMENT(weir_reset_totals(NULL, 0), "allocator");
    BAD_ARGUMENT(weir_check(NULL, 0), "allocator");
    BAD_ARGUMENT(weir_comm_alloc(NULL, MIB, NULL, &pointer), "pool");
    pointer = &pointer;
    BAD_ARGUMENT(weir_alloc(NULL, 0, MIB, NULL, &pointer), "allocator");
    CHECK(pointer == NULL);
}

BEHAVIOUR(bad_input, any_other_null_argument_is_refused_by_its_name)
{
    start(NULL);
    struct block block = take_comm(MIB, new_stream());
    char text[8];
    uint64_t segment = 0;
    size_t offset = 0;
    weir_work_info info = {.struct_size = sizeof info};
    weir_work work;
    BAD_ARGUMENT(weir_default(NULL), "allocator");
    BAD_ARGUMENT(weir_create(NULL, NULL), "allocator");
    BAD_ARGUMENT(weir_get_option(weir, NULL, text, sizeof text), "name");
    BAD_ARGUMENT(weir_get_option(weir, "limit", NULL, sizeof text), "value");
    BAD_ARGUMENT(weir_device_count(weir, NULL), "count");
    BAD_ARGUMENT(weir_alloc(weir, 0, MIB, NULL, NULL), "pointer");
    BAD_ARGUMENT(weir_comm_alloc(default_pool(), MIB, NULL, NULL), "pointer");
    BAD_ARGUMENT(weir_add_pressure_callback(weir, NULL, NULL), "callback");
    BAD_ARGUMENT(weir_work_begin(weir, NULL, &work), "info");
    BAD_ARGUMENT(weir_work_begin(weir, &info, NULL), "work");
    info.buffer_count = 1;
    BAD_ARGUMENT(weir_work_begin(weir, &info, &work), "buffers");
    BAD_ARGUMENT(weir_comm_attach(default_pool(), NULL), "comm");
    BAD_ARGUMENT(weir_comm_detach(default_pool(), NULL), "comm");
    BAD_ARGUMENT(weir_comm_digest(default_pool(), NULL), "digest");
    BAD_ARGUMENT(weir_comm_locate(weir, block.pointer, NULL, &offset), "segment");
    BAD_ARGUMENT(weir_comm_locate(weir, block.pointer, &segment, NULL), "offset");
    BAD_ARGUMENT(weir_stats_read(weir, 0, WEIR_POOL_COMPUTE, NULL), "stats");
    check_usable();
}

BEHAVIOUR(bad_input, values_outside_an_enumeration_and_short_structures_are_refused)
{
    start(NULL);
    weir_stats *stats = NULL;
    weir_work work;
    BAD_ARGUMENT(weir_trim(weir, 0, (weir_trim_mode)7), "mode");
    BAD_ARGUMENT(weir_stats_read(weir, 0, (weir_pool)7, &stats), "pool");
    weir_work_info info = {.struct_size = sizeof info, .kind = (weir_work_kind)7};
    BAD_ARGUMENT(weir_work_begin(weir, &info, &work), "kind");
    info = (weir_work_info){0};
    BAD_ARGUMENT(weir_work_begin(weir, &info, &work), "struct_size");
    CHECK_EQ(COUNTER(WORK_ITEMS), 0);
    check_usable();
}

BEHAVIOUR(bad_input, work_that_was_never_begun_or_is_out_of_order_is_refused)
{
    static const weir_work invented[] = {{0}, {UINT64_MAX}};
    start(NULL);
    weir_stream stream = new_stream();
    struct block block = take(MIB, stream);
    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, stream, NULL, block);
    for (size_t i = 0; i < LENGTH(invented); i++) {
        BAD_ARGUMENT(weir_work_enqueued(weir, invented[i]), "work");
        BAD_ARGUMENT(weir_work_waited(weir, invented[i], stream), "work");
        BAD_ARGUMENT(weir_work_completed(weir, invented[i]), "work");
        BAD_ARGUMENT(weir_work_failed(weir, invented[i], WEIR_FAILURE_TIMEOUT), "work");
    }
    REFUSED(weir_work_waited(weir, work, stream), WEIR_ERROR_INVALID_STATE, "enqueued");
    OK(weir_work_enqueued(weir, work));
    give_back(block, stream);
    give_back(take_comm(MIB, stream), stream);
}

BEHAVIOUR(bad_input, a_release_without_a_retain_is_refused)
{
    start(NULL);
    weir_stream stream = retained_stream();
    OK(weir_release_stream(weir, 0, stream));
    REFUSED(weir_release_stream(weir, 0, stream), WEIR_ERROR_INVALID_STATE, "retain");
    REFUSED(weir_release_stream(weir, 0, plain_stream()), WEIR_ERROR_INVALID_STATE, "retain");
    check_usable();
}

SIM_BEHAVIOUR(bad_input, calls_on_a_communicator_out_of_order_are_refused)
{
    start(NULL);
    weir_comm comm = lone_comm();
    take_comm(MIB, new_stream());
    weir_work_info info = {.struct_size = sizeof info, .comm = comm};
    weir_work work;
    REFUSED(weir_work_begin(weir, &info, &work), WEIR_ERROR_INVALID_STATE, "attach");
    REFUSED(weir_comm_detach(default_pool(), comm), WEIR_ERROR_INVALID_STATE, "attach");
    OK(weir_comm_attach(default_pool(), comm));
    REFUSED(weir_comm_attach(default_pool(), comm), WEIR_ERROR_INVALID_STATE, "attach");
    REFUSED(weir_destroy(weir), WEIR_ERROR_INVALID_STATE, "detach");
    check_usable();
    OK(weir_comm_detach(default_pool(), comm));
    CHECK_EQ(COMM_COUNTER(REGISTRATIONS), 1);
}

BEHAVIOUR(bad_input, without_a_driver_the_error_names_the_library)
{
    weir_allocator *allocator = NULL;
    weir_comm_pool *pool = NULL;
    void *pointer = &pointer;
    int count = 0;
    OK(weir_create("cuda_library:/nonexistent/%s/libcuda.so", &allocator));
    REFUSED(weir_device_count(allocator, &count), WEIR_ERROR_NO_DRIVER, "/nonexistent/%s/libcuda.so");
    REFUSED(weir_alloc(allocator, 0, MIB, NULL, &pointer), WEIR_ERROR_NO_DRIVER,
            "/nonexistent/%s/libcuda.so");
    CHECK(pointer == NULL);
    OK(weir_configure(allocator, "cuda_library:libm.so.6"));
    REFUSED(weir_comm_pool_default(allocator, 0, &pool), WEIR_ERROR_NO_DRIVER, "libm.so.6");
    OK(weir_destroy(allocator));
}

/* The simulator loads no library, so there the call is made to fail as the real one does. */
BEHAVIOUR(bad_input, without_nccl_only_the_communication_pool_fails)
{
    start("nccl_library:/nonexistent/libnccl.so");
    if (m->sim)
        OK(weir_sim_fail(m->sim, "ncclMemAlloc", 0, 2, WEIR_ERROR_NO_NCCL));
    for (int i = 0; i < 2; i++) {
        void *pointer = &pointer;
        REFUSED(weir_comm_alloc(default_pool(), MIB, NULL, &pointer), WEIR_ERROR_NO_NCCL,
                m->sim ? "ncclMemAlloc" : "/nonexistent/libnccl.so");
        CHECK(pointer == NULL);
        check_usable();
    }
    CHECK_EQ(COMM_GAUGE(RESERVED_BYTES), 0);
    finish();

    start("nccl_library:/nonexistent/libnccl.so,comm_pool:off");
    give_back(take_comm(MIB, NULL), NULL);
}
