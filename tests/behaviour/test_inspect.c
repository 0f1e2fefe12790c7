/* Walks, descriptions and the observer. */
#include "behaviour.h"
#include "private_steps.h"
#include "survey.h"

#include <sched.h>

SUITE(inspect);

static void check_views(void)
{
    check_walk_against_gauges(0);
    check_walk_against_mirror(0);
}

/* Takes a block from the pool of that kind. */
static struct block take_in(weir_pool kind, weir_private_pool *pool, size_t size, weir_stream stream)
{
    if (kind == WEIR_POOL_PRIVATE)
        return take_private(pool, size, stream);
    return kind == WEIR_POOL_COMM ? take_comm(size, stream) : take(size, stream);
}

BEHAVIOUR(inspect, a_walk_gives_each_blocks_sizes_stream_pool_and_owner)
{
    static const size_t sizes[] = {1, 700 * KIB + 4, 2 * MIB, 40 * MIB + 4};
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(0);
    const void *owners[] = {NULL, default_pool(), pool};
    CHECK_EQ(walk(0, NULL)->count, 0);
    for (weir_pool kind = WEIR_POOL_COMPUTE; kind < WEIR_POOL_ALL; kind++) {
        for (size_t i = 0; i < LENGTH(sizes); i++) {
            void *pointer = take_in(kind, pool, sizes[i], stream).pointer;
            const struct sighting *seen = block_at(walk(0, NULL), pointer);
            CHECK(seen && seen->kind == WEIR_EXTENT_LIVE);
            CHECK(seen->extent.requested == sizes[i] && seen->extent.size % WEIR_ALIGNMENT == 0);
            CHECK(seen->extent.stream == stream && seen->extent.pool == kind);
            CHECK(seen->extent.owner == owners[kind] && seen->extent.small == (sizes[i] < MIB));
            check_walk_against_gauges(0);
        }
    }
}

BEHAVIOUR(inspect, a_block_of_exactly_one_mebibyte_is_the_largest_small_one_in_every_pool)
{
    start(NULL);
    weir_private_pool *pool = private_pool(0);
    for (weir_pool kind = WEIR_POOL_COMPUTE; kind < WEIR_POOL_ALL; kind++) {
        CHECK(describe(take_in(kind, pool, MIB, NULL).pointer)->seen[1].extent.small);
        CHECK(!describe(take_in(kind, pool, MIB + WEIR_ALIGNMENT, NULL).pointer)->seen[1].extent.small);
    }
}

BEHAVIOUR(inspect, a_small_block_in_a_reserved_segment_is_small_to_the_walk_as_to_the_gauges)
{
    start(NULL);
    OK(weir_comm_reserve(default_pool(), BIG, NULL));
    take_comm(KIB, NULL);
    CHECK_EQ(COMM_GAUGE(HANDLES), 1);
    check_walk_against_gauges(0);
}

BEHAVIOUR(inspect, a_walk_of_one_pool_gives_that_pool_alone_and_its_segments_streams)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(0);
    weir_comm_pool *comm_pool = new_pool(WEIR_COMM_REGISTERED);
    take(MIB, stream);
    take_comm(MIB, stream);
    take_private(private_pool(0), MIB, stream);
    CHECK(walk(0, pool)->count == 0 && walk(0, comm_pool)->count == 0);
    take_from(comm_pool, MIB, stream);
    take_private(pool, MIB, stream);
    CHECK_EQ(count_of(walk(0, comm_pool), WEIR_EXTENT_LIVE), 1);
    CHECK_EQ(count_of(walk(0, pool), WEIR_EXTENT_LIVE), 1);
    OK(weir_private_release(pool));
    CHECK(walk(0, pool)->seen[0].extent.stream == stream);
    CHECK_EQ(count_of(walk(0, NULL), WEIR_EXTENT_LIVE), 5);
}

