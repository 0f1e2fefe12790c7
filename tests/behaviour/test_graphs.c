/* Graphs whose memory comes from a private pool. A graph uses its freed blocks again at every launch. */
#include "behaviour.h"
#include "private_steps.h"
#include "survey.h"

SUITE(graphs);

#define LAUNCHES 3
#define NO_CONTEXT_FENCE ",context_fence:off"

static void refuse(size_t size, weir_stream stream)
{
    void *pointer = NULL;
    REFUSED(weir_alloc(weir, 0, size, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "out of memory");
}

BEHAVIOUR(graphs, blocks_are_allocated_freed_and_reused_in_a_capture_and_every_launch_is_right)
{
    start(NULL);
    weir_stream stream = retained_stream();
    weir_stream launcher = new_stream();
    weir_private_pool *pool = private_pool(0);
    struct block input = take(BIG, launcher);
    open_capture(stream);
    struct block first = take_private(pool, BIG, stream);
    struct block second = take_private(pool, BIG, stream);
    m->copy(m, stream, second.pointer, input.pointer, BIG);
    give_back(first, stream);
    drop(take_private(pool, KIB, stream), stream);
    struct block output = take_private(pool, BIG, stream);
    m->copy(m, stream, output.pointer, second.pointer, BIG);
    OK(weir_free_unjoined(weir, second.pointer));
    machine_graph *graph = close_capture(stream);
    CHECK_LE(PRIVATE_GAUGE(RESERVED_BYTES), 2 * BIG + MARGIN);
    for (int i = 0; i < LAUNCHES; i++) {
        output.value = paint(input.pointer, BIG, launcher).value;
        struct block bystander = take(BIG, launcher);
        m->graph_launch(m, graph, launcher);
        verify(output, launcher);
        give_back(bystander, launcher);
    }
    m->graph_destroy(m, graph);
}

BEHAVIOUR(graphs, a_second_graph_in_the_pool_shares_the_scratch_memory_of_the_first)
{
    start(NULL);
    weir_stream stream = retained_stream();
    weir_private_pool *pool = private_pool(0);
    machine_graph *graphs[] = {capture_scratch(pool, BIG, stream, 1), capture_scratch(pool, BIG, stream, 1)};
    for (size_t i = 0; i < LAUNCHES * LENGTH(graphs); i++)
        m->graph_launch(m, graphs[i % LENGTH(graphs)], stream);
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), BIG);
    for (size_t i = 0; i < LENGTH(graphs); i++)
        m->graph_destroy(m, graphs[i]);
}

BEHAVIOUR(graphs, a_stream_may_be_retained_in_its_capture)
{
    start(NULL);
    weir_stream stream = plain_stream();
    weir_private_pool *pool = private_pool(0);
    open_capture(stream);
    OK(weir_retain_stream(weir, 0, stream));
    OK(weir_retain_stream(weir, 0, stream));
    struct block block = take_private(pool, BIG, stream);
    give_back(block, stream);
    CHECK(try_private(pool, BIG, stream) == block.pointer);
    OK(weir_release_stream(weir, 0, stream));
    machine_graph *graph = close_capture(stream);
    m->graph_launch(m, graph, stream);
    m->graph_destroy(m, graph);
    give_back(block, stream);
    CHECK(take_private(pool, BIG, stream).pointer == block.pointer);
    give_back(take(BIG, stream), stream);
    OK(weir_release_stream(weir, 0, stream));
    REFUSED(weir_release_stream(weir, 0, stream), WEIR_ERROR_INVALID_STATE, "retain");
}

/* Weir knew the stream by its identity before, and cannot ask for that in the capture. */
BEHAVIOUR(graphs, a_stream_retained_in_a_capture_still_guards_its_earlier_frees)
{
    start_crowded(1, PATIENT);
    weir_stream stream = plain_stream();
    weir_stream other = new_stream();
    weir_private_pool *pool = private_pool(0);
    free_behind_delay(BIG, stream);
    open_capture(stream);
    OK(weir_retain_stream(weir, 0, stream));
    drop(take_private(pool, MIB, stream), stream);
    m->graph_destroy(m, close_capture(stream));
    give_back(take(BIG, other), other);
    free_behind_delay(BIG, stream);
    OK(weir_release_stream(weir, 0, stream));
    destroy_stream(stream);
    give_back(take(BIG, other), other);
    CHECK_PEAK_FITS(1);
}

