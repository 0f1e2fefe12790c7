/* Private pools outside a capture: who may reuse a block, when a segment goes back, and checkpoints. */
#include "behaviour.h"
#include "private_steps.h"
#include "survey.h"

SUITE(private_pools);

BEHAVIOUR(private_pools, a_freed_block_is_reused_at_once_in_its_pool_and_on_its_stream)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(0);
    struct block first = take_private(pool, BIG, stream);
    stall(stream);
    give_back(first, stream);
    struct block second = take_private(pool, BIG, stream);
    drop(second, stream);
    CHECK(second.pointer == first.pointer && take_private(pool, BIG, stream).pointer == first.pointer);
    CHECK_EQ(PRIVATE_GAUGE(HANDLES), 1);
    CHECK_EQ(TOTAL(RESERVED_BYTES, PEAK), BIG);
}

BEHAVIOUR(private_pools, no_other_stream_or_pool_gets_it_even_when_the_device_is_idle)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(0);
    struct block block = take_private(pool, BIG, stream);
    give_back(block, stream);
    settle();
    CHECK(take_private(pool, BIG, new_stream()).pointer != block.pointer);
    CHECK(take_private(private_pool(0), BIG, stream).pointer != block.pointer);
    take(BIG, stream);
    take_comm(BIG, stream);
    CHECK_GE(TOTAL(RESERVED_BYTES, CURRENT), 5 * BIG);
    verify(block, stream);
}

BEHAVIOUR(private_pools, a_new_stream_with_a_destroyed_ones_handle_does_not_inherit_its_blocks)
{
    start(NULL);
    weir_private_pool *pool = private_pool(0);
    weir_stream first = plain_stream();
    struct block block = take_private(pool, BIG, first);
    m->delay(m, first, A_WHILE);
    drop(block, first);
    destroy_stream(first);
    CHECK(take_private(pool, BIG, new_stream()).pointer != block.pointer);
}

BEHAVIOUR(private_pools, freed_neighbours_merge_and_small_blocks_share_a_segment)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(0);
    give_back(take_private(pool, BIG, stream), stream);
    struct block quarters[4];
    for (size_t i = 0; i < LENGTH(quarters); i++)
        quarters[i] = take_private(pool, BIG / 4, stream);
    for (size_t i = 0; i < LENGTH(quarters); i++)
        give_back(quarters[i * 3 % LENGTH(quarters)], stream);
    take_private(pool, BIG, stream);
    CHECK_EQ(PRIVATE_GAUGE(HANDLES), 1);
    for (int i = 0; i < 100; i++)
        take_private(pool, KIB, stream);
    CHECK_EQ(PRIVATE_GAUGE(HANDLES), 2);
}

static void hold_for_a_reader(bool recorded)
{
    start(NULL);
    weir_stream home = new_stream();
    weir_stream reader = new_stream();
    weir_private_pool *pool = private_pool(0);
    struct block block = take_private(pool, BIG, home);
    join(reader, home);
    machine_gate *gate = stall(reader);
    verify(block, reader);
    if (recorded)
        OK(weir_record_stream(weir, block.pointer, reader));
    OK(weir_free(weir, block.pointer, recorded ? home : reader));
    CHECK(try_private(pool, BIG, home) == NULL);
    CHECK_EQ(PRIVATE_GAUGE(LIVE_BYTES), 0);
    CHECK_EQ(PRIVATE_GAUGE(ACTIVE_BYTES), BIG);
    resume(gate);
    settle();
    CHECK(try_private(pool, BIG, reader) == NULL);
    CHECK(take_private(pool, BIG, home).pointer == block.pointer);
    finish();
}

BEHAVIOUR(private_pools, a_recorded_stream_holds_a_block_and_the_stream_of_the_free_counts_as_one)
{
    hold_for_a_reader(true);
    hold_for_a_reader(false);
}

