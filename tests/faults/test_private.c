/* Private pools and graphs. */
#include "script.h"

/* The pool grows outside a capture and in one, and is released under a launch. */
SCENARIO(private, a_graph, RETAINED | OLD_DRIVER)
{
    weir_stream stream = open_retained_stream(), side = open_retained_stream(), launcher = open_stream(0);
    open_private_pool((weir_private_info){0});
    struct block block = get_private(KIB, stream);
    read_late(block, side, stream);
    put(block, side);
    settle();
    begin_capture(stream);
    for (size_t size = 4 * MIB; size <= 32 * MIB; size *= 8) {
        block = get_private(size, stream);
        read_late(block, side, stream);
        STEP(weir_record_stream(weir, block.pointer, side));
        put_unjoined(block, stream);
    }
    join(stream, side);
    machine_graph *graph = end_capture();
    m->graph_launch(m, graph, launcher);
    m->graph_destroy(m, graph);
    release_private_pool();
    STEP(weir_private_trim(weir, 0));
}

SCENARIO(private, a_stream_first_seen_in_its_capture, PLAIN)
{
    weir_stream stream = open_stream(0);
    open_private_pool((weir_private_info){0});
    begin_capture(stream);
    STEP(weir_retain_stream(weir, 0, stream));
    put(get_private(KIB, stream), stream);
    m->graph_destroy(m, end_capture());
    put(get(KIB, stream), stream);
    STEP(weir_release_stream(weir, 0, stream));
    release_private_pool();
}

SCENARIO(private, a_checkpoint, RETAINED)
{
    weir_stream stream = open_stream(0), side = open_stream(0);
    void *pointer = NULL;
    open_private_pool((weir_private_info){0});
    struct block block = get_private(4 * MIB, stream);
    STEP(weir_private_try_alloc(belongings.private_pool, 4 * MIB, stream, &pointer));
    put(paint(pointer, 4 * MIB, stream), stream);
    STEP(weir_record_all_streams(weir, block.pointer));
    put(block, stream);
    STEP(weir_private_alloc_at(belongings.private_pool, block.pointer, block.size, block.size));
    read_late(block, side, stream);
    put(block, side);
    STEP(weir_private_set_flags(belongings.private_pool, WEIR_PRIVATE_TRIMMABLE));
    STEP(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(device_gauge(0, WEIR_GAUGE_RESERVED_BYTES), 0);
    release_private_pool();
}

/* The pools take the card from each other, and then a private block waits for another. */
SCENARIO(private, a_full_card, RECORDED)
{
    weir_stream stream = open_stream(0), side = open_stream(0);
    fill_card(32 * MIB);
    open_private_pool((weir_private_info){.flags = WEIR_PRIVATE_TRIMMABLE});
    put(get(24 * MIB, stream), stream);
    struct block block = get_private(24 * MIB, stream);
    read_late(block, side, stream);
    put(block, side);
    put(get_private(24 * MIB, stream), stream);
    put(get(24 * MIB, stream), stream);
    REACHES(read_counter(weir, 0, WEIR_POOL_PRIVATE, WEIR_COUNTER_FULL_CARD) >= 2);
    release_private_pool();
}

/* No kernel touches its memory, so any addresses will do. */
static struct source {
    uintptr_t next;
    int segments, finishes;
} source;

static void *lend(void *context, int device, size_t size, weir_stream stream)
{
    (void)context, (void)device, (void)stream;
    source.segments++;
    source.next += size;
    return (void *)(source.next - size);
}

static void take_back(void *context, int device, void *segment, size_t size)
{
    (void)context, (void)device, (void)segment, (void)size;
    source.segments--;
}

static void finish_source(void *context)
{
    (void)context;
    source.finishes++;
}

static void check_source(void)
{
    CHECK(source.segments == 0 && source.finishes <= 1);
    CHECK(source.finishes || !source.next);
    source = (struct source){0};
}

SCENARIO(private, a_source_of_segments, RETAINED, .after = check_source)
{
    weir_stream stream = open_stream(0);
    void *pointers[2];
    open_private_pool((weir_private_info){.allocate = lend, .release = take_back, .finish = finish_source});
    source.next = GIB;
    for (size_t i = 0; i < LENGTH(pointers); i++)
        STEP(weir_private_alloc(belongings.private_pool, i ? KIB : 4 * MIB, stream, &pointers[i]));
    release_private_pool();
    for (size_t i = 0; i < LENGTH(pointers); i++)
        STEP(weir_free(weir, pointers[i], stream));
    STEP(weir_private_trim(weir, 0));
    CHECK(source.segments == 0 && source.finishes == 1);
}
