/* Several communication pools on a device, and segments reserved ahead. */
#include "behaviour.h"

#include <string.h>

SUITE(separate_pools);

#define MOST_POOLS 64
#define BUCKET (32 * MIB)

BEHAVIOUR(separate_pools, traffic_in_one_leaves_the_sequence_of_another_alone)
{
    static const size_t sizes[] = {KIB, BUCKET, 3 * MIB, BUCKET, 700, 2 * BUCKET, 5 * MIB};
    start(NULL);
    weir_stream stream = new_stream();
    weir_comm_pool *twins[] = {new_pool(WEIR_COMM_REGISTERED), new_pool(WEIR_COMM_REGISTERED)};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        struct block first = take_from(twins[0], sizes[i], stream);
        CHECK(digest_of(twins[0]) != digest_of(twins[1]));
        give_back(take_comm(sizes[i], stream), stream);
        OK(weir_comm_trim(default_pool()));
        struct block second = take_from(twins[1], sizes[i], stream);
        CHECK_EQ(segment_of(second), segment_of(first));
        CHECK_EQ(digest_of(twins[1]), digest_of(twins[0]));
        if (i % 2) {
            give_back(first, stream);
            give_back(second, stream);
        }
    }
}

BEHAVIOUR(separate_pools, each_has_its_own_figures_and_the_device_has_their_sum)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_comm_pool *pool = new_pool(WEIR_COMM_REGISTERED);
    CHECK(default_pool() == pool_of(weir, 0) && pool != default_pool());
    give_back(take_comm(BUCKET, stream), stream);
    take_from(pool, BUCKET, stream);
    struct block block = take_from(pool, 2 * BUCKET, stream);
    CHECK_EQ(POOL_GAUGE(default_pool(), LIVE_BYTES), 0);
    CHECK_EQ(POOL_GAUGE(default_pool(), RESERVED_BYTES), BUCKET);
    CHECK_EQ(POOL_GAUGE(pool, LIVE_BYTES), 3 * BUCKET);
    CHECK_EQ(POOL_GAUGE(pool, HANDLES), 2);
    CHECK_EQ(COMM_GAUGE(LIVE_BYTES), 3 * BUCKET);
    CHECK_EQ(COMM_GAUGE(RESERVED_BYTES), 4 * BUCKET);
    CHECK_EQ(read_gauge(weir, 0, WEIR_POOL_COMM, WEIR_GAUGE_LIVE_BYTES, WEIR_SIZES_ALL, WEIR_PEAK),
             3 * BUCKET);
    give_back(block, stream);
    OK(weir_comm_trim(pool));
    CHECK_EQ(POOL_GAUGE(default_pool(), RESERVED_BYTES), BUCKET);
    CHECK_EQ(COMM_GAUGE(RESERVED_BYTES), 2 * BUCKET);
}