BEHAVIOUR(inspect, a_block_is_held_between_its_free_and_the_end_of_its_work)
{
    start(NULL);
    mirror_start();
    weir_stream stream = new_stream();
    weir_stream side = new_stream();
    weir_private_pool *pool = private_pool(0);
    for (weir_pool kind = WEIR_POOL_COMPUTE; kind < WEIR_POOL_ALL; kind++) {
        struct block block = take_in(kind, pool, 8 * MIB, stream);
        weir_work work = begin_work(WEIR_WORK_POINT_TO_POINT, side, NULL, block);
        machine_gate *gate = enqueue_behind_gate(work, block, side, stream);
        give_back(block, stream);
        const struct sighting *seen = block_at(walk(0, NULL), block.pointer);
        CHECK(seen && seen->kind == WEIR_EXTENT_HELD);
        CHECK_EQ(changes_seen(WEIR_BLOCK_FREED), changes_seen(WEIR_BLOCK_RETURNED) + 1);
        check_views();
        resume(gate);
        join(stream, side);
        OK(weir_work_waited(weir, work, stream));
        settle();
        OK(kind == WEIR_POOL_COMM ? weir_comm_trim(default_pool()) : weir_trim(weir, 0, WEIR_TRIM_WAIT));
        CHECK(block_at(walk(0, NULL), block.pointer) == NULL);
        check_views();
    }
}

BEHAVIOUR(inspect, a_description_is_the_segment_and_then_the_block_alone)
{
    start("max_page:2MiB");
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(0);
    for (weir_pool kind = WEIR_POOL_COMPUTE; kind < WEIR_POOL_ALL; kind++) {
        give_back(take_in(kind, pool, 20 * MIB, stream), stream);
        take_in(kind, pool, 3 * MIB, stream);
        struct block block = take_in(kind, pool, 6 * MIB + 4, stream);
        take_in(kind, pool, 3 * MIB, stream);
        const struct survey *survey = describe(block.pointer);
        CHECK(survey->count == 2 && survey->seen[0].kind == WEIR_EXTENT_SEGMENT);
        CHECK(block_at(survey, block.pointer) && survey->seen[1].extent.requested == block.size);
        weir_extent segment = survey->seen[0].extent;
        size_t offset = (uintptr_t)block.pointer - (uintptr_t)segment.pointer;
        CHECK(offset < segment.size && offset + block.size <= segment.size && segment.pool == kind);
        if (kind == WEIR_POOL_COMPUTE)
            CHECK(offset < 2 * MIB && segment.size - offset - block.size < 2 * MIB);
        else
            CHECK_EQ(segment.size, walk(0, segment.owner)->seen[0].extent.size);
    }
}

struct sweep {
    size_t freed, refused;
};

static void free_what_is_live(void *context, weir_extent_kind kind, const weir_extent *extent)
{
    struct sweep *sweep = context;
    if (kind != WEIR_EXTENT_LIVE)
        return;
    sweep->freed++;
    sweep->refused += weir_free(weir, extent->pointer, extent->stream) != WEIR_OK;
    sweep->refused += weir_trim(weir, 0, WEIR_TRIM_WAIT) != WEIR_OK;
}

