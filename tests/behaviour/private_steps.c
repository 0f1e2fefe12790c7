#include "private_steps.h"

weir_private_pool *private_pool_on(int device, uint32_t flags)
{
    weir_private_info info = {.struct_size = sizeof info, .device = device, .flags = flags};
    weir_private_pool *pool = NULL;
    OK(weir_private_create(weir, &info, &pool));
    return pool;
}

weir_private_pool *private_pool(uint32_t flags)
{
    return private_pool_on(0, flags);
}

struct block take_private(weir_private_pool *pool, size_t size, weir_stream stream)
{
    void *pointer = NULL;
    OK(weir_private_alloc(pool, size, stream, &pointer));
    CHECK(pointer != NULL && (uintptr_t)pointer % WEIR_ALIGNMENT == 0);
    return paint(pointer, size, stream);
}

void *try_private(weir_private_pool *pool, size_t size, weir_stream stream)
{
    void *pointer = pool;
    OK(weir_private_try_alloc(pool, size, stream, &pointer));
    CHECK(pointer != pool);
    return pointer;
}

void drop(struct block block, weir_stream stream)
{
    verify(block, stream);
    OK(weir_free_unjoined(weir, block.pointer));
}

void read_slowly(struct block block, weir_stream reader, weir_stream writer)
{
    join(reader, writer);
    m->delay(m, reader, A_WHILE);
    verify(block, reader);
}

void open_capture(weir_stream stream)
{

    m->capture_begin(m, stream);
}

machine_graph *close_capture(weir_stream stream)
{
    machine_graph *graph = m->capture_keep(m, stream);
    CHECK(graph != NULL);

    return graph;
}

machine_graph *capture_scratch(weir_private_pool *pool, size_t size, weir_stream stream, uint64_t nanoseconds)
{
    open_capture(stream);
    struct block scratch = take_private(pool, size, stream);
    m->delay(m, stream, nanoseconds);
    drop(scratch, stream);
    return close_capture(stream);
}
