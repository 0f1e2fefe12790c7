/* On a card with no room to grow, few moves hold up the device. */
#include "behaviour.h"
#include "dice.h"

enum story {
    RECURS_WHILE_TRADING,
    RECURS_BEFORE_QUIET,
    HAPPENS_ONCE
};

static void stop_growth(void)
{
    OK(weir_set_limit(weir, 0, GAUGE(RESERVED_BYTES)));
}

/* Frees more in all than any block here has, which rules out a view. */
static void trade(weir_stream other)
{
    settle();
    for (int i = 0; i < 24; i++)
        give_back(take(80 * MIB, other), other);
    settle();
}

/* Leaves a hole of 1,600 MiB below a gap, for which pages have moved, and one of 600 at the edge of a gap,
 * on a card that has no room to grow. Other idle pages lie in small holes. */
static void leave_a_wide_hole(weir_stream stream, enum story story)
{
    weir_stream other = retained_stream();
    struct block scattered[31];
    for (size_t i = 0; i < LENGTH(scattered); i++) {
        take(4 * MIB, stream);
        scattered[i] = take(100 * MIB, stream);
    }
    for (int i = 0; i < 100; i++)
        take(4 * MIB, stream);
    struct block edge = take(600 * MIB, stream);
    stop_growth();
    for (size_t i = 7; i < LENGTH(scattered); i++)
        give_back(scattered[i], stream);
    trade(other);
    give_back(take(1600 * MIB, stream), stream);
    for (size_t i = 0; i < 7; i++)
        give_back(scattered[i], stream);
    if (story != HAPPENS_ONCE) {
        take(700 * MIB, stream); /* cuts that hole, and leaves as much live as before */
        trade(other);
        give_back(take(1600 * MIB, stream), stream);
    }
    give_back(edge, stream);
    if (story != RECURS_BEFORE_QUIET)
        trade(other);
    settle();
}

static uint64_t bytes_moved_for(size_t first, size_t second, weir_stream stream)
{
    uint64_t before = COUNTER(MAPPED_BYTES);
    struct block one = take(first, stream);
    give_back(take(second, stream), stream);
    give_back(one, stream);
    return COUNTER(MAPPED_BYTES) - before;
}

SIM_BEHAVIOUR(crowded_moves, in_a_storm_among_streams_a_large_block_spares_the_hole_of_a_larger_one)
{
    start(NULL);
    weir_stream stream = retained_stream();
    leave_a_wide_hole(stream, RECURS_WHILE_TRADING);
    uint64_t moved = bytes_moved_for(700 * MIB, 1600 * MIB, stream);
    CHECK_GE(moved, 80 * MIB);
    CHECK_LE(moved, 120 * MIB);
    CHECK_EQ(bytes_moved_for(700 * MIB, 1600 * MIB, stream), 0);
}

SIM_BEHAVIOUR(crowded_moves, but_not_one_that_it_nearly_fills)
{
    start(NULL);
    weir_stream stream = retained_stream();
    leave_a_wide_hole(stream, RECURS_WHILE_TRADING);
    CHECK_EQ(bytes_moved_for(1150 * MIB, 50 * MIB, stream), 0);
}

SIM_BEHAVIOUR(crowded_moves, nor_once_the_other_stream_is_quiet)
{
    start(NULL);
    weir_stream stream = retained_stream();
    leave_a_wide_hole(stream, RECURS_BEFORE_QUIET);
    CHECK_EQ(bytes_moved_for(700 * MIB, 50 * MIB, stream), 0);
}

SIM_BEHAVIOUR(crowded_moves, nor_for_a_shape_that_has_come_only_once)
{
    start(NULL);
    weir_stream stream = retained_stream();
    leave_a_wide_hole(stream, HAPPENS_ONCE);
    CHECK_EQ(bytes_moved_for(700 * MIB, 50 * MIB, stream), 0);
}

