/* What an allocation tries when the card, or the limit option, has no room. */
#include "behaviour.h"
#include "private_steps.h"

SUITE(full_card);

static void refuse(size_t size, weir_stream stream, const char *words)
{
    void *pointer = &pointer;
    REFUSED(weir_alloc(weir, 0, size, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, words);
    CHECK(pointer == NULL);
}

BEHAVIOUR(full_card, a_card_full_of_pending_frees_in_part_live_pages_serves_the_first_try)
{
    start(HASTY);
    weir_stream side = new_stream();
    weir_stream compute = new_stream();
    check_usable();
    leave_room(4 * BIG + 2 * MARGIN);
    struct block pending[8];
    struct block kept[8];
    for (size_t i = 0; i < LENGTH(kept); i++) {
        pending[i] = take(BIG / 2 - MIB - KIB, side);
        kept[i] = take(MIB + KIB, side);
    }
    m->delay(m, side, A_WHILE);
    for (size_t i = 0; i < LENGTH(kept); i++)
        give_back(pending[i], side);
    give_back(take(2 * BIG, compute), compute);
    for (size_t i = 0; i < LENGTH(kept); i++)
        give_back(kept[i], side);
    CHECK_EQ(COUNTER(OUT_OF_MEMORY), 0);
}

BEHAVIOUR(full_card, most_of_the_card_can_be_taken_again_around_a_few_kept_blocks)
{
    start(NULL);
    weir_stream stream = new_stream();
    size_t room = 5 * GIB;
    leave_room(room);
    give_back(take(room / 10 * 6, stream), stream);
    struct block kept[4];
    struct block between[4];
    for (size_t i = 0; i < LENGTH(kept); i++) {
        between[i] = take(room / 8, stream);
        kept[i] = take(16 * MIB, stream);
    }
    for (size_t i = 0; i < LENGTH(kept); i++)
        give_back(between[i], stream);
    give_back(take(room / 10 * 6, stream), stream);
    for (size_t i = 0; i < LENGTH(kept); i++)
        give_back(kept[i], stream);
}

/* Bridging the gap would take the fewest pages, but the only idle ones are those on its two sides. */
BEHAVIOUR(full_card, two_holes_with_a_gap_between_them_serve_a_block_larger_than_either)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block left = take(2 * BIG, stream);
    struct block middle = take(BIG / 2, stream);
    struct block right = take(2 * BIG, stream);
    give_back(middle, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    OK(weir_configure(weir, "limit:1GiB"));
    give_back(left, stream);
    give_back(right, stream);
    give_back(take(3 * BIG, stream), stream);
}

BEHAVIOUR(full_card, after_running_out_half_the_batch_fits)
{
    start(NULL);
    weir_stream stream = new_stream();
    leave_room(2 * GIB);
    struct block weights = take(BIG, stream);
    struct block first_half = take(GIB, stream);
    refuse(GIB, stream, "out of memory");
    CHECK_EQ(COUNTER(OUT_OF_MEMORY), 1);
    CHECK_EQ(GAUGE(LIVE_BYTES), BIG + GIB);
    give_back(first_half, stream);
    for (int step = 0; step < 3; step++) {
        struct block activations = take(GIB / 2, stream);
        give_back(take(GIB / 2, stream), stream);
        give_back(activations, stream);
    }
    give_back(weights, stream);
}

BEHAVIOUR(full_card, the_limit_is_never_passed_and_the_error_names_it)
{
    start("limit:1GiB");
    weir_stream stream = new_stream();
    struct block held = take(3 * BIG, stream);
    refuse(BIG + MIB, stream, "limit");
    CHECK_GE(COUNTER(FULL_CARD), 1);
    give_back(take(BIG, stream), stream);
    give_back(held, stream);
    CHECK_LE(PEAK(RESERVED_BYTES), GIB);
}

BEHAVIOUR(full_card, a_raised_limit_applies_at_once)
{
    start("limit:256MiB");
    weir_stream stream = new_stream();
    refuse(2 * BIG, stream, "limit");
    OK(weir_configure(weir, "limit:0"));
    give_back(take(2 * BIG, stream), stream);
}

BEHAVIOUR(full_card, the_wait_outlasts_the_timeout_but_is_not_for_the_whole_device)
{
    start(HASTY ",limit:600MiB");
    weir_stream side = new_stream();
    weir_stream unrelated = new_stream();
    weir_stream compute = new_stream();
    struct block stuck = take(BIG, unrelated);
    free_behind_delay(BIG, side);
    stall(unrelated);
    give_back(stuck, unrelated);
    give_back(take(BIG, compute), compute);
    m->stream_synchronize(m, compute);
    CHECK_GE(COUNTER(FULL_CARD), 1);
}

BEHAVIOUR(full_card, a_request_that_no_wait_could_serve_fails_without_one)
{
    start(HASTY ",limit:512MiB");
    free_behind_gate(BIG, new_stream());
    refuse(GIB, new_stream(), "out of memory");
}

struct cache {
    struct block block;
    weir_stream stream;
    int calls;
    int device;
    size_t size;
};

static bool drop_cache(void *context, int device, size_t size)
{
    struct cache *cache = context;
    cache->calls++;
    cache->device = device;
    cache->size = size;
    void *pointer = cache->block.pointer;
    cache->block.pointer = NULL;
    return pointer && weir_free(weir, pointer, cache->stream) == WEIR_OK;
}

BEHAVIOUR(full_card, callbacks_run_only_under_pressure_and_may_free_blocks)
{
    start("limit:600MiB");
    weir_stream stream = new_stream();
    struct cache empty = {.device = -1};
    struct cache full = {.block = take(BIG, stream), .stream = stream, .device = -1};
    OK(weir_add_pressure_callback(weir, drop_cache, &empty));
    OK(weir_add_pressure_callback(weir, drop_cache, &full));
    take(BIG, stream);
    CHECK(empty.calls == 0 && full.calls == 0);
    take(BIG, stream);
    CHECK(empty.calls >= 1 && full.calls >= 1);
    CHECK(full.device == 0 && full.size == BIG);
    CHECK_EQ(GAUGE(LIVE_BLOCKS), 2);
}

BEHAVIOUR(full_card, callbacks_run_before_an_unbounded_wait)
{
    start(HASTY ",limit:600MiB");
    weir_stream stream = new_stream();
    struct cache cache = {.block = take(BIG, stream), .stream = stream};
    OK(weir_add_pressure_callback(weir, drop_cache, &cache));
    free_behind_gate(BIG, new_stream());
    give_back(take(BIG, stream), stream);
    CHECK(cache.calls == 1);
}

static bool boast(void *calls, int device, size_t size)
{
    (void)device;
    (void)size;
    return ++*(int *)calls < 100000;
}

BEHAVIOUR(full_card, a_callback_that_frees_nothing_but_says_it_did_is_not_asked_for_ever)
{
    start("limit:256MiB");
    weir_stream stream = new_stream();
    int calls = 0;
    OK(weir_add_pressure_callback(weir, boast, &calls));
    take(BIG / 2, stream);
    refuse(BIG, stream, "out of memory");
    CHECK(calls >= 1 && calls < 100000);
}

BEHAVIOUR(full_card, both_pools_share_the_limit)
{
    start("limit:600MiB");
    weir_stream stream = new_stream();
    take(BIG, stream);
    take_comm(BIG, stream);
    refuse(BIG, stream, "limit");
    void *pointer = &pointer;
    REFUSED(weir_comm_alloc(default_pool(), BIG, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    CHECK(pointer == NULL);
    CHECK_EQ(COMM_COUNTER(OUT_OF_MEMORY), 1);
    CHECK_LE(GAUGE(RESERVED_BYTES) + COMM_GAUGE(RESERVED_BYTES), 600 * MIB);
}

static void segment_displaces_compute_pages(void)
{
    weir_stream stream = new_stream();
    free_behind_delay(3 * BIG, stream);
    give_back(take_comm(3 * BIG, stream), stream);
    CHECK_LE(GAUGE(RESERVED_BYTES), BIG + MARGIN);
    finish();
}

BEHAVIOUR(full_card, compute_pages_are_released_to_make_room_for_a_segment)
{
    start("limit:1GiB");
    segment_displaces_compute_pages();
    start(NULL);
    leave_room(GIB);
    segment_displaces_compute_pages();
}

SIM_BEHAVIOUR(full_card, a_segment_refused_despite_the_room_is_asked_for_again_with_all_idle_pages_gone)
{
    start(NULL);
    weir_stream stream = new_stream();
    give_back(take(BIG, stream), stream);
    settle();
    OK(weir_sim_fail(m->sim, "ncclMemAlloc", 0, 1, WEIR_ERROR_OUT_OF_MEMORY));
    give_back(take_comm(BIG, stream), stream);
    CHECK_EQ(GAUGE(RESERVED_BYTES), 0);
    CHECK_EQ(COMM_COUNTER(OUT_OF_MEMORY), 0);
}

BEHAVIOUR(full_card, idle_segments_go_only_by_their_trim_and_the_report_says_so)
{
    start("limit:1GiB");
    weir_stream stream = new_stream();
    give_back(take_comm(3 * BIG, stream), stream);
    settle();
    refuse(3 * BIG, stream, "weir_comm_trim");
    CHECK_GE(COMM_GAUGE(RESERVED_BYTES), 3 * BIG);
    OK(weir_comm_trim(default_pool()));
    give_back(take(3 * BIG, stream), stream);
}

/* The figures add up: 342 free + 444 outside + 118 compute + 80 communication + 40 private. */
SIM_BEHAVIOUR(full_card, the_report_accounts_for_every_byte_of_the_card)
{
    start_simulated((weir_sim_config){.device_bytes = GIB}, FRUGAL ",max_page:2MiB");
    weir_stream stream = new_stream();
    m->set_ballast(m, 0, 444 * MIB);
    struct block held = take(18 * MIB, stream);
    take(99 * MIB + 512 * KIB, stream);
    take_comm(80 * MIB, stream);
    take_private(private_pool(0), 40 * MIB, stream);
    weir_work open = BEGIN(held, .stream = new_stream());
    give_back(held, stream);
    refuse(555 * MIB, stream, "asking the compute pool for 555.00 MiB");
    CHECK_MENTIONS(weir_last_error(), "the card has 1.00 GiB: 342.00 MiB free, 444.00 MiB outside Weir");
    CHECK_MENTIONS(weir_last_error(), "118.00 MiB (99.50 MiB live, 18.00 MiB held by work in flight, 512.00 "
                                      "KiB unused) in the compute pool");
    CHECK_MENTIONS(
        weir_last_error(),
        "80.00 MiB (80.00 MiB live, 0 B held by work in flight, 0 B unused) in the communication pool");
    CHECK_MENTIONS(weir_last_error(),
                   "40.00 MiB (40.00 MiB live, 0 B held by work in flight, 0 B unused) in private pools");
    OK(weir_work_enqueued(weir, open));
}

SIM_BEHAVIOUR(full_card, the_last_byte_of_the_card_can_be_had)
{
    start_simulated((weir_sim_config){.device_bytes = GIB + 6 * MIB}, NULL);
    weir_stream stream = new_stream();
    give_back(take(BIG, stream), stream);
    give_back(take(GIB + 6 * MIB, stream), stream);
}

static void free_between_survivors(size_t pairs, size_t small, size_t large)
{
    void *doomed[600], *pointer = NULL;
    start_simulated((weir_sim_config){.device_bytes = pairs * (small + large + 3 * MIB)}, NULL);
    for (size_t i = 0; i < pairs; i++) {
        OK(weir_alloc(weir, 0, small, NULL, &pointer));
        OK(weir_alloc(weir, 0, large, NULL, &doomed[i]));
    }
    for (size_t i = 0; i < pairs; i++)
        OK(weir_free_unjoined(weir, doomed[i]));
    OK(weir_alloc(weir, 0, pairs * (large - 2 * MIB), NULL, &pointer));
    finish();
}

LONG_SIM_BEHAVIOUR(full_card, survivors_pin_nothing_of_their_freed_neighbours)
{
    free_between_survivors(600, 32 * MIB, 96 * MIB);
    free_between_survivors(200, 5 * MIB + KIB, 49 * MIB);
    free_between_survivors(100, 101 * MIB, 33 * MIB);
}
