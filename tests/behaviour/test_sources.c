/* Private pools whose segments come from the user. Here that is a second allocator. */
#include "behaviour.h"
#include "private_steps.h"
#include "survey.h"

SUITE(sources);

/* Static, since a pool may outlast the behaviour's body. Its calls only count: a failed check would jump out
 * through Weir. */
static struct source {
    weir_allocator *supplier;
    weir_stream own_stream;
    weir_stream asked_for;
    size_t bytes_out, most_bytes; /* 0 for no limit */
    int allocations, releases, finishes, surprises;
    bool empty, reenters;
} source;

static void enter(struct source *entered, int device)
{
    entered->surprises += entered != &source || device != 0 || source.finishes != 0;
    if (!source.reenters)
        return;
    void *scratch = NULL;
    source.surprises += weir_alloc(weir, 0, MIB, source.own_stream, &scratch) != WEIR_OK;
    source.surprises += weir_free(weir, scratch, source.own_stream) != WEIR_OK;
    source.surprises += weir_trim(weir, 0, WEIR_TRIM_WAIT) != WEIR_OK;
    source.surprises += weir_check(weir, 0) != WEIR_OK;
}

static void *supply(void *context, int device, size_t size, weir_stream stream)
{
    enter(context, device);
    source.asked_for = stream;
    void *segment = NULL;
    bool over = source.most_bytes && source.bytes_out + size > source.most_bytes;
    if (source.empty || over || weir_alloc(source.supplier, 0, size, source.own_stream, &segment) != WEIR_OK)
        return NULL;
    source.allocations++;
    source.bytes_out += size;
    return segment;
}

/* It overwrites the segment, so any reader that is left sees a wrong word. */
static void take_back(void *context, int device, void *segment, size_t size)
{
    enter(context, device);
    source.releases++;
    source.bytes_out -= size;
    paint(segment, size, source.own_stream);
    m->stream_synchronize(m, source.own_stream);
    source.surprises += weir_free(source.supplier, segment, source.own_stream) != WEIR_OK;
}

static void close_source(void *context)
{
    enter(context, 0);
    source.surprises += source.bytes_out != 0;
    source.finishes++;
}

static weir_private_pool *supplied_pool(uint32_t flags, void (*finisher)(void *))
{
    weir_private_info info = {sizeof info, 0, flags, supply, take_back, finisher, &source};
    weir_private_pool *pool = NULL;
    OK(weir_private_create(weir, &info, &pool));
    return pool;
}

/* The supplier is made first, so it is destroyed last. */
static void start_with_source(const char *conf)
{
    start(NULL);
    source = (struct source){.supplier = weir, .own_stream = plain_stream()};
    weir = another_allocator(conf);
}

static void finish_with_source(int finishes)
{
    finish();
    CHECK(source.finishes == finishes && source.surprises == 0);
    CHECK(source.releases == source.allocations && source.bytes_out == 0);
}

