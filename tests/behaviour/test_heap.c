/* The compute pool's heap: blocks, pages, slack and trim. */
#include "behaviour.h"
#include "dice.h"

SUITE(heap);

BEHAVIOUR(heap, blocks_of_any_size_are_aligned_and_keep_their_own_bytes)
{
    static const size_t sizes[] = {1,   4,       511,     512,         513,      4 * KIB,  MIB - 4,
                                   MIB, MIB + 4, 2 * MIB, 3 * MIB + 8, 32 * MIB, 33 * MIB, BIG + 4};
    start(NULL);
    weir_stream stream = new_stream();
    struct block blocks[3 * LENGTH(sizes)];
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        blocks[i] = take(sizes[i % LENGTH(sizes)], stream);
        CHECK(blocks[i].pointer != NULL);
        CHECK_EQ((uintptr_t)blocks[i].pointer % WEIR_ALIGNMENT, 0);
    }
    for (size_t i = 0; i < LENGTH(blocks); i++)
        give_back(blocks[i], stream);
    CHECK_EQ(GAUGE(LIVE_BLOCKS), 0);
}

BEHAVIOUR(heap, a_block_may_be_used_and_freed_on_a_stream_that_was_joined)
{
    start(PATIENT);
    weir_stream first = new_stream();
    weir_stream second = new_stream();
    struct block block = take(BIG, first);
    join(second, first);
    m->delay(m, second, A_WHILE);
    give_back(block, second);
    give_back(take(BIG, first), first);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(heap, small_blocks_stay_together_among_large_ones)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block large[32];
    for (size_t i = 0; i < LENGTH(large); i++) {
        large[i] = take(32 * MIB - KIB, stream);
        take(2 * KIB, stream);
    }
    for (size_t i = 0; i < LENGTH(large); i++)
        give_back(large[i], stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_LE(GAUGE(RESERVED_BYTES), 32 * MIB);
}

BEHAVIOUR(heap, pages_of_small_blocks_serve_large_ones_once_empty)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block small[BIG / (512 * KIB)];
    for (size_t i = 0; i < LENGTH(small); i++)
        small[i] = take(512 * KIB, stream);
    for (size_t i = 0; i < LENGTH(small); i++)
        give_back(small[i], stream);
    give_back(take(BIG, stream), stream);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(heap, idle_pages_move_instead_of_the_pool_growing_and_live_blocks_stay)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block kept[4];
    make_holes(kept, LENGTH(kept), BIG, stream);
    give_back(take(3 * BIG, stream), stream);
    for (size_t i = 0; i < LENGTH(kept); i++)
        give_back(kept[i], stream);
    CHECK_GE(COUNTER(PAGE_MOVES), 1);
    CHECK_PEAK_FITS(8);
}

