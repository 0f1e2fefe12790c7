/* weir_free_unjoined: blocks that other streams may still be reading, with nothing declared. */
#include "behaviour.h"
#include "private_steps.h"

SUITE(unjoined);

#define NO_CONTEXT_FENCE ",context_fence:off"
#define FULL_AT_EIGHT ",limit:2100MiB"

/* Frees every other block of a row while reader has yet to read them, so only a move makes a larger block. */
static machine_gate *free_holes_under_a_reader(weir_stream home, weir_stream reader)
{
    struct block blocks[8];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = take(BIG, home);
    join(reader, home);
    machine_gate *gate = stall(reader);
    m->delay(m, reader, A_WHILE);
    for (size_t i = 0; i < LENGTH(blocks); i += 2) {
        verify(blocks[i], reader);
        OK(weir_free_unjoined(weir, blocks[i].pointer));
    }
    outlast_grace();
    return gate;
}

static void move_pages_after_a_late_reader(void)
{
    weir_stream home = new_stream();
    weir_stream third = new_stream();
    resume(free_holes_under_a_reader(home, plain_stream()));
    give_back(take(3 * BIG, third), third);
    CHECK_GE(COUNTER(PAGE_MOVES), 1);
    CHECK_PEAK_FITS(8);
}

BEHAVIOUR(unjoined, a_late_reader_gets_its_bytes_before_pages_move_to_a_third_stream)
{
    start_crowded(8, PATIENT);
    move_pages_after_a_late_reader();
}

BEHAVIOUR(unjoined, with_the_context_fence_off_a_full_card_waits_for_readers_that_were_never_named)
{
    start(PATIENT NO_CONTEXT_FENCE FULL_AT_EIGHT);
    move_pages_after_a_late_reader();
    CHECK(!m->sim || weir_sim_calls(m->sim, "cuCtxRecordEvent") == 0);
}

SIM_BEHAVIOUR(unjoined, so_it_does_on_a_driver_without_the_context_fence)
{
    start_simulated((weir_sim_config){.no_context_fence = true}, PATIENT FULL_AT_EIGHT);
    move_pages_after_a_late_reader();
}

SIM_BEHAVIOUR(unjoined, so_it_does_without_the_shim)
{
    start(PATIENT FULL_AT_EIGHT);
    weir_sim_remove_shim(m->sim);
    move_pages_after_a_late_reader();
    CHECK_EQ(weir_sim_calls(m->sim, "cuCtxRecordEvent"), 0);
}

static void grow_past_a_stalled_reader(const char *conf)
{
    start(conf);
    weir_stream home = retained_stream();
    weir_stream third = new_stream();
    free_holes_under_a_reader(home, plain_stream());
    take(3 * BIG, third);
    take(BIG / 2, third);
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    m->stream_synchronize(m, third);
    CHECK_GE(GAUGE(RESERVED_BYTES), 11 * BIG);
    finish();
}

BEHAVIOUR(unjoined, while_a_reader_is_stalled_no_other_stream_and_no_trim_gets_the_block)
{
    grow_past_a_stalled_reader(HASTY);
    grow_past_a_stalled_reader(HASTY NO_CONTEXT_FENCE);
}

