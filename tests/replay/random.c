/* A seeded program over several streams, with every kind of free, and kernels of uneven lengths. */
#include "tests/replay/job.h"

enum {
    STREAMS = 4, /* the last is not retained */
    SLOTS = 40,
    STEPS = 2000
};

struct slot {
    void *pointer;
    size_t stream;
};

static weir_stream streams[STREAMS];
static uint64_t rolls;

static size_t below(size_t bound)
{
    return mix_bits(mix_bits(seed + 1) + ++rolls) % bound;
}

static void fill(struct slot *slot)
{
    size_t size = 1 + below((size_t)1 << (16 + below(13)));
    weir_comm_pool *pool;
    slot->stream = below(STREAMS);
    if (below(12)) {
        slot->pointer = allocate(size, streams[slot->stream]);
    } else {
        OK(weir_comm_pool_default(allocator, 0, &pool));
        OK(weir_comm_alloc(pool, size, streams[slot->stream], &slot->pointer));
    }
    compute(streams[slot->stream], below(800 * MICROSECOND));
}

static void send(const struct slot *slot, weir_stream to)
{
    weir_work_info info = {
        .struct_size = sizeof info, .stream = to, .buffers = &slot->pointer, .buffer_count = 1};
    weir_work work;
    order(streams[slot->stream], to);
    OK(weir_work_begin(allocator, &info, &work));
    compute(to, below(2 * MILLISECOND));
    OK(weir_work_enqueued(allocator, work));
    if (below(2)) {
        order(to, streams[slot->stream]);
        OK(weir_work_waited(allocator, work, streams[slot->stream]));
    }
}

static void empty(struct slot *slot)
{
    weir_stream own = streams[slot->stream], other = streams[below(STREAMS)];
    size_t way = below(6);
    if (way == 0)
        OK(weir_record_stream(allocator, slot->pointer, other));
    if (way == 1)
        send(slot, other);
    if (way == 2)
        order(own, other);
    if (way != 2 && slot->stream < STREAMS - 1 && below(2))
        OK(weir_free_unjoined(allocator, slot->pointer));
    else
        OK(weir_free(allocator, slot->pointer, way == 2 ? other : own));
    slot->pointer = NULL;
}

static void interrupt(void)
{
    size_t way = below(400);
    if (way < 4)
        synchronize();
    else if (way < 8)
        OK(weir_work_poll(allocator, 0));
    else if (way < 10)
        OK(weir_trim(allocator, 0, way == 8 ? WEIR_TRIM_IDLE : WEIR_TRIM_WAIT));
    else if (way == 10)
        OK(weir_configure(allocator, below(2) ? "in_flight:1,slack:3%" : "in_flight:2,slack:0.5%"));
    else if (way == 11)
        compute(streams[below(STREAMS)], 400 * MILLISECOND);
}

void random_program(void)
{
    struct slot slots[SLOTS] = {0};
    rolls = 0;
    streams[0] = retained_legacy_stream();
    streams[1] = retained_stream();
    streams[2] = retained_stream();
    OK(weir_sim_stream_create(sim, 0, false, &streams[3]));
    for (int step = 0; step < STEPS; step++) {
        struct slot *slot = &slots[below(SLOTS)];
        (slot->pointer ? empty : fill)(slot);
        interrupt();
    }
}