BEHAVIOUR(separate_pools, they_share_one_limit_and_lend_each_other_nothing)
{
    start("limit:600MiB");
    weir_stream stream = new_stream();
    weir_comm_pool *pool = new_pool(WEIR_COMM_REGISTERED);
    give_back(take_comm(2 * BIG, stream), stream);
    void *pointer = NULL;
    REFUSED(weir_comm_alloc(pool, BIG, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "weir_comm_trim");
    REFUSED(weir_comm_reserve(pool, BIG, NULL), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    CHECK_EQ(POOL_COUNTER(default_pool(), OUT_OF_MEMORY), 0);
    CHECK_EQ(POOL_COUNTER(pool, OUT_OF_MEMORY), 2);
    CHECK_EQ(COMM_COUNTER(OUT_OF_MEMORY), 2);
    OK(weir_comm_trim(default_pool()));
    give_back(take_from(pool, BIG, stream), stream);
}

BEHAVIOUR(separate_pools, a_device_has_at_most_64_and_a_destroyed_one_makes_room)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_comm_pool *last = NULL;
    for (int i = 1; i < MOST_POOLS; i++)
        last = new_pool(WEIR_COMM_REGISTERED);
    weir_comm_pool *extra = NULL;
    REFUSED(weir_comm_pool_create(weir, 0, WEIR_COMM_REGISTERED, &extra), WEIR_ERROR_INVALID_STATE, "64");
    struct block block = take_from(last, MIB, stream);
    weir_work work = BEGIN(block, .stream = stream);
    OK(weir_work_enqueued(weir, work));
    OK(weir_work_failed(weir, work, WEIR_FAILURE_TIMEOUT));
    REFUSED(weir_comm_alloc(last, MIB, stream, &(void *){NULL}), WEIR_ERROR_WORK_FAILED, "reset");
    give_back(block, stream);
    OK(weir_comm_reset(last));
    OK(weir_comm_pool_destroy(last));

    extra = new_pool(WEIR_COMM_REGISTERED);
    CHECK_EQ(POOL_GAUGE(extra, RESERVED_BYTES), 0);
    CHECK_EQ(digest_of(extra), digest_of(default_pool()));
    give_back(take_from(extra, MIB, stream), stream);
}

BEHAVIOUR(separate_pools, one_is_destroyed_only_when_no_block_is_in_use_and_then_waits_for_its_work)
{
    start(NULL);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    weir_comm_pool *pool = new_pool(WEIR_COMM_REGISTERED);
    give_back(take_from(pool, MIB, compute), compute);
    struct block block = take_from(pool, BUCKET, compute);
    REFUSED(weir_comm_pool_destroy(pool), WEIR_ERROR_INVALID_STATE, "block");
    CHECK_EQ(POOL_GAUGE(pool, HANDLES), 2);
    weir_work work = BEGIN(block, .stream = side);
    give_back(block, compute);
    REFUSED(weir_comm_pool_destroy(pool), WEIR_ERROR_INVALID_STATE, "block");
    join(side, compute);
    m->delay(m, side, A_WHILE);
    verify(block, side);
    OK(weir_work_enqueued(weir, work));
    OK(weir_comm_pool_destroy(pool));
    CHECK_EQ(COMM_GAUGE(RESERVED_BYTES), 0);
    OK(weir_comm_pool_destroy(NULL));
}

LONG_BEHAVIOUR(separate_pools, a_communicator_is_registered_with_the_pools_that_it_is_attached_to)
{
    start(NULL);
    weir_comm comm = lone_comm();
    weir_stream stream = new_stream();
    weir_comm_pool *pools[] = {default_pool(), new_pool(WEIR_COMM_REGISTERED),
                               new_pool(WEIR_COMM_REGISTERED)};
    OK(weir_comm_attach(pools[0], comm));
    OK(weir_comm_attach(pools[1], comm));
    for (size_t i = 0; i < LENGTH(pools); i++) {
        struct block block = take_from(pools[i], MIB, stream);
        OK(weir_work_enqueued(weir, BEGIN(block, .stream = stream, .comm = comm)));
        give_back(block, stream);
        CHECK_EQ(POOL_COUNTER(pools[i], REGISTRATIONS), i < 2);
        CHECK_EQ(POOL_COUNTER(pools[i], UNREGISTERED_USES), i == 2);
    }
    REFUSED(weir_comm_pool_destroy(pools[1]), WEIR_ERROR_INVALID_STATE, "detach");
    OK(weir_comm_detach(pools[1], comm));
    OK(weir_comm_pool_destroy(pools[1]));
    CHECK_EQ(POOL_COUNTER(pools[0], DEREGISTRATIONS), 0);
    OK(weir_comm_detach(pools[0], comm));
    CHECK_EQ(COMM_COUNTER(REGISTRATIONS), 2);
    CHECK_EQ(COMM_COUNTER(DEREGISTRATIONS), 2);
}

BEHAVIOUR(separate_pools, a_reserved_segment_serves_small_and_rising_sizes_with_no_growth)
{
    start(NULL);
    weir_stream stream = new_stream();
    uint64_t empty = digest_of(default_pool());
    uint64_t segment = UINT64_MAX;
    OK(weir_comm_reserve(default_pool(), BIG - KIB, &segment));
    CHECK(digest_of(default_pool()) != empty);
    for (size_t size = KIB; size <= BIG; size *= 4) {
        struct block block = take_comm(size, stream);
        CHECK_EQ(segment_of(block), segment);
        give_back(block, stream);
    }
    CHECK_EQ(COMM_GAUGE(RESERVED_BYTES), BIG);
}

BEHAVIOUR(separate_pools, a_release_takes_one_segment_that_holds_no_block_after_its_work)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_comm_pool *pool = new_pool(WEIR_COMM_REGISTERED);
    uint64_t small = 0;
    uint64_t large = 0;
    OK(weir_comm_reserve(pool, BUCKET, &small));
    OK(weir_comm_reserve(pool, BIG, &large));
    CHECK_EQ(large, small + 1);
    struct block block = take_from(pool, BIG, stream);
    REFUSED(weir_comm_release(pool, large), WEIR_ERROR_INVALID_STATE, "block");
    m->delay(m, stream, A_WHILE);
    give_back(block, stream);
    OK(weir_comm_release(pool, large));
    CHECK_EQ(POOL_GAUGE(pool, RESERVED_BYTES), BUCKET);
    BAD_ARGUMENT(weir_comm_release(pool, large), "segment");
    BAD_ARGUMENT(weir_comm_release(default_pool(), small), "segment");
    CHECK_EQ(segment_of(take_from(pool, BUCKET, stream)), small);
}