BEHAVIOUR(sources, segments_come_from_the_source_and_go_back_after_their_readers)
{
    start_with_source(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = supplied_pool(WEIR_PRIVATE_TRIMMABLE, close_source);
    give_back(take_private(pool, BIG, stream), stream);
    struct block block = take_private(pool, BIG / 2, stream);
    CHECK(source.allocations == 1 && source.asked_for == stream);
    CHECK_EQ(PRIVATE_GAUGE(RESERVED_BYTES), source.bytes_out);
    read_slowly(block, plain_stream(), stream);
    drop(block, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK(source.releases == 1 && source.finishes == 0);
    finish_with_source(1);
}

BEHAVIOUR(sources, one_with_no_room_gives_out_of_memory_and_the_pool_goes_on)
{
    start_with_source(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = supplied_pool(0, close_source);
    struct block kept = take_private(pool, BIG, stream);
    source.empty = true;
    void *pointer = &pointer;
    REFUSED(weir_private_alloc(pool, BIG, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "out of memory");
    CHECK(pointer == NULL);
    CHECK_EQ(TOTAL(RESERVED_BYTES, PEAK), BIG);
    source.empty = false;
    give_back(take_private(pool, BIG, stream), stream);
    verify(kept, stream);
    finish_with_source(1);
}

BEHAVIOUR(sources, finish_comes_once_after_the_release_and_the_last_segment)
{
    start_with_source(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = supplied_pool(0, close_source);
    struct block last = take_private(pool, BIG, stream);
    give_back(take_private(pool, BIG, stream), stream);
    OK(weir_private_release(pool));
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK(source.releases == 1 && source.finishes == 0);
    give_back(last, stream);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK(source.releases == 2 && source.finishes == 1);
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    finish_with_source(1);
}

BEHAVIOUR(sources, finish_comes_for_an_unused_pool_too_and_may_be_null)
{
    start_with_source(NULL);
    weir_stream stream = new_stream();
    take_private(supplied_pool(0, NULL), BIG, stream);
    finish_with_source(0);
    start_with_source(NULL);
    OK(weir_private_release(supplied_pool(0, close_source)));
    finish_with_source(1);
}

BEHAVIOUR(sources, every_call_may_use_weir)
{
    start_with_source(NULL);
    weir_stream stream = new_stream();
    weir_private_pool *pool = supplied_pool(WEIR_PRIVATE_TRIMMABLE, close_source);
    source.reenters = true;
    struct block blocks[3];
    for (size_t i = 0; i < LENGTH(blocks); i++)
        blocks[i] = take_private(pool, BIG / 4, stream);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        give_back(blocks[i], stream);
    OK(weir_private_release(pool));
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK(source.releases == 3 && source.finishes == 1);
    finish_with_source(1);
}

/* The segment's first block would have the address of a live block. Weir may refuse that, or cope. */
BEHAVIOUR(sources, a_segment_that_is_a_block_of_the_same_allocator_loses_nothing)
{
    start(NULL);
    source = (struct source){.supplier = weir, .own_stream = plain_stream()};
    weir_stream stream = new_stream();
    weir_private_pool *pool = supplied_pool(0, close_source);
    void *pointer = NULL;
    if (weir_private_alloc(pool, BIG, stream, &pointer) == WEIR_OK) {
        OK(weir_check(weir, 0));
        give_back(paint(pointer, BIG, stream), stream);
        CHECK_EQ(GAUGE(LIVE_BLOCKS), 1);
    }
    OK(weir_private_release(pool));
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(TOTAL(LIVE_BLOCKS, CURRENT), 0);
    finish_with_source(1);
}

BEHAVIOUR(sources, its_segments_count_against_the_limit)
{
    start_with_source("limit:300MiB");
    weir_stream stream = new_stream();
    weir_private_pool *pool = supplied_pool(0, close_source);
    take_private(pool, BIG, stream);
    void *pointer = NULL;
    REFUSED(weir_private_alloc(pool, BIG, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    REFUSED(weir_alloc(weir, 0, BIG, stream, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    CHECK_EQ(source.bytes_out, BIG);
    finish_with_source(1);
}

BEHAVIOUR(sources, one_that_refuses_is_asked_again_once_a_busy_segment_has_gone_back)
{
    start_with_source(NULL);
    source.most_bytes = 2 * BIG;
    weir_stream stream = new_stream();
    weir_private_pool *pool = supplied_pool(WEIR_PRIVATE_TRIMMABLE, close_source);
    struct block block = take_private(pool, BIG, stream);
    m->delay(m, stream, A_WHILE);
    drop(block, stream);
    give_back(take_private(pool, 2 * BIG, stream), stream);
    finish_with_source(1);
}

BEHAVIOUR(sources, it_serves_a_capture)
{
    start_with_source(NULL);
    weir_stream stream = retained_stream();
    machine_graph *graph = capture_scratch(supplied_pool(0, close_source), BIG, stream, MS);
    m->graph_launch(m, graph, stream);
    m->graph_destroy(m, graph);
    CHECK(source.allocations == 1 && source.asked_for == stream);
    finish_with_source(1);
}