SIM_BEHAVIOUR(graphs, another_devices_stream_retained_in_a_capture_is_not_fenced_as_this_ones)
{
    start_simulated((weir_sim_config){.devices = 2}, HASTY NO_CONTEXT_FENCE);
    weir_stream far = stream_on(1, false);
    m->capture_begin(m, far);
    weir_status status = weir_retain_stream(weir, 0, far);
    CHECK(m->capture_end(m, far));
    void *pointer = NULL;
    REFUSED(weir_alloc(weir, 0, MIB, far, &pointer), WEIR_ERROR_INVALID_DEVICE, "device 1");
    if (status == WEIR_OK)
        weir_release_stream(weir, 0, far);
    check_usable();
}

static void hold_until_the_capture_ends(bool recorded)
{
    start(NULL);
    weir_stream stream = retained_stream();
    weir_stream side = retained_stream();
    weir_private_pool *pool = private_pool(0);
    open_capture(stream);
    struct block block = take_private(pool, BIG, stream);
    join(side, stream);
    m->delay(m, side, MS);
    verify(block, side);
    if (recorded)
        OK(weir_record_stream(weir, block.pointer, side));
    OK(weir_free(weir, block.pointer, recorded ? stream : side));
    CHECK(take_private(pool, BIG, stream).pointer != block.pointer);
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    CHECK_EQ(block_at(walk(0, pool), block.pointer)->kind, WEIR_EXTENT_HELD);
    join(stream, side);
    machine_graph *graph = close_capture(stream);
    for (int i = 0; i < LAUNCHES; i++)
        m->graph_launch(m, graph, stream);
    m->graph_destroy(m, graph);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK(take_private(pool, BIG, stream).pointer == block.pointer);
    CHECK_EQ(PRIVATE_GAUGE(ACTIVE_BLOCKS), 2);
    finish();
}

BEHAVIOUR(graphs, a_block_recorded_or_freed_on_another_capturing_stream_is_held_until_the_capture_ends)
{
    hold_until_the_capture_ends(true);
    hold_until_the_capture_ends(false);
}

