/* Whatever the allocator does while a graph is being captured, the capture stays valid. */
#include "behaviour.h"

SUITE(capture);

BEHAVIOUR(capture, other_streams_may_allocate_free_grow_and_trim)
{
    start(HASTY);
    weir_stream capturing = new_stream();
    weir_stream side = new_stream();
    weir_stream compute = new_stream();
    m->capture_begin(m, capturing);
    m->delay(m, capturing, 1);
    struct block kept[2];
    make_holes(kept, LENGTH(kept), BIG, compute);
    give_back(take(2 * BIG, compute), compute);
    give_back(take(BIG, side), side);
    give_back(take(3 * BIG, compute), compute);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK(m->capture_end(m, capturing));
}

BEHAVIOUR(capture, a_full_card_waits_for_another_stream_without_harm)
{
    start(HASTY ",limit:300MiB");
    weir_stream capturing = new_stream();
    weir_stream side = new_stream();
    weir_stream compute = new_stream();
    free_behind_delay(BIG, side);
    m->capture_begin(m, capturing);
    give_back(take(BIG, compute), compute);
    CHECK(m->capture_end(m, capturing));
}

BEHAVIOUR(capture, a_stream_that_owes_a_fence_is_left_alone_while_it_captures)
{
    start(HASTY);
    weir_stream capturing = retained_stream();
    weir_stream compute = new_stream();
    machine_gate *gate = free_behind_gate(BIG, capturing);
    m->capture_begin(m, capturing);
    give_back(take(BIG, compute), compute);
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    CHECK(m->capture_end(m, capturing));
    m->stream_synchronize(m, compute);
    resume(gate);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES), 0);
}

BEHAVIOUR(capture, the_legacy_stream_is_left_alone_while_a_blocking_stream_captures)
{
    start(HASTY);
    weir_stream capturing = stream_on(0, true);
    weir_stream compute = new_stream();
    OK(weir_retain_stream(weir, 0, NULL));
    give_back(take(BIG, NULL), NULL);
    m->capture_begin(m, capturing);
    give_back(take(BIG, compute), compute);
    CHECK(m->capture_end(m, capturing));
}

BEHAVIOUR(capture, the_retained_legacy_stream_allocates_while_a_blocking_stream_captures)
{
    start(HASTY);
    weir_stream capturing = stream_on(0, true);
    weir_stream other = new_stream();
    OK(weir_retain_stream(weir, 0, NULL));
    give_back(take(BIG, other), other);
    give_back(take(MIB, NULL), NULL);
    m->capture_begin(m, capturing);
    void *from_a_hole, *from_new_pages;
    OK(weir_alloc(weir, 0, MIB, NULL, &from_a_hole));
    OK(weir_alloc(weir, 0, 2 * BIG, NULL, &from_new_pages));
    CHECK_EQ(weir_free(weir, from_a_hole, NULL), WEIR_ERROR_CAPTURING);
    OK(weir_free_unjoined(weir, from_a_hole));
    OK(weir_free_unjoined(weir, from_new_pages));
    CHECK(m->capture_end(m, capturing));
}

static void pass_on_an_unjoined_block_during(weir_stream capturing)
{
    weir_stream home = retained_stream();
    weir_stream other = new_stream();
    struct block block = take(BIG, home);
    m->capture_begin(m, capturing);
    OK(weir_free_unjoined(weir, block.pointer));
    give_back(take(BIG, other), other);
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    CHECK(m->capture_end(m, capturing));
}

BEHAVIOUR(capture, the_context_fence_is_not_used_while_a_retained_stream_captures)
{
    start(HASTY);
    pass_on_an_unjoined_block_during(retained_stream());
}

BEHAVIOUR(capture, nor_is_it_while_a_blocking_stream_that_weir_has_never_seen_captures)
{
    start(HASTY);
    pass_on_an_unjoined_block_during(stream_on(0, true));
}

BEHAVIOUR(capture, with_the_context_fence_off_a_capture_that_weir_cannot_see_is_safe)
{
    start(HASTY ",context_fence:off");
    pass_on_an_unjoined_block_during(plain_stream());
}

BEHAVIOUR(capture, a_capturing_stream_is_refused_and_nothing_changes)
{
    start(NULL);
    weir_stream stream = new_stream();
    struct block block = take(BIG, stream);
    give_back(take(MIB, stream), stream);
    m->capture_begin(m, stream);
    void *pointer = NULL;
    REFUSED(weir_alloc(weir, 0, MIB, stream, &pointer), WEIR_ERROR_CAPTURING, "captur");
    REFUSED(weir_comm_alloc(default_pool(), MIB, stream, &pointer), WEIR_ERROR_CAPTURING, "captur");
    REFUSED(weir_free(weir, block.pointer, stream), WEIR_ERROR_CAPTURING, "captur");
    CHECK(m->capture_end(m, stream));
    CHECK_EQ(GAUGE(LIVE_BLOCKS), 1);
    give_back(block, stream);
}

/* Whether the free is refused or put off is Weir's choice. Recording an event in the capture is not. */
BEHAVIOUR(capture, a_recorded_stream_that_captures_at_the_free_still_guards_its_earlier_work)
{
    start(HASTY);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block block = take(BIG, compute);
    join(side, compute);
    stall(side);
    verify(block, side);
    OK(weir_record_stream(weir, block.pointer, side));
    m->capture_begin(m, side);
    weir_status status = weir_free(weir, block.pointer, compute);
    CHECK(status == WEIR_OK || status == WEIR_ERROR_CAPTURING);
    take(BIG, compute);
    CHECK(m->capture_end(m, side));
    m->stream_synchronize(m, compute);
    CHECK_EQ(GAUGE(LIVE_BLOCKS), status == WEIR_OK ? 1 : 2);
}
