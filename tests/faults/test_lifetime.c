/* Starting, configuring and destroying an allocator. Every scenario sweeps its creation. */
#include <weir/plugin.h>

#include "script.h"

SCENARIO(lifetime, start_and_configure, PLAIN)
{
    weir_stream stream = open_stream(1);
    char value[32];
    int count = 0, device = 0;
    STEP(weir_configure(weir, "context_fence:off"));
    STEP(weir_device_count(weir, &count));
    STEP(weir_stream_device(weir, stream, &device));
    CHECK(count == DEVICES && device == 1);
    STEP(weir_set_limit(weir, 1, 64 * MIB));
    STEP(weir_configure(weir, "slack:2%"));
    STEP(weir_get_option(weir, "slack", value, sizeof value));
    CHECK_MENTIONS(value, "2%");
}

/* Memory of every kind is live, or freed under pending work. */
SCENARIO(lifetime, destroy_in_the_middle, RETAINED, .conf = "jemalloc_library:none", .ends_busy = true)
{
    weir_stream stream = open_stream(0), side = open_stream(0);
    weir_comm_pool *pool = default_comm_pool(0);
    void *pointer = NULL;
    open_private_pool((weir_private_info){0});
    struct block blocks[] = {get(4 * MIB, stream), get_comm(pool, KIB, stream), get_private(KIB, stream)};
    struct block buffer = get_pinned(KIB);
    STEP(weir_alloc_any_stream(weir, 0, KIB, &pointer));
    STEP(weir_host_alloc(weir, KIB, &pointer));
    weir_work work = start_work((weir_work_info){.stream = side, .flags = WEIR_WORK_TIMED}, blocks[0]);
    read_late(blocks[0], side, stream);
    STEP(weir_work_enqueued(weir, work));
    put_pinned(buffer, 0, stream);
    for (size_t i = 0; i < LENGTH(blocks); i++)
        put(blocks[i], stream);
}

/* Its first event is made in weir_destroy. */
SCENARIO(lifetime, destroy_before_any_fence, RETAINED, .ends_busy = true)
{
    weir_stream stream = open_stream(0);
    put(get(4 * MIB, stream), stream);
}
