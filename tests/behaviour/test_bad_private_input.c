/* Wrong calls on private pools, walks and limits: each names its cause, and changes nothing. */
#include "behaviour.h"
#include "private_steps.h"
#include "survey.h"

SUITE(bad_private_input);

#define INFO(...) (&(weir_private_info){.struct_size = sizeof(weir_private_info), __VA_ARGS__})

static void count_extent(void *count, weir_extent_kind kind, const weir_extent *extent)
{
    (void)kind;
    (void)extent;
    ++*(int *)count;
}

static void *supply_nothing(void *context, int device, size_t size, weir_stream stream)
{
    (void)context;
    (void)device;
    (void)size;
    (void)stream;
    return NULL;
}

static void take_nothing(void *context, int device, void *segment, size_t size)
{
    (void)context;
    (void)device;
    (void)segment;
    (void)size;
}

BEHAVIOUR(bad_private_input, a_null_argument_is_named)
{
    start(NULL);
    weir_private_pool *pool = private_pool(0);
    weir_private_pool *made = NULL;
    void *pointer = take_private(pool, MIB, NULL).pointer;
    void *result = NULL;
    int count = 0;
    BAD_ARGUMENT(weir_private_create(NULL, INFO(), &made), "allocator");
    BAD_ARGUMENT(weir_private_create(weir, NULL, &made), "info");
    BAD_ARGUMENT(weir_private_create(weir, INFO(), NULL), "pool");
    BAD_ARGUMENT(weir_private_set_flags(NULL, 0), "pool");
    BAD_ARGUMENT(weir_private_alloc(NULL, MIB, NULL, &result), "pool");
    BAD_ARGUMENT(weir_private_alloc(pool, MIB, NULL, NULL), "pointer");
    BAD_ARGUMENT(weir_private_try_alloc(NULL, MIB, NULL, &result), "pool");
    BAD_ARGUMENT(weir_private_try_alloc(pool, MIB, NULL, NULL), "pointer");
    BAD_ARGUMENT(weir_private_alloc_at(NULL, pointer, MIB, MIB), "pool");
    BAD_ARGUMENT(weir_private_trim(NULL, 0), "allocator");
    BAD_ARGUMENT(weir_captures_begin(NULL, 0), "allocator");
    BAD_ARGUMENT(weir_captures_end(NULL, 0), "allocator");
    BAD_ARGUMENT(weir_set_limit(NULL, 0, GIB), "allocator");
    BAD_ARGUMENT(weir_walk(NULL, 0, NULL, count_extent, &count), "allocator");
    BAD_ARGUMENT(weir_walk(weir, 0, NULL, NULL, NULL), "walker");
    BAD_ARGUMENT(weir_describe(NULL, pointer, count_extent, &count), "allocator");
    BAD_ARGUMENT(weir_describe(weir, pointer, NULL, NULL), "walker");
    BAD_ARGUMENT(weir_set_observer(NULL, NULL, NULL), "allocator");
    OK(weir_private_release(NULL));
    CHECK(count == 0 && TOTAL(LIVE_BLOCKS, CURRENT) == 1);
}

BEHAVIOUR(bad_private_input, a_device_that_does_not_exist_is_named)
{
    start(NULL);
    check_usable();
    for (int device = -1; device < 100; device += 100) {
        const char *number = device < 0 ? "-1" : "99";
        weir_private_pool *pool = NULL;
        int count = 0;
        REFUSED(weir_private_create(weir, INFO(.device = device), &pool), WEIR_ERROR_INVALID_DEVICE, number);
        REFUSED(weir_private_trim(weir, device), WEIR_ERROR_INVALID_DEVICE, number);
        REFUSED(weir_captures_begin(weir, device), WEIR_ERROR_INVALID_DEVICE, number);
        REFUSED(weir_captures_end(weir, device), WEIR_ERROR_INVALID_DEVICE, number);
        REFUSED(weir_set_limit(weir, device, GIB), WEIR_ERROR_INVALID_DEVICE, number);
        REFUSED(weir_walk(weir, device, NULL, count_extent, &count), WEIR_ERROR_INVALID_DEVICE, number);
    }
}

BEHAVIOUR(bad_private_input, a_short_struct_an_unknown_flag_and_half_a_source_are_refused)
{
    start(NULL);
    weir_private_pool *pool = private_pool(0);
    weir_private_pool *made = pool;
    give_back(take_private(pool, BIG, NULL), NULL);
    BAD_ARGUMENT(weir_private_create(weir, &(weir_private_info){.struct_size = 4}, &made), "struct_size");
    BAD_ARGUMENT(weir_private_create(weir, INFO(.flags = 1U << 20), &made), "flag");
    BAD_ARGUMENT(weir_private_create(weir, INFO(.allocate = supply_nothing), &made), "release");
    BAD_ARGUMENT(weir_private_create(weir, INFO(.release = take_nothing), &made), "allocate");
    CHECK(made == NULL);
    BAD_ARGUMENT(weir_private_set_flags(pool, 1U << 20 | WEIR_PRIVATE_TRIMMABLE), "flag");
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), BIG);
}

