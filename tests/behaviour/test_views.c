/* Moves that recur: their mappings are kept, and are as safe as any other. */
#include "behaviour.h"
#include "dice.h"
#include "survey.h"

SUITE(views);

enum {
    SLOTS = 24,
    STEPS = 12
};

#define LAST_SIZE (3 * BIG / 2 + KIB)

/* Leaves holes that are too short for a step's last block. */
static void fragment(struct block kept[static 4], weir_stream stream)
{
    struct block row[8];
    for (size_t i = 0; i < LENGTH(row); i++)
        row[i] = take(BIG / 2, stream);
    for (size_t i = 0; i < LENGTH(row); i += 2) {
        give_back(row[i], stream);
        kept[i / 2] = row[i + 1];
    }
}

static struct block fragment_and_take(struct block kept[static 4], weir_stream stream)
{
    fragment(kept, stream);
    return take(LAST_SIZE, stream);
}

static void step_with(size_t last_size, weir_stream stream)
{
    struct block kept[4];
    fragment(kept, stream);
    give_back(take(last_size, stream), stream);
    for (size_t i = 0; i < LENGTH(kept); i++)
        give_back(kept[i], stream);
}

static void step(weir_stream stream)
{
    step_with(LAST_SIZE, stream);
}

/* Until a step has pages change their address with no mapping call. */
static void warm_up(weir_stream stream)
{
    uint64_t calls, changes;
    uint64_t steps = 0;
    do {
        CHECK_LE(++steps, 10);
        calls = COUNTER(MAP_CALLS);
        changes = changes_seen(WEIR_PAGES_MAPPED);
        step(stream);
    } while (COUNTER(MAP_CALLS) != calls || changes_seen(WEIR_PAGES_MAPPED) == changes);
}

static weir_stream start_warm(const char *conf)
{
    start(conf);
    mirror_start();
    weir_stream stream = new_stream();
    warm_up(stream);
    return stream;
}

BEHAVIOUR(views, a_move_that_recurs_comes_to_cost_no_driver_call_and_no_slack)
{
    weir_stream stream = start_warm("max_slack:0%");
    uint64_t calls = COUNTER(MAP_CALLS);
    for (int i = 0; i < 20; i++) {
        step(stream);
        check_walk_against_gauges(0);
        check_walk_against_mirror(0);
    }
    CHECK_EQ(COUNTER(MAP_CALLS), calls);
    CHECK_PEAK_FITS(4);
}

BEHAVIOUR(views, pages_that_go_home_stay_behind_the_fence_of_their_block)
{
    weir_stream stream = start_warm(PATIENT);
    leave_room(GIB);
    weir_stream other = new_stream();
    struct block kept[4];
    struct block last = fragment_and_take(kept, stream);
    m->delay(m, stream, A_WHILE);
    give_back(last, stream);
    for (size_t i = 0; i < 3; i++)
        verify(take(BIG / 2, other), other);
    CHECK_GE(COUNTER(HOST_WAITS), 1);
    CHECK_PEAK_FITS(4);
}

BEHAVIOUR(views, a_block_that_changes_stream_untouched_stays_behind_the_earlier_work_on_its_pages)
{
    weir_stream stream = start_warm(PATIENT);
    leave_room(GIB);
    weir_stream other = new_stream();
    struct block kept[4];
    void *untouched = NULL;
    uint64_t calls = COUNTER(MAP_CALLS);
    m->delay(m, stream, A_WHILE);
    fragment(kept, stream);
    OK(weir_alloc(weir, 0, LAST_SIZE, stream, &untouched));
    CHECK_EQ(COUNTER(MAP_CALLS), calls);
    OK(weir_free(weir, untouched, other));
    verify(take(BIG / 2, other), other);
    CHECK_GE(COUNTER(HOST_WAITS), 1);
}

BEHAVIOUR(views, a_trim_gives_back_their_pages_and_leaves_a_live_block_its_own)
{
    weir_stream stream = start_warm(NULL);
    struct block kept[4];
    struct block last = fragment_and_take(kept, stream);
    for (size_t i = 0; i < LENGTH(kept); i++)
        give_back(kept[i], stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_LE(GAUGE(RESERVED_BYTES), last.size + MARGIN);
    give_back(last, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES), 0);
    CHECK_EQ(COUNTER(UNMAP_CALLS), COUNTER(MAP_CALLS));
}

BEHAVIOUR(views, they_keep_nothing_from_a_block_that_needs_the_whole_pool)
{
    weir_stream stream = start_warm("limit:1056MiB");
    give_back(take(4 * BIG, stream), stream);
    warm_up(stream);
}