SIM_BEHAVIOUR(crowded_moves, the_block_takes_that_hole_if_the_driver_refuses_the_move)
{
    start(NULL);
    weir_stream stream = retained_stream();
    leave_a_wide_hole(stream, RECURS_WHILE_TRADING);
    uint64_t calls = weir_sim_calls(m->sim, "cuMemSetAccess");
    OK(weir_sim_fail(m->sim, "cuMemSetAccess", 0, 100, WEIR_ERROR_OUT_OF_MEMORY));
    give_back(take(700 * MIB, stream), stream);
    CHECK_EQ(weir_sim_calls(m->sim, "cuMemSetAccess"), calls + 1);
    OK(weir_sim_fail(m->sim, NULL, 0, 0, WEIR_ERROR_OUT_OF_MEMORY));
}

LONG_SIM_BEHAVIOUR(crowded_moves, holes_are_spared_no_more_once_the_storm_is_over)
{
    start(NULL);
    weir_stream stream = retained_stream();
    void *pointer;
    struct block small = take(KIB, stream);
    leave_a_wide_hole(stream, RECURS_WHILE_TRADING);
    for (int i = 0; i < 400000; i++) {
        OK(weir_alloc(weir, 0, KIB, stream, &pointer));
        OK(weir_free(weir, pointer, stream));
    }
    CHECK_EQ(bytes_moved_for(700 * MIB, 50 * MIB, stream), 0);
    give_back(small, stream);
}

SIM_BEHAVIOUR(crowded_moves, a_block_goes_to_the_top_of_another_streams_hole_whose_bottom_is_pending)
{
    start(NULL);
    weir_stream stream = retained_stream(), other = retained_stream();
    struct block bottom = take(400 * MIB, stream);
    give_back(take(600 * MIB, stream), stream);
    stop_growth();
    trade(retained_stream());
    machine_gate *gate = stall(stream);
    give_back(bottom, stream);
    struct block guest = take(100 * MIB, other);
    CHECK_EQ(bytes_moved_for(850 * MIB, 20 * MIB, stream), 0);
    resume(gate);
    give_back(guest, other);
}

SIM_BEHAVIOUR(crowded_moves, among_streams_a_hole_gives_the_pages_that_are_furthest_from_its_block)
{
    start(NULL);
    weir_stream stream = retained_stream();
    take(4 * MIB, stream);
    struct block block = take(300 * MIB, stream), above = take(400 * MIB, stream);
    stop_growth();
    give_back(above, stream);
    trade(retained_stream());
    for (int i = 0; i < 200; i++) /* small blocks draw pages to addresses of their own */
        take(MIB / 2, stream);
    give_back(block, stream);
    CHECK_EQ(bytes_moved_for(540 * MIB, 10 * MIB, stream), 0);
}

SIM_BEHAVIOUR(crowded_moves, and_none_to_a_larger_block_while_a_hole_with_less_promise_has_any)
{
    start(NULL);
    weir_stream stream = retained_stream();
    take(4 * MIB, stream);
    struct block block = take(300 * MIB, stream), beside = take(200 * MIB, stream);
    take(4 * MIB, stream);
    struct block lone = take(300 * MIB, stream);
    take(4 * MIB, stream);
    struct block edge = take(400 * MIB, stream);
    stop_growth();
    give_back(beside, stream);
    give_back(lone, stream);
    give_back(edge, stream);
    trade(retained_stream());
    take(600 * MIB, stream);
    give_back(block, stream);
    CHECK_EQ(bytes_moved_for(490 * MIB, 2 * MIB, stream), 0);
}

/* Every block is painted and checked, and the simulator judges the order of their uses. */
LONG_SIM_BEHAVIOUR(crowded_moves, large_blocks_of_three_streams_keep_their_contents)
{
    start("max_page:2MiB,limit:2500MiB");
    weir_stream streams[] = {retained_stream(), retained_stream(), plain_stream()};
    struct dice dice = dice_from(1);
    struct block blocks[4];
    weir_stream owners[LENGTH(blocks)] = {0};
    for (int i = 0; i < 300; i++) {
        size_t place = roll(&dice, LENGTH(blocks));
        if (owners[place])
            give_back(blocks[place], owners[place]);
        owners[place] = streams[roll(&dice, LENGTH(streams))];
        blocks[place] = take(100 * MIB + roll(&dice, 500 * KIB) * KIB, owners[place]);
        m->delay(m, owners[place], roll(&dice, 3 * MS));
        weir_sim_advance(m->sim, roll(&dice, 2 * MS));
    }
    CHECK_GE(COUNTER(PAGE_MOVES), 1000);
}