BEHAVIOUR(heap, a_moved_page_keeps_its_old_mapping_for_pending_work_and_nobody_waits)
{
    start(PATIENT);
    weir_stream stream = new_stream();
    struct block kept[4];
    machine_gate *gate = stall(stream);
    make_holes(kept, LENGTH(kept), BIG, stream);
    struct block moved = take(3 * BIG, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    CHECK_GE(COUNTER(PAGE_MOVES), 1);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    resume(gate);
    give_back(moved, stream);
}

BEHAVIOUR(heap, the_pool_grows_instead_of_moving_pages_within_its_slack)
{
    start("slack:100%,max_slack:100%");
    weir_stream stream = new_stream();
    struct block kept[4];
    make_holes(kept, LENGTH(kept), BIG, stream);
    give_back(take(3 * BIG, stream), stream);
    CHECK_EQ(COUNTER(PAGE_MOVES), 0);
    CHECK_GE(GAUGE(RESERVED_BYTES), 10 * BIG);
}

/* The new pages exactly fill a gap, with a hole of the allocating stream on one side and another's on the
 * other. */
static void grow_between_two_streams(size_t own)
{
    start("slack:100%,max_slack:100%");
    weir_stream streams[] = {plain_stream(), plain_stream()};
    take(BIG, streams[0]);
    struct block left = take(BIG, streams[0]);
    struct block middle = take(BIG, streams[0]);
    struct block right = take(BIG, streams[1]);
    take(BIG, streams[0]);
    give_back(middle, streams[0]);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    stall(streams[0]);
    stall(streams[1]);
    give_back(left, streams[0]);
    give_back(right, streams[1]);
    struct block grown = take(2 * BIG, streams[own]);
    take(BIG, streams[own]);
    verify(grown, streams[own]);
    finish();
}

BEHAVIOUR(heap, a_block_that_grows_between_the_holes_of_two_streams_is_given_out_once)
{
    grow_between_two_streams(0);
    grow_between_two_streams(1);
}

/* Keeps every third block to the step's end, which leaves holes that the later, larger blocks do not fit. */
static void step_with_fixed_shapes(weir_stream stream)
{
    struct block kept[8];
    for (size_t i = 0; i < LENGTH(kept); i++) {
        struct block first = take((20 + 13 * i) * MIB, stream);
        kept[i] = take((9 + i) * MIB + KIB, stream);
        struct block second = take((70 - 7 * i) * MIB, stream);
        give_back(first, stream);
        give_back(take(300 * KIB, stream), stream);
        give_back(second, stream);
    }
    give_back(take(400 * MIB, stream), stream);
    for (size_t i = 0; i < LENGTH(kept); i++)
        give_back(kept[i], stream);
}

BEHAVIOUR(heap, fixed_shapes_settle_at_no_mapping_calls)
{
    start(NULL);
    weir_stream stream = new_stream();
    for (int step = 0; step < 120; step++) {
        if (step == 100)
            OK(weir_reset_totals(weir, 0));
        step_with_fixed_shapes(stream);
        m->stream_synchronize(m, stream);
    }
    CHECK_EQ(COUNTER(MAP_CALLS), 0);
    CHECK_EQ(COUNTER(UNMAP_CALLS), 0);
}

BEHAVIOUR(heap, a_block_of_many_pages_lies_apart_so_that_its_hole_is_extended_and_not_moved)
{
    start(FRUGAL ",max_page:2MiB");
    weir_stream stream = new_stream();
    take(8 * MIB, stream);
    struct block huge = take(400 * MIB, stream);
    take(8 * MIB, stream);
    struct block spare = take(128 * MIB, stream);
    take(8 * MIB, stream);
    give_back(huge, stream);
    give_back(spare, stream);
    verify(take(480 * MIB, stream), stream);
    CHECK_EQ(COUNTER(PAGE_MOVES), 40);
}

/* Replaces blocks with others of ever different sizes, while live bytes stay at their peak. Gives the page
 * moves. */
static uint64_t moves_of_changing_shapes(const char *conf)
{
    start(conf);
    weir_stream stream = retained_stream();
    struct dice dice = dice_from(1);
    struct block blocks[32];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = take(BIG / 2, stream);
    for (int i = 0; i < 1000; i++) {
        struct block *low = &blocks[roll(&dice, LENGTH(blocks) / 2)];
        struct block *high = &blocks[LENGTH(blocks) / 2 + roll(&dice, LENGTH(blocks) / 2)];
        size_t total = low->size + high->size;
        give_back(*low, stream);
        give_back(*high, stream);
        *low = take((1 + roll(&dice, total / MIB - 1)) * MIB, stream);
        *high = take(total - low->size, stream);
    }
    return COUNTER(PAGE_MOVES);
}

LONG_SIM_BEHAVIOUR(heap, frequent_moves_widen_the_slack_as_far_as_allowed)
{
    uint64_t narrow = moves_of_changing_shapes("slack:0%,max_slack:0%");
    CHECK_LE(PEAK(RESERVED_BYTES), PEAK(LIVE_BYTES) + PEAK(LIVE_BYTES) / 100 + 2 * MARGIN);
    finish();
    uint64_t widened = moves_of_changing_shapes("slack:0%,max_slack:50%");
    CHECK_GE(COUNTER(SLACK_WIDENINGS), 1);
    CHECK_LE(widened + 1, narrow);
    CHECK_LE(PEAK(RESERVED_BYTES), PEAK(LIVE_BYTES) + PEAK(LIVE_BYTES) / 2 + MARGIN);
}

BEHAVIOUR(heap, no_page_is_larger_than_max_page)
{
    start("max_page:2MiB");
    take(BIG, new_stream());
    CHECK_GE(GAUGE(HANDLES), BIG / (2 * MIB));
}

BEHAVIOUR(heap, trim_gives_back_every_idle_page_and_the_pool_grows_again)
{
    start(NULL);
    weir_stream stream = new_stream();
    give_back(take(BIG, stream), stream);
    give_back(take(KIB, stream), stream);
    settle();
    size_t available = m->free_bytes(m, 0);
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    CHECK_EQ(GAUGE(RESERVED_BYTES), 0);
    CHECK_EQ(GAUGE(HANDLES), 0);
    CHECK_GE(m->free_bytes(m, 0), available + BIG / 2);
    check_usable();
}

BEHAVIOUR(heap, an_idle_trim_neither_waits_nor_takes_pending_pages)
{
    start(NULL);
    free_behind_gate(BIG, new_stream());
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    CHECK_GE(GAUGE(RESERVED_BYTES), BIG);
}

BEHAVIOUR(heap, a_waiting_trim_outlasts_the_wait_timeout_and_takes_pending_pages)
{
    start(HASTY);
    free_behind_delay(BIG, new_stream());
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES), 0);
}

