/* Uses of a block after its unjoined free, which a per-stream cache hides: by a graph, and by a late launch.
 */
#include "behaviour.h"
#include "private_steps.h"

SUITE(use_after_free);

#define WEIGHTS (8 * MIB)

/* A graph that reads the block, and writes it too if that is asked. */
static machine_graph *capture_user_of(struct block block, bool writes)
{
    weir_stream stream = plain_stream();
    settle();
    m->capture_begin(m, stream);
    if (writes)
        m->fill(m, stream, block.pointer, block.size, block.value);
    verify(block, stream);
    return close_capture(stream);
}

/* Fills as much memory as would take in any hole, on the block's own stream and on another, and launches. */
static void launch_among_bystanders(machine_graph *graph, weir_stream home)
{
    weir_stream streams[] = {home, new_stream()};
    struct block bystanders[12];
    for (size_t i = 0; i < LENGTH(bystanders); i++) {
        bystanders[i] = take(WEIGHTS << i / 2, streams[i % 2]);
        settle();
    }
    m->graph_launch(m, graph, streams[1]);
    settle();
    for (size_t i = 0; i < LENGTH(bystanders); i++)
        give_back(bystanders[i], streams[i % 2]);
}

BEHAVIOUR(use_after_free, a_block_that_a_graph_reads_or_writes_is_held_until_the_graph_has_gone)
{
    start(PATIENT);
    weir_stream home = new_stream();
    struct block weights = take(WEIGHTS, home), scratch = take(BIG, home);
    machine_graph *reader = capture_user_of(weights, false), *writer = capture_user_of(scratch, true);
    drop(weights, home);
    drop(scratch, home);
    CHECK_EQ(GAUGE(GRAPH_BYTES), WEIGHTS + BIG);
    launch_among_bystanders(reader, home);
    m->graph_destroy(m, reader);
    launch_among_bystanders(writer, home);
    m->graph_destroy(m, writer);
    give_back(take(KIB, home), home);
    CHECK_EQ(GAUGE(GRAPH_BYTES), 0);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES), 0);
}

BEHAVIOUR(use_after_free, only_blocks_that_were_live_during_a_capture_and_are_freed_unjoined_are_held)
{
    start(NULL);
    weir_stream home = new_stream();
    struct block kept = take(WEIGHTS, home), joined = take(WEIGHTS, home);
    drop(take(BIG, home), home);
    machine_graph *graph = capture_user_of(kept, false);
    drop(take(BIG, home), home);
    give_back(joined, home);
    CHECK_EQ(GAUGE(GRAPH_BYTES), 0);
    m->graph_destroy(m, graph);
    drop(kept, home);
    CHECK_EQ(GAUGE(ACTIVE_BYTES), 0);
}

BEHAVIOUR(use_after_free, small_blocks_outlast_the_trim_before_a_second_capture_and_large_ones_do_not)
{
    start(PATIENT);
    weir_stream home = new_stream();
    struct block workspace = take(32 * MIB, home), large = take(BIG, home);
    machine_graph *graph = capture_user_of(workspace, true);
    drop(workspace, home);
    drop(large, home);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK(GAUGE(GRAPH_BYTES) == 32 * MIB && GAUGE(RESERVED_BYTES) == 32 * MIB);
    m->graph_destroy(m, capture_user_of(take(KIB, home), false));
    launch_among_bystanders(graph, home);
    m->graph_destroy(m, graph);
}