BEHAVIOUR(views, a_full_card_uses_the_rest_of_their_last_page)
{
    weir_stream stream = start_warm("limit:1056MiB");
    struct block kept[4];
    fragment_and_take(kept, stream);
    void *pointer;
    weir_status status;
    while ((status = weir_alloc(weir, 0, MIB + KIB, stream, &pointer)) == WEIR_OK)
        paint(pointer, MIB + KIB, stream);
    CHECK_EQ(status, WEIR_ERROR_OUT_OF_MEMORY);
    const struct survey *survey = walk(0, NULL);
    for (size_t i = 0; i < survey->count; i++)
        if (survey->seen[i].kind == WEIR_EXTENT_FREE)
            CHECK_LE(survey->seen[i].extent.size, MIB + KIB - 1);
    check_walk_against_mirror(0);
}

/* One view is used often enough to pay for the others, which take turns and are too many to keep. Twice the
 * peak holds five; the heap has an arena, and a dissolved view or two may wait for a fence. */
SIM_BEHAVIOUR(views, their_addresses_stay_bounded_while_new_ones_displace_old_ones)
{
    weir_stream stream = start_warm(FRUGAL);
    for (size_t round = 0; round < 48; round++) {
        for (int i = 0; i < 6; i++)
            step(stream);
        step_with(LAST_SIZE + (1 + round % 6) * KIB, stream);
        settle();
    }
    CHECK_LE(weir_sim_calls(m->sim, "cuMemAddressReserve") - weir_sim_calls(m->sim, "cuMemAddressFree"), 8);
    CHECK_GE(weir_sim_calls(m->sim, "cuMemAddressReserve"), 24);
}

/* Now and then its last use is late, or on the other stream. */
static void free_somehow(struct block block, const weir_stream streams[static 2], struct dice *chance)
{
    size_t way = roll(chance, 48);
    if (way > 3) {
        give_back(block, streams[0]);
        return;
    }
    join(streams[1], streams[0]);
    m->delay(m, streams[1], MS);
    verify(block, streams[1]);
    if (way == 0) {
        OK(weir_free(weir, block.pointer, streams[1]));
        return;
    }
    OK(weir_record_stream(weir, block.pointer, streams[1]));
    OK(way == 1 ? weir_free_unjoined(weir, block.pointer) : weir_free(weir, block.pointer, streams[0]));
}

/* The seed decides the calls, so that they repeat from step to step; chance, if any, does not repeat. */
static void random_step(uint64_t seed, const weir_stream streams[static 2], struct dice *chance)
{
    struct dice dice = dice_from(seed);
    struct block slots[SLOTS] = {0};
    for (size_t i = 0; i < 4 * (size_t)SLOTS; i++) {
        bool ending = i >= 3 * (size_t)SLOTS;
        struct block *slot = &slots[ending ? i % SLOTS : roll(&dice, SLOTS)];
        if (slot->pointer && chance)
            free_somehow(*slot, streams, chance);
        else if (slot->pointer)
            give_back(*slot, streams[0]);
        *slot = ending ? NO_BLOCK : take(roll_size(&dice, 18, 28) & ~(size_t)3, streams[0]);
        if (chance && one_in(chance, 400))
            OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
        if (i % 8 == 0) {
            OK(weir_check(weir, 0));
            check_walk_against_mirror(0);
        }
    }
}

LONG_BEHAVIOUR(views, random_steps_that_repeat_stay_sound_when_another_stream_joins_in)
{
    uint64_t quiet_steps = 0;
    for (uint64_t seed = 1; seed <= 8; seed++) {
        start(FRUGAL);
        mirror_start();
        const weir_stream streams[] = {retained_stream(), retained_stream()};
        struct dice chance = dice_from(seed + 1000);
        for (int i = 0; i < STEPS; i++) {
            uint64_t calls = COUNTER(MAP_CALLS), changes = changes_seen(WEIR_PAGES_MAPPED);
            random_step(seed, streams, i < STEPS / 2 ? NULL : &chance);
            quiet_steps += COUNTER(MAP_CALLS) == calls && changes_seen(WEIR_PAGES_MAPPED) != changes;
        }
        finish();
    }
    CHECK_GE(quiet_steps, 1);
}

static uint64_t kept_mappings_beside_traffic(size_t blocks_a_step)
{
    start(NULL);
    weir_stream stream = new_stream(), side = new_stream();
    for (int i = 0; i < STEPS; i++) {
        for (size_t j = 0; j < blocks_a_step; j++)
            give_back(take(MIB, side), side);
        step(stream);
        settle();
    }
    for (int i = 0; i < 2000; i++) /* over which what is stale goes */
        give_back(take(KIB, stream), stream);
    uint64_t kept = COUNTER(MAPPED_BYTES) - COUNTER(UNMAPPED_BYTES) - GAUGE(RESERVED_BYTES);
    finish();
    return kept;
}

BEHAVIOUR(views, none_is_made_while_other_streams_free_more_than_its_size_in_each_step)
{
    CHECK_LE(LAST_SIZE, kept_mappings_beside_traffic(1));
    CHECK_LE(kept_mappings_beside_traffic(LAST_SIZE / MIB + 1), MARGIN);
}