BEHAVIOUR(heap, trim_leaves_live_blocks_and_the_pages_they_share)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block kept[4];
    make_holes(kept, LENGTH(kept), BIG / 2 + 3 * MIB + KIB, stream);
    uint64_t before = GAUGE(RESERVED_BYTES);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_LE(GAUGE(RESERVED_BYTES), before - BIG);
    for (size_t i = 0; i < LENGTH(kept); i++)
        give_back(kept[i], stream);
}

BEHAVIOUR(heap, destroy_waits_for_freed_blocks_and_releases_live_ones)
{
    start(NULL);
    weir_stream stream = plain_stream();
    weir_allocator *doomed = NULL;
    OK(m->create_allocator(m, NULL, &doomed));
    void *live = NULL;
    void *freed = NULL;
    OK(weir_alloc(doomed, 0, BIG, stream, &live));
    OK(weir_alloc(doomed, 0, BIG, stream, &freed));
    struct block block = paint(freed, BIG, stream);
    m->delay(m, stream, A_WHILE);
    verify(block, stream);
    OK(weir_free(doomed, freed, stream));
    size_t available = m->free_bytes(m, 0);
    OK(weir_destroy(doomed));
    CHECK_GE(m->free_bytes(m, 0), available + 2 * BIG - MARGIN);
}

SIM_BEHAVIOUR(heap, each_device_has_its_own_heap)
{
    start_simulated((weir_sim_config){.devices = 3}, NULL);
    weir_stream stream = stream_on(2, false);
    void *pointer = NULL;
    OK(weir_alloc(weir, 2, BIG, stream, &pointer));
    struct block far = paint(pointer, BIG, stream);
    check_usable();
    CHECK_GE(weir_sim_used_bytes(m->sim, 2), BIG);
    CHECK_EQ(weir_sim_used_bytes(m->sim, 1), 0);
    CHECK_EQ(weir_sim_used_bytes(m->sim, 0), GAUGE(RESERVED_BYTES));
    CHECK_EQ(GAUGE(LIVE_BYTES), 0);
    give_back(far, stream);
}