BEHAVIOUR(inspect, a_walker_sees_one_moment_and_may_call_weir)
{
    start(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = private_pool(WEIR_PRIVATE_TRIMMABLE);
    for (size_t i = 0; i < 12; i++)
        take_in((weir_pool)(i % WEIR_POOL_ALL), pool, 16 * KIB << i, stream);
    struct sweep sweep = {0};
    OK(weir_describe(weir, take(MIB, stream).pointer, free_what_is_live, &sweep));
    OK(weir_walk(weir, 0, NULL, free_what_is_live, &sweep));
    CHECK(sweep.freed == 13 && sweep.refused == 0);
    CHECK_EQ(TOTAL(LIVE_BLOCKS, CURRENT), 0);
}

SIM_BEHAVIOUR(inspect, looking_calls_no_driver_and_starts_no_device)
{
    start_simulated((weir_sim_config){.devices = 2}, NULL);
    weir_stream stream = new_stream();
    struct block block = take(MIB, stream);
    take_private(private_pool(0), MIB, stream);
    free_behind_delay(BIG, stream);
    uint64_t calls = weir_sim_calls(m->sim, NULL);
    check_walk_against_gauges(0);
    check_walk_against_gauges(1);
    describe(block.pointer);
    OK(weir_set_observer(weir, NULL, NULL));
    CHECK_EQ(weir_sim_calls(m->sim, NULL), calls);
}

BEHAVIOUR(inspect, the_observers_changes_replayed_give_the_walk_through_growth_moves_and_trims)
{
    start_crowded(3, PATIENT);
    mirror_start();
    weir_stream stream = new_stream();
    weir_stream other = new_stream();
    weir_private_pool *pool = private_pool(0);
    struct block kept[3];
    make_holes(kept, LENGTH(kept), BIG / 2 + KIB, stream);
    check_views();
    give_back(take(BIG, other), other);
    CHECK(COUNTER(PAGE_MOVES) >= 1 && changes_seen(WEIR_PAGES_UNMAPPED) >= 1);
    for (size_t i = 0; i < 12; i++) {
        check_views();
        drop(take_in((weir_pool)(i % WEIR_POOL_ALL), pool, 16 * KIB << i, stream), stream);
    }
    for (size_t i = 0; i < LENGTH(kept); i++)
        give_back(kept[i], stream);
    check_views();
    OK(weir_private_release(pool));
    OK(weir_comm_trim(default_pool()));
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    check_views();
    CHECK_EQ(walk(0, NULL)->count, 0);
    CHECK_EQ(changes_seen(WEIR_BLOCK_RETURNED), 2 * LENGTH(kept) + 13);
    CHECK(changes_seen(WEIR_SEGMENT_ADDED) >= 2);
    CHECK_EQ(changes_seen(WEIR_SEGMENT_REMOVING), changes_seen(WEIR_SEGMENT_ADDED));
}

static struct farewell {
    weir_stream stream;
    machine_event *last_use;
    pthread_t thread;
    int segments, early, elsewhere;
} farewell;

/* It writes to a segment that is going, which must still be there. */
static void see_segment_off(void *context, weir_change change, const weir_extent *extent)
{
    struct farewell *seen = context;
    seen->elsewhere += !pthread_equal(pthread_self(), seen->thread);
    if (change != WEIR_SEGMENT_REMOVING)
        return;
    seen->segments++;
    seen->early += !m->event_passed(m, seen->last_use);
    verify(paint(extent->pointer, extent->size, seen->stream), seen->stream);
    m->stream_synchronize(m, seen->stream);
}

BEHAVIOUR(inspect, a_segment_is_announced_as_going_after_its_work_and_before_it_is_gone)
{
    start(NULL);
    weir_stream stream = new_stream();
    farewell = (struct farewell){plain_stream(), m->event_create(m, 0), pthread_self(), 0, 0, 0};
    weir_private_pool *pool = private_pool(WEIR_PRIVATE_TRIMMABLE);
    OK(weir_set_observer(weir, see_segment_off, &farewell));
    for (weir_pool kind = WEIR_POOL_COMM; kind < WEIR_POOL_ALL; kind++) {
        struct block block = take_in(kind, pool, BIG, stream);
        m->delay(m, stream, A_WHILE);
        m->event_record(m, farewell.last_use, stream);
        give_back(block, stream);
        OK(weir_comm_trim(default_pool()));
        OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    }
    CHECK(farewell.segments == 2 && farewell.early == 0 && farewell.elsewhere == 0);
}

static void count_change(void *count, weir_change change, const weir_extent *extent)
{
    (void)change;
    (void)extent;
    ++*(atomic_size_t *)count;
}

static void churn(void *stop)
{
    weir_stream stream = plain_stream();
    while (!*(atomic_bool *)stop) {
        void *pointer = NULL;
        OK(weir_alloc(weir, 0, KIB, stream, &pointer));
        OK(weir_free_unjoined(weir, pointer));
        sched_yield();
    }
}

BEHAVIOUR(inspect, a_replaced_or_removed_observer_is_not_called_again)
{
    static atomic_size_t counts[20];
    static atomic_bool stop;
    size_t at_replacement[LENGTH(counts)];
    start(NULL);
    stop = false;
    struct helper helper;
    helper_start(&helper, churn, &stop);
    for (size_t i = 0; i <= LENGTH(counts); i++) {
        bool last = i == LENGTH(counts);
        if (!last)
            counts[i] = 0;
        weir_status status = weir_set_observer(weir, last ? NULL : count_change, last ? NULL : &counts[i]);
        if (i > 0)
            at_replacement[i - 1] = counts[i - 1];
        stop = last || status != WEIR_OK;
        OK(status);
        while (!last && counts[i] == 0 && !helper.finished)
            sched_yield();
    }
    helper_join(&helper);
    check_usable();
    for (size_t i = 0; i < LENGTH(counts); i++)
        CHECK(counts[i] >= 1 && counts[i] == at_replacement[i]);
}