BEHAVIOUR(graphs, their_memory_is_never_trimmed_or_lent_while_the_pool_lives_even_on_a_full_card)
{
    start(HASTY ",limit:600MiB");
    weir_stream stream = retained_stream();
    weir_stream other = new_stream();
    weir_private_pool *pool = private_pool(0);
    machine_graph *graph = capture_scratch(pool, BIG, stream, 1);
    struct block bystander = take(BIG, other);
    for (int i = 0; i < LAUNCHES; i++) {
        settle();
        OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
        OK(weir_private_trim(weir, 0));
        refuse(BIG, stream);
        void *pointer = NULL;
        REFUSED(weir_comm_alloc(default_pool(), BIG, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "limit");
        REFUSED(weir_private_alloc(private_pool(0), BIG, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY,
                "limit");
        REFUSED(weir_private_alloc(pool, BIG + MARGIN, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "limit");
        CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), BIG);
        m->graph_launch(m, graph, stream);
        verify(bystander, other);
    }
    m->graph_destroy(m, graph);
}

/* Weir has never heard of the launch, nor, unless it is retained, of its stream. */
static void release_under_a_launch(weir_stream launcher, struct block (*take_next)(size_t, weir_stream))
{
    weir_stream stream = retained_stream();
    weir_stream other = new_stream();
    weir_private_pool *pool = private_pool(0);
    machine_graph *graph = capture_scratch(pool, 3 * BIG, stream, A_WHILE);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    m->graph_launch(m, graph, launcher);
    m->graph_destroy(m, graph);
    OK(weir_private_release(pool));
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    struct block next = take_next(3 * BIG, other);
    m->delay(m, other, A_WHILE / 4);
    give_back(next, other);
    CHECK_LE(TOTAL(RESERVED_BYTES, PEAK), GIB);
    finish();
}

static struct block take_from_a_new_pool(size_t size, weir_stream stream)
{
    return take_private(private_pool(0), size, stream);
}

BEHAVIOUR(graphs, a_long_launch_ends_before_a_full_card_takes_the_released_pools_memory)
{
    struct block (*const takers[])(size_t, weir_stream) = {take, take_comm, take_from_a_new_pool};
    for (size_t i = 0; i < LENGTH(takers); i++) {
        start(HASTY ",limit:1GiB");
        release_under_a_launch(plain_stream(), takers[i]);
    }
    start(HASTY);
    leave_room(GIB);
    release_under_a_launch(plain_stream(), take);
}

BEHAVIOUR(graphs, with_the_context_fence_off_a_launch_on_a_retained_stream_ends_first)
{
    start(HASTY ",limit:1GiB" NO_CONTEXT_FENCE);
    release_under_a_launch(retained_stream(), take);
}

/* Weir is told of neither the capture nor its stream. */
static void work_beside_a_capture(void)
{
    weir_stream capturing = plain_stream();
    weir_stream home = new_stream();
    weir_stream other = new_stream();
    weir_private_pool *released = private_pool(0);
    drop(take_private(released, BIG / 4, home), home);
    struct block unjoined = take(BIG, home);
    struct block buffer = take_comm(BIG / 4, home);
    free_behind_delay(BIG, home);
    m->capture_begin(m, capturing);
    m->delay(m, capturing, 1);
    OK(weir_private_release(released));
    drop(unjoined, home);
    drop(buffer, home);
    struct block taken = take(BIG, other);
    give_back(take(BIG, other), other);
    drop(take(BIG, home), home);
    give_back(taken, other);
    OK(weir_trim(weir, 0, WEIR_TRIM_IDLE));
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    OK(weir_private_trim(weir, 0));
    CHECK_EQ(GAUGE(RESERVED_BYTES) + PRIVATE_GAUGE(RESERVED_BYTES), 0);
    CHECK(m->capture_end(m, capturing));
    give_back(take(2 * BIG, other), other);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES) + PRIVATE_GAUGE(RESERVED_BYTES), 0);
    finish();
}

BEHAVIOUR(graphs, other_streams_may_allocate_free_and_trim_during_any_capture)
{
    start(HASTY);
    work_beside_a_capture();
    start(HASTY NO_CONTEXT_FENCE);
    work_beside_a_capture();
}

BEHAVIOUR(graphs, a_full_card_finds_memory_and_harms_no_capture)
{
    start(HASTY ",limit:700MiB");
    work_beside_a_capture();
}

BEHAVIOUR(graphs, a_full_card_finds_a_capture_its_segment_among_pending_compute_pages)
{
    start(HASTY ",limit:1GiB");
    weir_stream stream = retained_stream();
    weir_private_pool *pool = private_pool(0);
    free_behind_delay(3 * BIG, plain_stream());
    open_capture(stream);
    struct block block = take_private(pool, 3 * BIG, stream);
    void *pointer = NULL;
    REFUSED(weir_private_alloc(pool, 2 * BIG, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    drop(block, stream);
    machine_graph *graph = close_capture(stream);
    m->graph_launch(m, graph, stream);
    m->graph_destroy(m, graph);
}

BEHAVIOUR(graphs, brackets_nest)
{
    start(NULL);
    OK(weir_captures_begin(weir, 0));
    OK(weir_captures_begin(weir, 0));
    OK(weir_captures_end(weir, 0));
    OK(weir_captures_end(weir, 0));
    REFUSED(weir_captures_end(weir, 0), WEIR_ERROR_INVALID_STATE, "captur");
}