BEHAVIOUR(unjoined, the_allocating_stream_reuses_the_block_at_once)
{
    start(PATIENT);
    weir_stream home = new_stream();
    weir_stream unrelated = new_stream();
    stall(unrelated);
    stall(home);
    for (int i = 0; i < 20; i++)
        OK(weir_free_unjoined(weir, take(BIG, home).pointer));
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(unjoined, pages_moved_for_the_allocating_stream_keep_their_old_mapping_for_a_reader)
{
    start(HASTY);
    weir_stream home = new_stream();
    weir_stream reader = plain_stream();
    free_holes_under_a_reader(home, reader);
    join(home, reader);
    verify(take(3 * BIG, home), home);
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    CHECK_EQ(GAUGE(LIVE_BYTES), 7 * BIG);
}

/* The allocating stream takes the block back and frees it untouched, which says nothing about the reader. */
BEHAVIOUR(unjoined, a_second_unjoined_free_still_covers_the_first_reader)
{
    start_crowded(1, PATIENT);
    weir_stream home = new_stream();
    weir_stream reader = plain_stream();
    weir_stream third = new_stream();
    struct block block = take(BIG, home);
    join(reader, home);
    m->delay(m, reader, A_WHILE);
    verify(block, reader);
    OK(weir_free_unjoined(weir, block.pointer));
    void *untouched = NULL;
    OK(weir_alloc(weir, 0, BIG / 2, home, &untouched));
    OK(weir_free_unjoined(weir, untouched));
    outlast_grace();
    give_back(take(BIG, third), third);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(unjoined, the_fence_over_all_streams_is_one_taken_after_the_free)
{
    start_crowded(1, PATIENT);
    weir_stream home = new_stream();
    weir_stream reader = plain_stream();
    weir_stream third = new_stream();
    for (int round = 0; round < 3; round++) {
        struct block block = take(BIG, home);
        join(reader, home);
        m->delay(m, reader, A_WHILE / 3);
        verify(block, reader);
        OK(weir_free_unjoined(weir, block.pointer));
        outlast_grace();
        give_back(take(BIG, third), third);
    }
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(unjoined, the_allocating_stream_need_not_still_exist)
{
    start_crowded(1, PATIENT);
    weir_stream home = plain_stream();
    struct block block = take(BIG, home);
    m->delay(m, home, A_WHILE);
    verify(block, home);
    destroy_stream(home);
    weir_stream heir = new_stream();
    OK(weir_free_unjoined(weir, block.pointer));
    outlast_grace();
    give_back(take(BIG, heir), heir);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(unjoined, with_the_context_fence_off_memory_stays_with_its_stream_until_a_trim)
{
    start(PATIENT NO_CONTEXT_FENCE);
    weir_stream home = new_stream();
    weir_stream third = new_stream();
    resume(free_holes_under_a_reader(home, plain_stream()));
    give_back(take(3 * BIG, third), third);
    CHECK(GAUGE(RESERVED_BYTES) >= 11 * BIG && COUNTER(HOST_WAITS) == 0);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES), 4 * BIG);
}

/* Each round leaves an old mapping of every page, which only a wait for the device can end. */
static void move_pages_for_long(const char *conf)
{
    start(conf);
    weir_stream home = retained_stream();
    for (size_t round = 0; round < 200; round++) {
        struct block block = take(BIG + round * 4 * MIB, home);
        take(3 * MIB, home);
        OK(weir_free_unjoined(weir, block.pointer));
    }
    CHECK_GE(COUNTER(PAGE_MOVES), 4096);
    CHECK_LE(COUNTER(MAPPED_BYTES) - COUNTER(UNMAPPED_BYTES) - GAUGE(RESERVED_BYTES), 5000 * (2 * MIB));
    finish();
}

SIM_BEHAVIOUR(unjoined, with_the_context_fence_off_old_mappings_do_not_pile_up)
{
    move_pages_for_long("max_page:2MiB,max_slack:0%" NO_CONTEXT_FENCE);
    move_pages_for_long("max_page:2MiB,max_slack:0%,limit:3GiB" NO_CONTEXT_FENCE);
}

BEHAVIOUR(unjoined, a_recorded_stream_holds_the_block_even_from_the_allocating_stream)
{
    start(HASTY);
    weir_stream home = new_stream();
    weir_stream reader = new_stream();
    struct block block = take(BIG, home);
    join(reader, home);
    stall(reader);
    verify(block, reader);
    OK(weir_record_stream(weir, block.pointer, reader));
    OK(weir_free_unjoined(weir, block.pointer));
    take(BIG, home);
    m->stream_synchronize(m, home);
    CHECK_GE(GAUGE(RESERVED_BYTES), 2 * BIG);
}

BEHAVIOUR(unjoined, pages_go_to_the_communication_pool_only_after_the_reader)
{
    start("limit:2304MiB");
    weir_stream home = new_stream();
    resume(free_holes_under_a_reader(home, plain_stream()));
    give_back(take_comm(3 * BIG, home), home);
    CHECK_LE(GAUGE(RESERVED_BYTES), 6 * BIG);
}

BEHAVIOUR(unjoined, one_fence_covers_many_frees)
{
    start_crowded(1, PATIENT);
    weir_stream home = retained_stream();
    weir_stream other = retained_stream();
    struct block blocks[BIG / (256 * KIB)];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = take(256 * KIB, home);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        OK(weir_free_unjoined(weir, blocks[i].pointer));
    outlast_grace();
    give_back(take(BIG, other), other);
    CHECK_LE(COUNTER(EVENT_RECORDS), LENGTH(blocks) / 10);
    CHECK_PEAK_FITS(1);
}

static void trim_beside_a_stalled_stream(const char *conf, size_t size)
{
    start(conf);
    weir_stream home = new_stream();
    take(size, home);
    stall(plain_stream());
    drop(take(size, home), home);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES), size < MIB ? 2 * MIB : 2 * size);
    finish();
}

/* The stalled stream may be waiting for this thread. PyTorch's allocator would have no segment to release. */
BEHAVIOUR(unjoined, a_trim_does_not_hang_for_small_holes_beside_live_blocks)
{
    trim_beside_a_stalled_stream("wait_timeout:86400s", KIB);
    trim_beside_a_stalled_stream(HASTY, 4 * MIB);
    trim_beside_a_stalled_stream(HASTY NO_CONTEXT_FENCE, KIB);
    trim_beside_a_stalled_stream(HASTY NO_CONTEXT_FENCE, 4 * MIB);
}

BEHAVIOUR(unjoined, a_trim_waits_for_many_small_holes)
{
    start(HASTY NO_CONTEXT_FENCE);
    weir_stream home = new_stream();
    struct block blocks[20];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = take(16 * MIB, home);
    for (size_t i = 0; i < LENGTH(blocks); i += 2)
        drop(blocks[i], home);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES), GAUGE(LIVE_BYTES));
}
