/* Weir neither waits for work that cannot help, nor gives up while memory is to be had. On the simulator, an
 * unbounded wait for a stalled stream is a fault. */
#include "behaviour.h"

SUITE(needless_waits);

/* Frees two blocks on one stream, the small one first. It is recorded on a stalled stream; the large one
 * depends only on an older fence of that stream, which has passed. */
static void free_in_the_opposite_order_to_the_fences(weir_stream stalled, weir_stream compute)
{
    struct block small = take(512, compute);
    struct block large = take(2 * BIG, stalled);
    m->delay(m, stalled, MS);
    give_back(large, stalled);
    OK(weir_alloc(weir, 0, 2 * BIG, stalled, &large.pointer));
    machine_event *older = m->event_create(m, 0);
    m->event_record(m, older, stalled);
    stall(stalled);
    OK(weir_record_stream(weir, small.pointer, stalled));
    give_back(small, compute);
    OK(weir_free(weir, large.pointer, compute));
    while (!m->event_passed(m, older))
        m->nap(m, 1000);
    m->nap(m, 10000);
}

BEHAVIOUR(needless_waits, a_passed_fence_does_not_hide_behind_a_stalled_one_on_a_full_card)
{
    start("limit:768MiB");
    weir_stream stalled = plain_stream();
    weir_stream compute = plain_stream();
    free_in_the_opposite_order_to_the_fences(stalled, compute);
    give_back(take(2 * BIG, compute), compute);
}

SIM_BEHAVIOUR(needless_waits, nor_does_it_cause_timeouts_when_there_is_room)
{
    start(NULL);
    weir_stream stalled = plain_stream();
    weir_stream compute = plain_stream();
    free_in_the_opposite_order_to_the_fences(stalled, compute);
    for (int i = 0; i < 20; i++)
        take(BIG / 2, compute);
    CHECK_EQ(COUNTER(WAIT_TIMEOUTS), 0);
    CHECK_PEAK_FITS(10);
}

/* Half of the card is free, but in holes smaller than a page, and only a tiny block is pending. */
SIM_BEHAVIOUR(needless_waits, a_full_card_does_not_wait_for_a_block_too_small_to_help)
{
    start_simulated((weir_sim_config){.device_bytes = BIG}, NULL);
    weir_stream stalled = new_stream();
    weir_stream stream = new_stream();
    struct block tiny = take(512, stalled);
    void *row[BIG / MIB];
    size_t count = 0;
    while (count < LENGTH(row) && weir_alloc(weir, 0, MIB, stream, &row[count]) == WEIR_OK)
        count++;
    CHECK_GE(count, LENGTH(row) / 2);
    for (size_t i = 0; i < count; i += 2)
        OK(weir_free(weir, row[i], stream));
    settle();
    stall(stalled);
    give_back(tiny, stalled);
    void *pointer = NULL;
    REFUSED(weir_alloc(weir, 0, BIG / 4, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "out of memory");
    REFUSED(weir_comm_alloc(default_pool(), BIG / 4, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY,
            "out of memory");
}

SIM_BEHAVIOUR(needless_waits, a_driver_that_refuses_memory_it_says_it_has_is_not_waited_for)
{
    for (uint64_t refusals = 1; refusals <= 8; refusals++) {
        start(NULL);
        free_behind_gate(2 * BIG, new_stream());
        OK(weir_sim_fail(m->sim, "cuMemCreate", 0, refusals, WEIR_ERROR_OUT_OF_MEMORY));
        void *pointer = NULL;
        weir_status status = weir_alloc(weir, 0, 2 * BIG, new_stream(), &pointer);
        CHECK(status == WEIR_OK || status == WEIR_ERROR_OUT_OF_MEMORY);
        finish();
    }
}

BEHAVIOUR(needless_waits, a_trim_does_not_wait_for_work_on_live_blocks)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block block = take(MIB, stream);
    enqueue_behind_gate(begin_work(WEIR_WORK_POINT_TO_POINT, stream, NULL, block), block, stream, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(LIVE_BLOCKS), 1);
}

SIM_BEHAVIOUR(needless_waits, a_move_that_runs_out_of_memory_once_is_tried_again)
{
    start_simulated((weir_sim_config){.device_bytes = BIG}, NULL);
    weir_stream stream = new_stream();
    struct block kept[2];
    make_holes(kept, LENGTH(kept), BIG / 4, stream);
    OK(weir_sim_fail(m->sim, "cuMemSetAccess", 0, 1, WEIR_ERROR_OUT_OF_MEMORY));
    give_back(take(BIG / 2, stream), stream);
    CHECK_GE(COUNTER(PAGE_MOVES), 1);
    CHECK_EQ(COUNTER(OUT_OF_MEMORY), 0);
}

BEHAVIOUR(needless_waits, a_card_that_has_emptied_is_not_taken_for_a_crowded_one)
{
    start_crowded(1, PATIENT);
    weir_stream other = new_stream();
    free_behind_gate(BIG, new_stream());
    m->set_ballast(m, 0, 0);
    take(BIG, other);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
}

static bool empty_the_card(void *context, int device, size_t size)
{
    (void)context, (void)size;
    m->set_ballast(m, device, 0);
    return true;
}

SIM_BEHAVIOUR(needless_waits, nor_for_a_full_one_once_a_callback_has_emptied_it)
{
    start(NULL);
    leave_room(5 * MIB + MIB / 2);
    OK(weir_add_pressure_callback(weir, empty_the_card, NULL));
    take(5 * MIB, new_stream());
}

BEHAVIOUR(needless_waits, a_sender_does_not_wait_for_what_its_receiver_began_after_the_free)
{
    start("wait_timeout:86400s");
    weir_stream sender = retained_stream(), receiver = retained_stream();
    struct block blocks[4];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = take(BIG, sender);
    join(receiver, sender);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        give_back(blocks[i], receiver);
    settle();
    stall(receiver);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        take(BIG, sender);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    CHECK_PEAK_FITS(LENGTH(blocks));
}

SIM_BEHAVIOUR(needless_waits, a_few_blocks_that_any_stream_may_have_used_are_not_waited_for_but_many_are)
{
    start(NULL);
    weir_stream stream = retained_stream();
    m->delay(m, new_stream(), A_WHILE);
    for (int i = 0; i < 100; i++) {
        struct block block = take(BIG, stream);
        OK(weir_record_all_streams(weir, block.pointer));
        give_back(block, stream);
        CHECK(i > 16 || !COUNTER(HOST_WAITS));
    }
    CHECK_PEAK_FITS(40);
}

/* The only site that will do is a short gap between two holes, and the only idle page is too long for it. */
SIM_BEHAVIOUR(needless_waits, idle_pages_that_fit_no_gap_make_room_for_some_that_do)
{
    start(FRUGAL);
    weir_stream stream = new_stream();
    struct block first = take(6 * MIB, stream), middle = take(2 * MIB, stream), last = take(6 * MIB, stream);
    struct block spare = take(6 * MIB, stream);
    give_back(first, stream);
    struct block low = take(9 * MIB / 2, stream);
    take(3 * MIB / 2, stream);
    give_back(last, stream);
    struct block high = take(9 * MIB / 2, stream);
    take(3 * MIB / 2, stream);
    give_back(middle, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    give_back(low, stream);
    give_back(high, stream);
    give_back(spare, stream);
    OK(weir_set_limit(weir, 0, GAUGE(RESERVED_BYTES)));
    give_back(take(11 * MIB, stream), stream);
}
