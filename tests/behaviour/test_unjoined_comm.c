/* weir_free_unjoined on the blocks of a communication pool. */
#include "behaviour.h"
#include "dice.h"
#include "private_steps.h"

SUITE(unjoined_comm);

BEHAVIOUR(unjoined_comm, the_allocating_stream_reuses_the_block_at_once)
{
    start(NULL);
    weir_stream home = new_stream();
    weir_stream unrelated = retained_stream();
    struct block first = take_comm(BIG, home);
    stall(unrelated);
    drop(first, home);
    for (int i = 0; i < 5; i++) {
        struct block block = take_comm(BIG, home);
        CHECK(block.pointer == first.pointer);
        drop(block, home);
    }
    m->stream_synchronize(m, home);
    CHECK(COMM_COUNTER(STREAM_WAITS) == 0 && COMM_COUNTER(HOST_WAITS) == 0);
}

static void pass_on_under_a_reader(weir_stream reader)
{
    weir_stream home = retained_stream();
    weir_stream third = new_stream();
    struct block block = take_comm(BIG, home);
    join(reader, home);
    stall(reader);
    m->delay(m, reader, A_WHILE / 10);
    verify(block, reader);
    OK(weir_free_unjoined(weir, block.pointer));
    CHECK(take_comm(BIG, third).pointer == block.pointer);
    CHECK(COMM_COUNTER(STREAM_WAITS) >= 1 && COMM_COUNTER(HOST_WAITS) == 0);
}

BEHAVIOUR(unjoined_comm, another_stream_is_made_to_wait_for_the_reader)
{
    start(NULL);
    pass_on_under_a_reader(plain_stream());
}

BEHAVIOUR(unjoined_comm, with_the_context_fence_off_the_host_waits_for_the_reader)
{
    start("context_fence:off");
    weir_stream home = new_stream();
    struct block block = take_comm(BIG, home);
    read_slowly(block, plain_stream(), home);
    OK(weir_free_unjoined(weir, block.pointer));
    CHECK(take_comm(BIG, new_stream()).pointer == block.pointer);
}

/* The allocating stream takes half of it back and frees that untouched, which says nothing about the reader.
 */
BEHAVIOUR(unjoined_comm, a_second_unjoined_free_still_covers_the_first_reader)
{
    start(NULL);
    weir_stream home = new_stream();
    struct block block = take_comm(BIG, home);
    read_slowly(block, plain_stream(), home);
    OK(weir_free_unjoined(weir, block.pointer));
    void *untouched = NULL;
    OK(weir_comm_alloc(default_pool(), BIG / 2, home, &untouched));
    OK(weir_free_unjoined(weir, untouched));
    CHECK(take_comm(BIG, new_stream()).pointer == block.pointer);
}

BEHAVIOUR(unjoined_comm, the_allocating_stream_still_waits_for_declared_work)
{
    start(NULL);
    weir_stream home = new_stream();
    weir_stream side = new_stream();
    struct block block = take_comm(BIG, home);
    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, side, NULL, block);
    read_slowly(block, side, home);
    OK(weir_work_enqueued(weir, work));
    OK(weir_free_unjoined(weir, block.pointer));
    CHECK(take_comm(BIG, home).pointer == block.pointer);
}

BEHAVIOUR(unjoined_comm, a_trim_waits_for_the_reader_even_if_the_allocating_stream_is_gone)
{
    start(NULL);
    weir_stream home = plain_stream();
    weir_stream reader = plain_stream();
    struct block block = take_comm(BIG, home);
    read_slowly(block, reader, home);
    machine_event *read = m->event_create(m, 0);
    m->event_record(m, read, reader);
    destroy_stream(home);
    OK(weir_free_unjoined(weir, block.pointer));
    OK(weir_comm_trim(default_pool()));
    CHECK(m->event_passed(m, read));
    CHECK_EQ(COMM_GAUGE(RESERVED_BYTES), 0);
}

BEHAVIOUR(unjoined_comm, during_a_bracketed_capture_the_reader_and_the_capture_are_both_safe)
{
    start(NULL);
    weir_stream home = new_stream();
    weir_stream third = new_stream();
    weir_stream capturing = plain_stream();
    struct block block = take_comm(BIG, home);
    read_slowly(block, plain_stream(), home);
    open_capture(capturing);
    m->delay(m, capturing, 1);
    OK(weir_free_unjoined(weir, block.pointer));
    CHECK(take_comm(BIG, third).pointer == block.pointer);
    m->graph_destroy(m, close_capture(capturing));
}

BEHAVIOUR(unjoined_comm, with_the_context_fence_off_a_reader_that_is_now_capturing_is_not_overtaken)
{
    start("context_fence:off");
    weir_stream home = retained_stream();
    weir_stream reader = retained_stream();
    weir_stream third = new_stream();
    struct block block = take_comm(BIG, home);
    read_slowly(block, reader, home);
    open_capture(reader);
    m->delay(m, reader, 1);
    OK(weir_free_unjoined(weir, block.pointer));
    CHECK(take_comm(BIG, third).pointer == block.pointer);
    m->graph_destroy(m, close_capture(reader));
}

enum pace {
    IDLE_AT_EVERY_STEP,
    STALLED_THROUGHOUT,
    UNHURRIED
};

static uint64_t digest_at_pace(enum pace pace, const char *conf)
{
    start(conf);
    weir_stream streams[] = {retained_stream(), retained_stream(), retained_stream()};
    struct dice dice = dice_from(7);
    struct block blocks[8] = {0};
    weir_stream homes[LENGTH(blocks)] = {0};
    OK(weir_comm_reserve(default_pool(), BIG, NULL));
    if (pace == STALLED_THROUGHOUT)
        stall(streams[0]);
    for (int step = 0; step < 60; step++) {
        size_t i = roll(&dice, LENGTH(blocks));
        if (blocks[i].pointer)
            (one_in(&dice, 4) ? give_back : drop)(blocks[i], homes[i]);
        homes[i] = streams[roll(&dice, LENGTH(streams))];
        blocks[i] = take_comm(roll_size(&dice, 18, 24), homes[i]);
        if (pace == IDLE_AT_EVERY_STEP)
            settle();
    }
    uint64_t digest = digest_of(default_pool());
    finish();
    return digest;
}

BEHAVIOUR(unjoined_comm, placement_depends_neither_on_timing_nor_on_the_context_fence)
{
    uint64_t digest = digest_at_pace(IDLE_AT_EVERY_STEP, NULL);
    CHECK_EQ(digest_at_pace(STALLED_THROUGHOUT, NULL), digest);
    CHECK_EQ(digest_at_pace(UNHURRIED, "context_fence:off"), digest);
}