BEHAVIOUR(use_after_free, the_last_launch_of_a_graph_ends_before_its_block_is_reused)
{
    start_crowded(1, PATIENT);
    weir_stream home = new_stream(), launcher = plain_stream();
    struct block weights = take(BIG, home);
    machine_graph *graph = capture_user_of(weights, false);
    drop(weights, home);
    m->delay(m, launcher, A_WHILE);
    m->graph_launch(m, graph, launcher);
    m->graph_destroy(m, graph);
    give_back(take(BIG, home), home);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(use_after_free, a_full_card_takes_large_blocks_before_small_ones_and_neither_in_vain)
{
    start(PATIENT ",limit:1GiB");
    weir_stream home = new_stream();
    struct block small = take(WEIGHTS, home), large = take(96 * MIB, home);
    machine_graph *graph = capture_user_of(small, false);
    void *pointer = NULL;
    drop(small, home);
    drop(large, home);
    struct block kept = take(2 * MIB, home);
    REFUSED(weir_alloc(weir, 0, GIB, home, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "104.00 MiB held for graphs");
    give_back(take(GIB - 64 * MIB, home), home);
    CHECK_EQ(GAUGE(GRAPH_BYTES), WEIGHTS);
    m->graph_launch(m, graph, home);
    give_back(kept, home);
    give_back(take(GIB, home), home);
    CHECK_EQ(GAUGE(GRAPH_BYTES), 0);
    m->graph_destroy(m, graph);
}

BEHAVIOUR(use_after_free, past_the_cap_a_block_stays_with_its_stream_for_as_long_as_the_graph_lives)
{
    start_crowded(2, PATIENT ",limit:1GiB");
    weir_stream home = new_stream(), other = new_stream();
    struct block weights = take(BIG, home);
    machine_graph *graph = capture_user_of(weights, false);
    drop(weights, home);
    CHECK_EQ(GAUGE(ACTIVE_BYTES), 0);
    outlast_grace();
    take(BIG, other);
    m->graph_launch(m, graph, other);
    m->graph_destroy(m, graph);
    take(BIG, other);
    CHECK_PEAK_FITS(2);
}

BEHAVIOUR(use_after_free, another_streams_temporaries_do_not_pile_up_during_a_capture)
{
    start(NULL);
    weir_stream capturing = plain_stream(), busy = new_stream();
    m->capture_begin(m, capturing);
    for (int i = 0; i < 20; i++)
        drop(take(BIG, busy), busy);
    CHECK(m->capture_end(m, capturing));
    CHECK_PEAK_FITS(1);
}

SIM_BEHAVIOUR(use_after_free, without_the_shim_a_caller_tells_of_its_graph)
{
    start(PATIENT);
    weir_sim_remove_shim(m->sim);
    weir_stream home = new_stream();
    struct block scratch = take(BIG, home);
    weir_graph *told = NULL;
    OK(weir_graph_begin(weir, 0, &told));
    machine_graph *graph = capture_user_of(scratch, true);
    weir_graph_end(weir, told);
    drop(scratch, home);
    launch_among_bystanders(graph, home);
    m->graph_destroy(m, graph);
    weir_graph_release(weir, told);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES), 0);
}

BEHAVIOUR(use_after_free, neither_large_blocks_nor_a_capture_crowd_a_small_one_out_of_a_trim)
{
    start(PATIENT ",limit:2GiB");
    weir_stream home = new_stream(), capturing = plain_stream();
    struct block model = take(BIG, home), workspace = take(WEIGHTS, home);
    m->capture_begin(m, capturing);
    struct block brief = take(4 * MIB, home);
    verify(workspace, capturing);
    verify(brief, capturing);
    drop(brief, home);
    machine_graph *graph = close_capture(capturing);
    drop(model, home);
    drop(workspace, home);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES), WEIGHTS + 4 * MIB);
    launch_among_bystanders(graph, home);
    m->graph_destroy(m, graph);
}

static void *refuse_segment(void *context, int device, size_t size, weir_stream stream)
{
    (void)context, (void)device, (void)size, (void)stream;
    return NULL;
}

static void take_no_segment(void *context, int device, void *segment, size_t size)
{
    (void)context, (void)device, (void)segment, (void)size;
}

