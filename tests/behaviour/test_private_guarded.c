/* One private pool for any number of graphs, whose streams Weir has not been told of. */
#include "behaviour.h"
#include "private_steps.h"

SUITE(private_guarded);

struct told_graph {
    weir_graph *told;
    machine_graph *graph;
    void *scratch;
};

static struct told_graph begin(weir_stream stream)
{
    struct told_graph made = {0};
    OK(weir_graph_begin(weir, 0, &made.told));
    open_capture(stream);
    return made;
}

static void end(struct told_graph *made, weir_stream stream)
{
    made->graph = close_capture(stream);
    weir_graph_end(weir, made->told);
}

static struct told_graph capture_in(weir_private_pool *pool, weir_stream stream)
{
    struct told_graph made = begin(stream);
    struct block first = take_private(pool, BIG, stream);
    drop(first, stream);
    struct block second = take_private(pool, BIG, stream);
    CHECK(second.pointer == first.pointer);
    drop(second, stream);
    made.scratch = first.pointer;
    end(&made, stream);
    return made;
}

static void launch_and_destroy(struct told_graph made, weir_stream stream)
{
    m->graph_launch(m, made.graph, stream);
    m->graph_destroy(m, made.graph);
    weir_graph_release(weir, made.told);
}

static uint64_t reserved_after_trim(void)
{
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    return PRIVATE_GAUGE(RESERVED_BYTES);
}

BEHAVIOUR(private_guarded, each_live_graph_has_segments_of_its_own_which_a_trim_leaves)
{
    start(NULL);
    weir_stream stream = plain_stream();
    weir_private_pool *pool = private_pool(WEIR_PRIVATE_TRIMMABLE | WEIR_PRIVATE_GUARDED);
    struct told_graph first = capture_in(pool, stream), second = capture_in(pool, stream);
    CHECK(first.scratch != second.scratch);
    CHECK_EQ(reserved_after_trim(), 2 * BIG);
    launch_and_destroy(first, stream);
    struct told_graph third = capture_in(pool, stream);
    CHECK(third.scratch == first.scratch);
    launch_and_destroy(second, stream);
    CHECK_EQ(reserved_after_trim(), BIG);
    launch_and_destroy(third, stream);
    CHECK_EQ(reserved_after_trim(), 0);
}

BEHAVIOUR(private_guarded, graphs_share_a_segment_on_a_full_card)
{
    start(HASTY ",limit:300MiB");
    weir_stream stream = plain_stream();
    weir_private_pool *pool = private_pool(WEIR_PRIVATE_TRIMMABLE | WEIR_PRIVATE_GUARDED);
    struct told_graph first = capture_in(pool, stream), second = capture_in(pool, stream);
    CHECK(first.scratch == second.scratch);
    launch_and_destroy(second, stream);
    CHECK_EQ(reserved_after_trim(), BIG);
    launch_and_destroy(first, stream);
}

BEHAVIOUR(private_guarded, a_block_from_before_the_capture_keeps_its_segment_and_a_later_one_does_not)
{
    start(NULL);
    weir_stream stream = retained_stream();
    weir_private_pool *pool = private_pool(0);
    struct block earlier = take_private(pool, BIG, stream);
    struct told_graph made = begin(stream);
    verify(earlier, stream);
    end(&made, stream);
    drop(take_private(pool, 2 * BIG, stream), stream);
    drop(earlier, stream);
    OK(weir_private_set_flags(pool, WEIR_PRIVATE_TRIMMABLE | WEIR_PRIVATE_GUARDED));
    CHECK_EQ(reserved_after_trim(), BIG);
    launch_and_destroy(made, stream);
    CHECK_EQ(reserved_after_trim(), 0);
}

BEHAVIOUR(private_guarded, a_wait_for_the_device_does_not_end_a_use_by_a_capturing_stream)
{
    start(NULL);
    weir_stream stream = retained_stream(), side = retained_stream();
    weir_private_pool *pool = private_pool(0), *dead = private_pool(0);
    drop(take_private(dead, BIG, stream), stream);
    struct told_graph made = begin(stream);
    struct block block = take_private(pool, BIG, stream);
    join(side, stream);
    OK(weir_record_stream(weir, block.pointer, side));
    drop(block, stream);
    OK(weir_private_release(dead));
    CHECK_EQ(reserved_after_trim(), BIG);
    CHECK(try_private(pool, BIG, stream) == NULL);
    join(stream, side);
    end(&made, stream);
    launch_and_destroy(made, stream);
    OK(weir_private_trim(weir, 0));
    CHECK(try_private(pool, BIG, stream) == block.pointer);
}
