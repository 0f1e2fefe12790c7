/* Private pools when the card, or the limit, has no room. */
#include "behaviour.h"
#include "private_steps.h"

SUITE(private_full_card);

BEHAVIOUR(private_full_card, a_segment_displaces_compute_pages_and_idle_segments)
{
    start(HASTY ",limit:1GiB");
    weir_stream stream = new_stream();
    weir_stream other = new_stream();
    weir_private_pool *pool = private_pool(WEIR_PRIVATE_TRIMMABLE);
    free_behind_delay(3 * BIG, other);
    struct block block = take_private(pool, 3 * BIG, stream);
    m->delay(m, stream, A_WHILE);
    give_back(block, stream);
    take_private(pool, 3 * BIG, other);
    void *pointer = &pointer;
    REFUSED(weir_private_alloc(pool, 2 * BIG, other, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    CHECK(pointer == NULL);
    CHECK_EQ(PRIVATE_COUNTER(OUT_OF_MEMORY), 1);
    CHECK_LE(TOTAL(RESERVED_BYTES, PEAK), GIB);
}

static void take_the_memory_of_a_held_block(struct block (*take_next)(size_t, weir_stream), bool idle)
{
    start(HASTY ",limit:300MiB");
    weir_stream home = new_stream();
    weir_stream reader = new_stream();
    weir_private_pool *pool = private_pool(0);
    struct block block = take_private(pool, BIG, home);
    read_slowly(block, reader, home);
    OK(weir_record_stream(weir, block.pointer, reader));
    drop(block, home);
    OK(weir_private_release(pool));
    if (idle)
        settle();
    give_back(take_next(BIG, home), home);
    finish();
}

BEHAVIOUR(private_full_card, a_full_card_gets_a_released_pools_block_whose_recorded_stream_has_finished)
{
    take_the_memory_of_a_held_block(take, true);
    take_the_memory_of_a_held_block(take_comm, true);
}

BEHAVIOUR(private_full_card, a_full_card_waits_for_the_recorded_stream_that_holds_a_released_pools_block)
{
    take_the_memory_of_a_held_block(take, false);
    take_the_memory_of_a_held_block(take_comm, false);
}

BEHAVIOUR(private_full_card, a_pool_waits_for_a_held_block_of_its_own)
{
    start(HASTY ",limit:300MiB");
    weir_stream home = new_stream();
    weir_stream reader = new_stream();
    weir_private_pool *pool = private_pool(0);
    struct block block = take_private(pool, BIG, home);
    read_slowly(block, reader, home);
    OK(weir_free(weir, block.pointer, reader));
    give_back(take_private(pool, BIG, home), home);
}

static bool free_spare(void *spare, int device, size_t size)
{
    (void)device;
    (void)size;
    void *pointer = *(void **)spare;
    *(void **)spare = NULL;
    return pointer && weir_free_unjoined(weir, pointer) == WEIR_OK;
}

BEHAVIOUR(private_full_card, a_block_that_a_pressure_callback_frees_in_the_pool_serves_the_request)
{
    start(HASTY ",limit:300MiB");
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(0);
    void *spare = take_private(pool, BIG, stream).pointer;
    OK(weir_add_pressure_callback(weir, free_spare, &spare));
    give_back(take_private(pool, BIG, stream), stream);
}

struct hoard {
    weir_private_pool *pool;
    int calls;
};

static bool release_hoard(void *context, int device, size_t size)
{
    (void)device;
    (void)size;
    struct hoard *hoard = context;
    return hoard->calls++ == 0 && weir_private_release(hoard->pool) == WEIR_OK;
}

static void release_under_pressure(bool for_private)
{
    start(HASTY ",limit:300MiB");
    weir_stream stream = new_stream();
    struct hoard hoard = {.pool = private_pool(0)};
    OK(weir_add_pressure_callback(weir, release_hoard, &hoard));
    give_back(take_private(hoard.pool, BIG, stream), stream);
    give_back(for_private ? take_private(private_pool(0), BIG, stream) : take(BIG, stream), stream);
    CHECK(hoard.calls >= 1);
    finish();
}

BEHAVIOUR(private_full_card, a_pressure_callback_may_release_one)
{
    release_under_pressure(false);
    release_under_pressure(true);
}