BEHAVIOUR(private_pools, work_holds_a_block)
{
    start(NULL);
    weir_stream home = new_stream();
    weir_stream side = new_stream();
    weir_private_pool *pool = private_pool(0);
    struct block block = take_private(pool, BIG, home);
    weir_work work = begin_work(WEIR_WORK_COLLECTIVE, side, NULL, block);
    machine_gate *gate = enqueue_behind_gate(work, block, side, home);
    drop(block, home);
    take_private(pool, BIG, home);
    m->stream_synchronize(m, home);
    resume(gate);
    settle();
    CHECK(take_private(pool, BIG, home).pointer == block.pointer);
}

BEHAVIOUR(private_pools, trying_never_grows_the_pool_and_finding_no_room_is_no_error)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(0);
    CHECK(try_private(pool, KIB, stream) == NULL);
    struct block block = take_private(pool, BIG, stream);
    CHECK(try_private(pool, BIG, stream) == NULL);
    give_back(block, stream);
    CHECK(try_private(pool, BIG + 1, stream) == NULL);
    CHECK(try_private(pool, BIG, stream) == block.pointer);
    CHECK_EQ(PRIVATE_GAUGE(HANDLES), 1);
    CHECK_EQ(PRIVATE_COUNTER(OUT_OF_MEMORY), 0);
    give_back(paint(block.pointer, BIG, stream), stream);
}

BEHAVIOUR(private_pools, a_trimmable_pool_gives_back_the_segments_that_hold_no_block)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(WEIR_PRIVATE_TRIMMABLE);
    give_back(take_private(pool, BIG, stream), stream);
    struct block kept = take_private(pool, BIG / 2, stream);
    struct block idle = take_private(pool, BIG, stream);
    read_slowly(idle, plain_stream(), stream);
    drop(idle, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), BIG);
    give_back(kept, stream);
    give_back(take_private(pool, 2 * BIG, stream), stream);
}

BEHAVIOUR(private_pools, the_flags_may_change_either_way)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(WEIR_PRIVATE_TRIMMABLE);
    give_back(take_private(pool, BIG, stream), stream);
    OK(weir_private_set_flags(pool, 0));
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), BIG);
    OK(weir_private_set_flags(pool, WEIR_PRIVATE_TRIMMABLE));
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), 0);
}

BEHAVIOUR(private_pools, a_pool_that_does_not_split_has_one_block_in_a_segment)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(WEIR_PRIVATE_NO_SPLIT);
    give_back(take_private(pool, BIG, stream), stream);
    static const size_t sizes[] = {4 * MIB, 4 * MIB, 4 * MIB, KIB, KIB};
    struct block blocks[LENGTH(sizes)];
    for (size_t i = 0; i < LENGTH(sizes); i++)
        blocks[i] = take_private(pool, sizes[i], stream);
    for (size_t i = 0; i < LENGTH(sizes); i++)
        CHECK(describe(blocks[i].pointer)->seen[0].extent.pointer == blocks[i].pointer);
    check_walk_against_gauges(0);
    give_back(blocks[3], stream);
    CHECK(take_private(pool, KIB, stream).pointer == blocks[3].pointer);
}

BEHAVIOUR(private_pools, live_blocks_outlast_the_release_which_never_waits)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(0);
    struct block kept = take_private(pool, BIG, stream);
    struct block pending = take_private(pool, BIG, stream);
    machine_gate *gate = stall(stream);
    give_back(pending, stream);
    OK(weir_private_release(pool));
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), 2 * BIG);
    resume(gate);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), BIG);
    CHECK(describe(kept.pointer)->seen[1].extent.owner == pool);
    give_back(kept, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), 0);
}

BEHAVIOUR(private_pools, trims_that_never_wait_give_a_released_pool_back_once_the_device_is_idle)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(0);
    give_back(take_private(pool, BIG, stream), stream);
    OK(weir_private_release(pool));
    for (int i = 0; i < 2; i++) {
        settle();
        OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    }
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), 0);
}

