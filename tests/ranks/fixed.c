/* Fixed pools, and blocks at places that the caller chose. */
#include "tests/ranks/layer.h"

#define SEGMENT (8 * MIB)

static weir_comm_pool *pool;

static void start(uint64_t seed)
{
    world_start((struct world){.ranks = 2, .seed = seed});
    OK(weir_comm_pool_create(ranks->allocator, 0, WEIR_COMM_FIXED, &pool));
    OK(weir_comm_reserve(pool, SEGMENT, NULL));
}

static void finish(void)
{
    OK(weir_comm_pool_destroy(pool));
    world_finish();
}

static void *take_at(size_t offset, size_t size, weir_stream stream)
{
    void *block;
    OK(weir_comm_alloc_at(pool, 0, offset, size, stream, &block));
    if (block)
        cr_assert_eq(place_of(ranks, block).offset, offset);
    return block;
}

Test(fixed, hands_out_each_byte_once_and_never_grows)
{
    void *block;
    start(0);
    for (size_t offset = 0; offset < SEGMENT; offset += 2 * MIB) {
        block = take(ranks, pool, 2 * MIB);
        cr_assert_eq(place_of(ranks, block).offset, offset);
        give(ranks, block);
    }
    GIVES(weir_comm_alloc(pool, 1, ranks->compute, &block), WEIR_ERROR_OUT_OF_MEMORY);
    SAYS(weir_last_error(), "never used");
    cr_assert_eq(gauge_of(pool, WEIR_GAUGE_RESERVED_BYTES), SEGMENT);
    finish();
}

Test(fixed, a_place_that_is_taken_or_does_not_exist_gives_null)
{
    void *block;
    start(0);
    void *middle = take_at(3 * MIB, MIB, ranks->compute);
    cr_assert(middle);
    uint64_t digest = digest_of(pool);
    cr_assert_null(take_at(0, 3 * MIB + 1, ranks->compute));
    cr_assert_null(take_at(4 * MIB - 512, 512, ranks->compute));
    cr_assert_null(take_at(4 * MIB, 4 * MIB + 1, ranks->compute));
    cr_assert_null(take_at(SIZE_MAX - 511, MIB, ranks->compute));
    cr_assert_null(take_at(0, SIZE_MAX, ranks->compute));
    cr_assert_null(take_at(0, 0, ranks->compute));
    OK(weir_comm_alloc_at(pool, 1, 0, MIB, ranks->compute, &block));
    cr_assert_null(block);
    GIVES(weir_comm_alloc_at(pool, 0, 100, MIB, ranks->compute, &block), WEIR_ERROR_INVALID_ARGUMENT);
    SAYS(weir_last_error(), "offset 100");
    cr_assert_eq(digest_of(pool), digest);
    cr_assert_eq(counter_of(pool, WEIR_COUNTER_OUT_OF_MEMORY), 0);
    give(ranks, middle);
    finish();
}

/* The simulator reports a write that is not ordered after the last one to those bytes. */
Test(fixed, chosen_places_wait_for_their_earlier_owners)
{
    for (uint64_t seed = 1; seed <= 8; seed++) {
        start(seed);
        weir_stream streams[] = {ranks->compute, ranks->network};
        uint64_t dice = seed;
        for (uint32_t i = 0; i < 100; i++) {
            size_t offset = roll(&dice, SEGMENT / MIB) * MIB;
            size_t size = (1 + roll(&dice, (SEGMENT - offset) / KIB)) * KIB;
            weir_stream stream = streams[roll(&dice, 2)];
            void *block = take_at(offset, size, stream);
            OK(weir_sim_fill(sim, stream, block, size, i));
            OK(weir_sim_expect(sim, stream, block, size, i));
            OK(weir_free(ranks->allocator, block, stream));
        }
        cr_assert_gt(counter_of(pool, WEIR_COUNTER_STREAM_WAITS), 0);
        finish();
    }
}