BEHAVIOUR(use_after_free, a_source_that_refuses_costs_no_graph_its_blocks)
{
    start(PATIENT);
    weir_stream home = new_stream();
    weir_private_info info = {sizeof info, .allocate = refuse_segment, .release = take_no_segment};
    weir_private_pool *pool = NULL;
    void *pointer = NULL;
    struct block weights = take(WEIGHTS, home);
    machine_graph *graph = capture_user_of(weights, false);
    drop(weights, home);
    OK(weir_private_create(weir, &info, &pool));
    REFUSED(weir_private_alloc(pool, BIG, home, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "out of memory");
    launch_among_bystanders(graph, home);
    m->graph_destroy(m, graph);
}

BEHAVIOUR(use_after_free, a_live_graph_does_not_make_blocks_for_any_stream_pile_up)
{
    start(PATIENT);
    weir_stream capturing = plain_stream();
    machine_graph *graph = NULL;
    m->capture_begin(m, capturing);
    for (int i = 0; i < 30; i++) {
        void *pointer = NULL;
        OK(weir_alloc_any_stream(weir, 0, BIG, &pointer));
        OK(weir_free_unjoined(weir, pointer));
        graph = graph ? graph : close_capture(capturing);
    }
    CHECK_PEAK_FITS(6);
    m->graph_destroy(m, graph);
}

BEHAVIOUR(use_after_free, a_temporary_that_outlived_its_scratch_is_kept_from_a_larger_one)
{
    start(PATIENT);
    weir_stream home = new_stream();
    struct block output = take(12 * MIB, home);
    drop(take(KIB, home), home);
    drop(output, home);
    drop(take(24 * MIB, home), home);
    verify(output, home);
}

SIM_BEHAVIOUR(use_after_free, no_capture_is_invalidated_once_the_shim_has_lost_sight_of_them)
{
    start(PATIENT);
    weir_stream home = new_stream(), other = new_stream(), capturing = plain_stream();
    drop(take(BIG, home), home);
    weir_sim_remove_shim(m->sim);
    m->capture_begin(m, capturing);
    outlast_grace();
    take(BIG, other);
    CHECK(m->capture_end(m, capturing));
}

struct neighbour {
    weir_stream stream;
    size_t size;
};

static void take_many(void *argument)
{
    const struct neighbour *neighbour = argument;
    for (int i = 0; i < 40; i++)
        give_back(take(neighbour->size, neighbour->stream), neighbour->stream);
}

BEHAVIOUR(use_after_free, no_number_of_allocations_by_another_thread_takes_a_dead_temporary)
{
    start(PATIENT);
    weir_stream home = new_stream();
    struct neighbour neighbour = {new_stream(), BIG};
    struct helper helper;
    take_many(&neighbour);
    struct block temporary = take(BIG, home);
    drop(temporary, home);
    helper_start(&helper, take_many, &neighbour);
    helper_join(&helper);
    verify(temporary, home);
}

BEHAVIOUR(use_after_free, several_temporaries_of_different_sizes_outlive_one_another)
{
    static const size_t sizes[] = {KIB, 4 * KIB, 2 * MIB, 32 * MIB, 8 * MIB, BIG};
    start(PATIENT);
    weir_stream home = new_stream();
    struct block temporaries[LENGTH(sizes)];
    for (int call = 0; call < 5; call++) {
        for (size_t i = 0; i < LENGTH(sizes); i++)
            drop(temporaries[i] = take(sizes[i], home), home);
        for (size_t i = 0; i < LENGTH(sizes); i++)
            verify(temporaries[i], home);
    }
    CHECK_LE(PEAK(RESERVED_BYTES), BIG + 48 * MIB);
}

SIM_BEHAVIOUR(use_after_free, an_idle_thread_keeps_its_dead_temporary_for_a_second)
{
    start(PATIENT);
    weir_stream home = new_stream();
    struct neighbour neighbour = {new_stream(), BIG};
    struct helper helper;
    drop(take(BIG, home), home);
    take(BIG, neighbour.stream);
    weir_sim_advance(m->sim, 1000 * MS);
    helper_start(&helper, take_many, &neighbour);
    helper_join(&helper);
    CHECK_PEAK_FITS(2);
}

struct sharded {
    weir_stream compute, gather;
};

/* Each layer's weights are gathered on one stream and used on another, with the host far ahead. */
static void pass_through_layers(void *argument)
{
    const struct sharded *job = argument;
    for (int layer = 0; layer < 12; layer++) {
        struct block weights = take(96 * MIB, job->gather);
        join(job->compute, job->gather);
        for (int i = 0; i < 6; i++)
            drop(take(8 * MIB, job->compute), job->compute);
        m->delay(m, job->compute, 3 * MS);
        OK(weir_record_stream(weir, weights.pointer, job->compute));
        drop(weights, job->compute);
    }
}

/* The backward pass has a thread of its own, which is idle while the forward pass needs the memory. */
SIM_BEHAVIOUR(use_after_free, an_idle_threads_grace_does_not_hold_up_later_frees_on_its_stream)
{
    start_crowded(12, "max_slack:0%");
    struct sharded job = {retained_stream(), retained_stream()};
    struct helper backward;
    for (int step = 0; step < 5; step++) {
        pass_through_layers(&job);
        drop(take(4 * GIB, job.compute), job.compute);
        helper_start(&backward, pass_through_layers, &job);
        helper_join(&backward);
    }
    CHECK_LE(PEAK(RESERVED_BYTES), PEAK(LIVE_BYTES) + 128 * MIB);
}

static uint64_t one_position(void *context, int device)
{
    (void)context, (void)device;
    return 1;
}

static bool ends_after_some_looks(void *looks, int device, weir_stream stream, uint64_t position)
{
    (void)device, (void)stream, (void)position;
    return ++*(uint64_t *)looks % ((uint64_t *)looks)[1] == 0;
}

static uint64_t short_step(void *context, uint64_t waited, bool bounded)
{
    (void)context, (void)waited, (void)bounded;
    return 1000;
}

/* On a GPU, work ends between any two looks at it. */
SIM_BEHAVIOUR(use_after_free, a_full_card_finds_a_block_that_comes_back_at_any_moment)
{
    for (uint64_t period = 1; period <= 12; period++) {
        uint64_t looks[] = {0, period};
        start("limit:1GiB,wait_timeout:0");
        weir_stream home = new_stream();
        void *pointer = NULL;
        OK(weir_sim_set_pacer(m->sim, &(weir_sim_pacer){sizeof(weir_sim_pacer), one_position,
                                                        ends_after_some_looks, short_step, looks}));
        OK(weir_alloc(weir, 0, BIG, home, &pointer));
        OK(weir_record_stream(weir, pointer, new_stream()));
        OK(weir_free(weir, pointer, home));
        OK(weir_alloc(weir, 0, GIB, home, &pointer));
        finish();
    }
}
