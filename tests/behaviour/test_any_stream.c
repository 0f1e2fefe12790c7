/* Blocks whose streams nobody names: weir_alloc_any_stream and weir_record_all_streams. */
#include "behaviour.h"
#include "private_steps.h"

SUITE(any_stream);

static struct block take_for_any_stream(size_t size, weir_stream writer)
{
    void *pointer;
    OK(weir_alloc_any_stream(weir, 0, size, &pointer));
    return paint(pointer, size, writer);
}

BEHAVIOUR(any_stream, a_block_is_never_memory_that_a_stream_still_uses)
{
    start_crowded(1, PATIENT);
    free_behind_delay(BIG, new_stream());
    weir_stream writer = plain_stream();
    give_back(take_for_any_stream(BIG, writer), writer);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(any_stream, an_unjoined_free_is_reused_only_after_every_reader)
{
    start(PATIENT);
    weir_stream writer = plain_stream(), reader = plain_stream();
    for (int round = 0; round < 2; round++) {
        struct block block = take_for_any_stream(BIG, writer);
        read_slowly(block, reader, writer);
        OK(weir_free_unjoined(weir, block.pointer));
        outlast_grace();
    }
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(any_stream, neither_the_free_nor_the_next_allocation_hangs_on_a_stalled_stream)
{
    start(HASTY);
    weir_stream stream = plain_stream();
    struct block block = take_for_any_stream(BIG, stream);
    stall(stream);
    verify(block, stream);
    OK(weir_free_unjoined(weir, block.pointer));
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    CHECK_EQ(GAUGE(ACTIVE_BYTES), BIG);
    CHECK(take_for_any_stream(BIG, plain_stream()).pointer != block.pointer);
}

BEHAVIOUR(any_stream, a_free_that_names_the_last_stream_lets_that_stream_reuse_at_once)
{
    start(PATIENT);
    weir_stream stream = new_stream();
    struct block block = take_for_any_stream(BIG, stream);
    stall(stream);
    give_back(block, stream);
    CHECK(take(BIG, stream).pointer == block.pointer);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
}

static void read_and_free_unjoined(weir_stream writer, weir_stream reader)
{
    struct block block = take_for_any_stream(BIG, writer);
    read_slowly(block, reader, writer);
    OK(weir_free_unjoined(weir, block.pointer));
}

SIM_BEHAVIOUR(any_stream, without_the_context_fence_no_allocation_hangs_while_the_card_has_room)
{
    start_simulated((weir_sim_config){.device_bytes = 64 * BIG}, HASTY ",context_fence:off");
    weir_stream writer = plain_stream(), reader = plain_stream();
    stall(reader);
    for (size_t taken = BIG; taken + GIB <= 64 * BIG; taken += BIG)
        read_and_free_unjoined(writer, reader);
    CHECK_EQ(GAUGE(ACTIVE_BYTES), 64 * BIG - GIB);
}

SIM_BEHAVIOUR(any_stream, without_the_context_fence_freed_blocks_leave_other_libraries_some_room)
{
    start_simulated((weir_sim_config){.device_bytes = 64 * BIG}, PATIENT ",context_fence:off");
    weir_stream writer = plain_stream(), reader = plain_stream();
    for (int round = 0; round < 200; round++)
        read_and_free_unjoined(writer, reader);
    CHECK_LE(PEAK(RESERVED_BYTES), 64 * BIG - GIB);
}

SIM_BEHAVIOUR(any_stream, without_the_context_fence_a_caller_that_may_wait_takes_little_of_the_card)
{
    start_simulated((weir_sim_config){.device_bytes = 64 * BIG}, PATIENT ",context_fence:off");
    weir_stream writer = plain_stream(), reader = plain_stream();
    for (int round = 0; round < 60; round++) {
        OK(weir_reclaim_unjoined(weir, 0));
        read_and_free_unjoined(writer, reader);
    }
    CHECK_PEAK_FITS(12);
}

SIM_BEHAVIOUR(any_stream, with_the_context_fence_reclaiming_never_waits)
{
    start_simulated((weir_sim_config){.device_bytes = 4 * BIG}, HASTY);
    weir_stream writer = plain_stream(), reader = plain_stream();
    stall(reader);
    read_and_free_unjoined(writer, reader);
    outlast_grace();
    OK(weir_reclaim_unjoined(weir, 0));
    CHECK_EQ(GAUGE(ACTIVE_BYTES), BIG);
}

static struct block take_of_kind(weir_pool kind, weir_private_pool *pool, weir_stream stream)
{
    if (kind == WEIR_POOL_PRIVATE)
        return take_private(pool, BIG, stream);
    return kind == WEIR_POOL_COMM ? take_comm(BIG, stream) : take(BIG, stream);
}

static void overwrite_under_a_reader(weir_pool kind, bool declared, bool joined)
{
    start(PATIENT);
    weir_stream home = new_stream();
    weir_private_pool *pool = private_pool(0);
    struct block block = take_of_kind(kind, pool, home);
    if (declared)
        OK(weir_record_all_streams(weir, (char *)block.pointer + (joined ? 0 : BIG - 1)));
    else
        demand_corruption();
    read_slowly(block, plain_stream(), home);
    OK(joined ? weir_free(weir, block.pointer, home) : weir_free_unjoined(weir, block.pointer));
    take_of_kind(kind, pool, home);
    finish();
}

BEHAVIOUR(any_stream, a_block_declared_for_all_streams_is_kept_from_its_own_in_every_pool)
{
    for (weir_pool kind = WEIR_POOL_COMPUTE; kind < WEIR_POOL_ALL; kind++) {
        overwrite_under_a_reader(kind, true, false);
        overwrite_under_a_reader(kind, true, true);
    }
}

BEHAVIOUR(any_stream, without_that_declaration_the_reader_loses_its_bytes)
{
    overwrite_under_a_reader(WEIR_POOL_COMPUTE, false, false);
}

BEHAVIOUR(any_stream, a_declared_block_does_not_stop_a_checkpoint_from_being_restored)
{
    start(NULL);
    weir_stream stream = retained_stream();
    weir_private_pool *pool = private_pool(0);
    struct block block = take_private(pool, BIG, stream);
    OK(weir_record_all_streams(weir, block.pointer));
    stall(stream);
    OK(weir_free_unjoined(weir, block.pointer));
    OK(weir_private_alloc_at(pool, block.pointer, BIG / 2, BIG / 2));
    CHECK_EQ(PRIVATE_GAUGE(ACTIVE_BYTES), BIG / 2);
}

BEHAVIOUR(any_stream, a_full_card_gets_back_a_declared_private_block_that_was_freed_in_a_capture)
{
    start(HASTY ",limit:300MiB");
    weir_stream stream = retained_stream();
    weir_private_pool *pool = private_pool(0);
    struct block block = take_private(pool, BIG, stream);
    OK(weir_record_all_streams(weir, block.pointer));
    OK(weir_captures_begin(weir, 0));
    drop(block, stream);
    OK(weir_captures_end(weir, 0));
    CHECK(take_private(pool, BIG, stream).pointer == block.pointer);
}

BEHAVIOUR(any_stream, declaring_what_is_not_in_a_live_block_names_the_cause)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block block = take(MIB, stream);
    void *pointer = &pointer;
    OK(weir_record_all_streams(weir, NULL));
    REFUSED(weir_record_all_streams(weir, &block), WEIR_ERROR_INVALID_POINTER, "foreign");
    give_back(block, stream);
    REFUSED(weir_record_all_streams(weir, block.pointer), WEIR_ERROR_INVALID_POINTER, "already freed");
    REFUSED(weir_alloc_any_stream(weir, -1, MIB, &pointer), WEIR_ERROR_INVALID_DEVICE, "no device -1");
    REFUSED(weir_alloc_any_stream(weir, 0, SIZE_MAX, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "out of memory");
    REFUSED(weir_reclaim_unjoined(weir, -1), WEIR_ERROR_INVALID_DEVICE, "no device -1");
    REFUSED(weir_reclaim_unjoined(NULL, 0), WEIR_ERROR_INVALID_ARGUMENT, "allocator");
    REFUSED(weir_host_reclaim_unjoined(NULL), WEIR_ERROR_INVALID_ARGUMENT, "allocator");
    OK(weir_alloc_any_stream(weir, 0, 0, &pointer));
    CHECK(pointer == NULL);
}