BEHAVIOUR(bad_private_input, a_size_of_zero_gives_null_and_a_huge_one_does_not_wrap)
{
    static const size_t huge[] = {SIZE_MAX, SIZE_MAX - WEIR_ALIGNMENT, SIZE_MAX - MIB, SIZE_MAX / 2};
    start(NULL);
    weir_private_pool *pool = private_pool(0);
    give_back(take_private(pool, KIB, NULL), NULL);
    void *pointer = &pointer;
    OK(weir_private_alloc(pool, 0, NULL, &pointer));
    CHECK(pointer == NULL && try_private(pool, 0, NULL) == NULL);
    for (size_t i = 0; i < LENGTH(huge); i++) {
        REFUSED(weir_private_alloc(pool, huge[i], NULL, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "out of memory");
        CHECK(pointer == NULL && try_private(pool, huge[i], NULL) == NULL);
    }
    CHECK_EQ(PRIVATE_GAUGE(HANDLES), 1);
}

static void refuse_at(weir_private_pool *pool, void *pointer, size_t size, size_t requested)
{
    uint64_t live = TOTAL(LIVE_BYTES, CURRENT);
    weir_status status = weir_private_alloc_at(pool, pointer, size, requested);
    if (status != WEIR_ERROR_INVALID_POINTER && status != WEIR_ERROR_INVALID_ARGUMENT &&
        status != WEIR_ERROR_INVALID_STATE)
        fail_at(PLACE("weir_private_alloc_at"), "%zu of %zu bytes at %p gave %s", requested, size, pointer,
                weir_status_name(status));
    CHECK_EQ(TOTAL(LIVE_BYTES, CURRENT), live);
    OK(weir_check(weir, 0));
}

BEHAVIOUR(bad_private_input, a_block_is_made_again_only_in_free_memory_of_its_pool_and_with_sound_sizes)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_stream reader = new_stream();
    weir_private_pool *pool = private_pool(0);
    give_back(take_private(pool, BIG, stream), stream);
    struct block row[4];
    for (size_t i = 0; i < LENGTH(row); i++)
        row[i] = take_private(pool, BIG / 4, stream);
    enqueue_behind_gate(begin_work(WEIR_WORK_COLLECTIVE, reader, NULL, row[2]), row[2], reader, stream);
    for (size_t i = 0; i < LENGTH(row); i++) {
        if (i != 1)
            give_back(row[i], stream);
    }
    char *vacant = row[0].pointer;
    refuse_at(pool, row[1].pointer, MIB, MIB);
    refuse_at(pool, (char *)row[1].pointer + MIB, MIB, MIB);
    refuse_at(pool, row[2].pointer, MIB, MIB);
    refuse_at(pool, vacant, BIG / 4 + WEIR_ALIGNMENT, MIB);
    refuse_at(pool, row[3].pointer, BIG / 4 + WEIR_ALIGNMENT, MIB);
    refuse_at(pool, vacant + MIB, SIZE_MAX - WEIR_ALIGNMENT + 1, MIB);
    refuse_at(pool, vacant + 4, MIB, MIB);
    refuse_at(pool, vacant, MIB + 4, MIB);
    refuse_at(pool, vacant, MIB, 2 * MIB);
    refuse_at(pool, vacant, 0, 0);
    refuse_at(pool, NULL, MIB, MIB);
    refuse_at(pool, take(MIB, stream).pointer, MIB, MIB);
    refuse_at(private_pool(0), vacant, MIB, MIB);
    OK(weir_private_alloc_at(pool, vacant + MIB, MIB, MIB));
    check_walk_against_gauges(0);
    give_back(row[1], stream);
}

BEHAVIOUR(bad_private_input, what_is_not_a_live_block_is_neither_freed_nor_described)
{
    start(NULL);
    weir_private_pool *pool = private_pool(0);
    struct block live = take_private(pool, MIB, NULL);
    struct block freed = take_private(pool, MIB, NULL);
    give_back(freed, NULL);
    int count = 0;
    void *wrong[] = {freed.pointer, (char *)live.pointer + WEIR_ALIGNMENT, &count};
    for (size_t i = 0; i < LENGTH(wrong); i++) {
        REFUSED(weir_free(weir, wrong[i], NULL), WEIR_ERROR_INVALID_POINTER, "0x");
        REFUSED(weir_free_unjoined(weir, wrong[i]), WEIR_ERROR_INVALID_POINTER, "0x");
        REFUSED(weir_describe(weir, wrong[i], count_extent, &count), WEIR_ERROR_INVALID_POINTER, "0x");
    }
    CHECK(weir_describe(weir, NULL, count_extent, &count) != WEIR_OK && count == 0);
    uint64_t segment = 0;
    size_t offset = 0;
    REFUSED(weir_comm_locate(weir, live.pointer, &segment, &offset), WEIR_ERROR_INVALID_POINTER, "pool");
    give_back(live, NULL);
}

SIM_BEHAVIOUR(bad_private_input, another_devices_stream_is_refused)
{
    start_simulated((weir_sim_config){.devices = 2}, NULL);
    weir_stream far = stream_on(1, false);
    weir_private_pool *pool = private_pool(0);
    struct block block = take_private(pool, MIB, NULL);
    void *pointer = NULL;
    REFUSED(weir_private_alloc(pool, MIB, far, &pointer), WEIR_ERROR_INVALID_DEVICE, "device 1");
    REFUSED(weir_free(weir, block.pointer, far), WEIR_ERROR_INVALID_DEVICE, "device 1");
    give_back(block, NULL);
    give_back(take_private(private_pool_on(1, 0), MIB, far), far);
    check_walk_against_gauges(1);
}