BEHAVIOUR(private_pools, their_own_trim_leaves_the_other_pools_alone)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *released = private_pool(0);
    give_back(take(BIG, stream), stream);
    give_back(take_comm(BIG, stream), stream);
    give_back(take_private(released, BIG, stream), stream);
    give_back(take_private(private_pool(WEIR_PRIVATE_TRIMMABLE), BIG, stream), stream);
    give_back(take_private(private_pool(0), BIG, stream), stream);
    OK(weir_private_release(released));
    settle();
    OK(weir_private_trim(weir, 0));
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), BIG);
    CHECK(GAUGE(RESERVED_BYTES) >= BIG && COMM_GAUGE(RESERVED_BYTES) >= BIG);
}

BEHAVIOUR(private_pools, with_the_context_fence_off_a_free_on_a_plain_stream_still_takes_the_block)
{
    start("context_fence:off");
    weir_stream stream = plain_stream();
    struct block block = take_private(private_pool(WEIR_PRIVATE_TRIMMABLE), BIG, stream);
    m->delay(m, stream, A_WHILE);
    give_back(block, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), 0);
}

/* Frees the pool's live blocks, and makes those of the checkpoint again, last first. */
static void restore(weir_private_pool *pool, const struct survey *checkpoint)
{
    const struct survey *now = walk(0, pool);
    for (size_t i = 0; i < now->count; i++) {
        if (now->seen[i].kind == WEIR_EXTENT_LIVE)
            OK(weir_free_unjoined(weir, now->seen[i].extent.pointer));
    }
    for (size_t i = checkpoint->count; i-- > 0;) {
        const weir_extent *extent = &checkpoint->seen[i].extent;
        if (checkpoint->seen[i].kind == WEIR_EXTENT_LIVE)
            OK(weir_private_alloc_at(pool, extent->pointer, extent->size, extent->requested));
        OK(weir_check(weir, 0));
    }
}

static void check_restored(weir_private_pool *pool, const struct survey *checkpoint)
{
    const struct survey *now = walk(0, pool);
    CHECK_EQ(count_of(now, WEIR_EXTENT_LIVE), count_of(checkpoint, WEIR_EXTENT_LIVE));
    for (const struct sighting *then = checkpoint->seen; then < checkpoint->seen + checkpoint->count;
         then++) {
        if (then->kind != WEIR_EXTENT_LIVE)
            continue;
        const struct sighting *again = block_at(now, then->extent.pointer);
        CHECK(again && again->extent.size == then->extent.size);
        CHECK(again->extent.requested == then->extent.requested &&
              again->extent.stream == then->extent.stream);
    }
    check_walk_against_gauges(0);
    check_walk_against_mirror(0);
}

static void return_to_a_checkpoint(uint32_t flags)
{
    static const size_t sizes[] = {100, 3 * MIB + 4, 700 * KIB, 5 * MIB, 19 * MIB + KIB, 1000, 30 * MIB, MIB};
    static struct survey checkpoint;
    start(NULL);
    mirror_start();
    weir_stream streams[] = {new_stream(), new_stream()};
    weir_private_pool *pool = private_pool(flags);
    struct block blocks[2 * LENGTH(sizes)];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = take_private(pool, sizes[i / 2], streams[i % 2]);
    for (size_t i = 0; i < LENGTH(blocks); i += 3)
        drop(blocks[i], streams[i % 2]);
    checkpoint = *walk(0, pool);
    OK(weir_free_unjoined(weir, blocks[1].pointer));
    OK(weir_free_unjoined(weir, blocks[8].pointer));
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        void *untouched = NULL;
        OK(weir_private_alloc(pool, 2 * sizes[i], streams[i % 2], &untouched));
    }
    restore(pool, &checkpoint);
    check_restored(pool, &checkpoint);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        take_private(pool, sizes[i / 2], streams[i % 2]);
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        if (i % 3)
            give_back(blocks[i], streams[i % 2]);
    }
    finish();
}

BEHAVIOUR(private_pools, a_checkpoint_is_restored_from_a_walk)
{
    return_to_a_checkpoint(0);
    return_to_a_checkpoint(WEIR_PRIVATE_NO_SPLIT);
}
