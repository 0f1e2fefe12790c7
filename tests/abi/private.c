/* Private pools, and graphs. */
#include "fixture.h"

static void a_graph_keeps_its_memory(void)
{
    weir_private_pool *pool;
    weir_sim_graph *graph;
    void *block, *again;
    OK(weir_private_create(allocator, &(weir_private_info){.struct_size = sizeof(weir_private_info)}, &pool));
    OK(weir_retain_stream(allocator, 0, stream));
    OK(weir_captures_begin(allocator, 0));
    OK(weir_sim_capture_begin(sim, stream));
    GIVES(weir_alloc(allocator, 0, MIB, stream, &block), WEIR_ERROR_CAPTURING);
    OK(weir_private_alloc(pool, MIB, stream, &block));
    OK(weir_sim_fill(sim, stream, block, MIB, 5));
    OK(weir_free(allocator, block, stream));
    OK(weir_sim_capture_end_graph(sim, stream, &graph));
    OK(weir_captures_end(allocator, 0));

    OK(weir_private_alloc_at(pool, block, MIB, MIB));
    OK(weir_sim_graph_launch(sim, graph, stream));
    OK(weir_sim_expect(sim, stream, block, MIB, 5));
    OK(weir_free(allocator, block, stream));
    OK(weir_private_try_alloc(pool, MIB, stream, &again));
    CHECK(again == block);
    OK(weir_free(allocator, again, stream));
    OK(weir_sim_graph_destroy(sim, graph));
    OK(weir_private_set_flags(pool, WEIR_PRIVATE_TRIMMABLE));
    CHECK(current(WEIR_POOL_PRIVATE, WEIR_GAUGE_HANDLES) == 1);
    OK(weir_private_trim(allocator, 0));
    CHECK(current(WEIR_POOL_PRIVATE, WEIR_GAUGE_HANDLES) == 0);
    OK(weir_private_release(pool));
}

struct source {
    weir_allocator *lender;
    int lent, returned;
    bool finished;
};

static void *lend(void *context, int device, size_t size, weir_stream user)
{
    struct source *source = context;
    void *segment;
    CHECK(device == 1);
    OK(weir_alloc(source->lender, device, size, user, &segment));
    source->lent++;
    return segment;
}

static void take_back(void *context, int device, void *segment, size_t size)
{
    struct source *source = context;
    CHECK(device == 1 && size > 0);
    OK(weir_free(source->lender, segment, NULL));
    source->returned++;
}

static void finish(void *context)
{
    ((struct source *)context)->finished = true;
}

static void segments_come_from_the_caller(void)
{
    struct source source = {0};
    weir_private_info info = {sizeof info, 1, WEIR_PRIVATE_NO_SPLIT, lend, take_back, finish, &source};
    weir_private_pool *pool;
    void *first, *second;
    OK(weir_create_simulated(sim, NULL, &source.lender));
    OK(weir_private_create(allocator, &info, &pool));
    OK(weir_private_alloc(pool, 512, NULL, &first));
    OK(weir_private_alloc(pool, 512, NULL, &second));
    OK(weir_free(allocator, first, NULL));
    OK(weir_free(allocator, second, NULL));
    OK(weir_private_release(pool));
    OK(weir_private_trim(allocator, 1));
    CHECK(source.lent == 2 && source.returned == 2 && source.finished);
    OK(weir_destroy(source.lender));
}

void run_private_scenes(void)
{
    run_scene(a_graph_keeps_its_memory);
    run_scene(segments_come_from_the_caller);
}