BEHAVIOUR(separate_pools, a_symmetric_one_never_grows_by_itself)
{
    start(NULL);
    weir_comm_pool *pool = new_pool(WEIR_COMM_SYMMETRIC);
    void *pointer = &pointer;
    REFUSED(weir_comm_alloc(pool, KIB, new_stream(), &pointer), WEIR_ERROR_OUT_OF_MEMORY,
            "weir_comm_reserve");
    CHECK(pointer == NULL);
    REFUSED(weir_comm_reserve(pool, BUCKET, NULL), WEIR_ERROR_INVALID_STATE, "attach");
    CHECK_EQ(COMM_GAUGE(RESERVED_BYTES), 0);
    OK(weir_comm_pool_destroy(pool));
}

static bool gather_twins(void *calls, const void *mine, void *all, size_t size)
{
    ++*(int *)calls;
    memcpy(all, mine, size);
    memcpy((char *)all + size, mine, size);
    return true;
}

BEHAVIOUR(separate_pools, ranks_that_agree_are_verified_in_one_exchange)
{
    start(NULL);
    take_comm(MIB, new_stream());
    uint64_t digest = digest_of(default_pool());
    int calls = 0;
    OK(weir_comm_verify(default_pool(), 2, gather_twins, &calls));
    CHECK(calls == 1);
    CHECK_EQ(digest_of(default_pool()), digest);
}

BEHAVIOUR(separate_pools, with_the_pools_off_they_reserve_nothing_and_the_compute_pool_serves_them)
{
    static const weir_comm_kind kinds[] = {WEIR_COMM_REGISTERED, WEIR_COMM_SYMMETRIC};
    start("comm_pool:off");
    weir_stream stream = new_stream();
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        weir_comm_pool *pool = new_pool(kinds[i]);
        uint64_t segment = 0;
        int calls = 0;
        OK(weir_comm_reserve(pool, BIG, &segment));
        struct block block = take_from(pool, BUCKET, stream);
        CHECK_EQ(GAUGE(LIVE_BYTES), BUCKET);
        CHECK_EQ(COMM_GAUGE(RESERVED_BYTES), 0);
        give_back(block, stream);
        OK(weir_comm_verify(pool, 2, gather_twins, &calls));
        OK(weir_comm_release(pool, segment));
        OK(weir_comm_pool_destroy(pool));
    }
}
