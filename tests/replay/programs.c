#include "tests/replay/job.h"

enum {
    LAYERS = 6
};

/* A copy stream fills batches for a slower one, and the host is far ahead of both. */
static void feed(int steps, int batches, bool sync)
{
    weir_stream main = retained_legacy_stream(), copy = retained_stream();
    allocate(GIB, main);
    for (int step = 0; step < steps; step++) {
        for (int i = 0; i < batches; i++) {
            void *batch = allocate(BUFFER, copy);
            compute(copy, MILLISECOND);
            order(copy, main);
            OK(weir_record_stream(allocator, batch, main));
            void *activations = allocate(24 * MIB, main);
            compute(main, 6 * MILLISECOND);
            OK(weir_free_unjoined(allocator, activations));
            OK(weir_free_unjoined(allocator, batch));
        }
        if (sync)
            synchronize();
    }
}

void prefetch(void)
{
    feed(1, 40, false);
}

void prefetch_with_a_sync_each_step(void)
{
    feed(6, 8, true);
}

static void *gather(weir_stream gathering, weir_stream main, int layer)
{
    void *weights = allocate((size_t)(180 + 14 * layer) * MIB, gathering);
    compute(gathering, 2 * MILLISECOND);
    order(gathering, main);
    return weights;
}

/* As FSDP does: gradients are made on one stream, read on another, and freed with no join. */
void sharded_training(void)
{
    weir_stream main = retained_legacy_stream(), gathering = retained_stream(),
                scattering = retained_stream();
    void *activations[LAYERS], *shards[LAYERS];
    allocate(2 * GIB, main);
    for (int step = 0; step < 5; step++) {
        for (int layer = 0; layer < LAYERS; layer++) {
            void *weights = gather(gathering, main, layer), *norms = allocate(4096, main);
            activations[layer] = allocate((size_t)(300 - 23 * step) * MIB, main);
            compute(main, 3 * MILLISECOND);
            OK(weir_record_stream(allocator, weights, main));
            OK(weir_free_unjoined(allocator, weights));
            OK(weir_free_unjoined(allocator, norms));
        }
        for (int layer = LAYERS - 1; layer >= 0; layer--) {
            void *weights = gather(gathering, main, layer), *gradients = allocate(400 * MIB, main);
            compute(main, 6 * MILLISECOND);
            order(main, scattering);
            shards[layer] = allocate(50 * MIB, scattering);
            compute(scattering, 2 * MILLISECOND);
            OK(weir_free_unjoined(allocator, gradients));
            OK(weir_free_unjoined(allocator, activations[layer]));
            OK(weir_free_unjoined(allocator, weights));
        }
        order(scattering, main);
        for (int layer = 0; layer < LAYERS; layer++)
            OK(weir_free_unjoined(allocator, shards[layer]));
        synchronize();
    }
}

static weir_work reduce(weir_comm comm, weir_stream stream, void *const buffers[2], weir_work_kind kind)
{
    weir_work_info info = {.struct_size = sizeof info,
                           .kind = kind,
                           .stream = stream,
                           .comm = comm,
                           .buffers = buffers,
                           .buffer_count = 2};
    weir_work work;
    OK(weir_work_begin(allocator, &info, &work));
    compute(stream, 4 * MILLISECOND);
    OK(weir_work_enqueued(allocator, work));
    return work;
}

static void reduce_buckets(weir_comm_pool *pool, weir_comm comm, weir_stream main, weir_stream side)
{
    for (int i = 0; i < 12; i++) {
        void *buffers[2] = {NULL, allocate((size_t)(90 + i % 5 * 20) * MIB, main)};
        OK(weir_comm_alloc(pool, (size_t)(20 + i % 3 * 5) * MIB, main, &buffers[0]));
        compute(main, MILLISECOND);
        order(main, side);
        weir_work work = reduce(comm, side, buffers, i % 4 ? WEIR_WORK_COLLECTIVE : WEIR_WORK_POINT_TO_POINT);
        OK(weir_free(allocator, buffers[0], main));
        OK(weir_free(allocator, buffers[1], main));
        if (i % 4 == 0) {
            order(side, main);
            OK(weir_work_waited(allocator, work, main));
        } else if (i == 5) {
            OK(weir_sim_stream_synchronize(sim, side));
            OK(weir_work_completed(allocator, work));
        } else if (i == 10) {
            weir_sim_advance(sim, 9 * MILLISECOND);
            OK(weir_work_poll(allocator, 0));
        }
    }
}

void collectives(void)
{
    weir_stream main = retained_stream(), side = retained_stream();
    weir_comm_pool *registered, *symmetric;
    weir_comm comm;
    uint64_t window;
    OK(weir_sim_comm_create(sim, &(int){0}, 1, &comm));
    OK(weir_comm_pool_default(allocator, 0, &registered));
    OK(weir_comm_pool_create(allocator, 0, WEIR_COMM_SYMMETRIC, &symmetric));
    OK(weir_comm_attach(registered, comm));
    OK(weir_comm_attach(symmetric, comm));
    OK(weir_comm_reserve(symmetric, 500 * MIB, &window));
    reduce_buckets(symmetric, comm, main, side);
    OK(weir_comm_release(symmetric, window));
    OK(weir_comm_detach(symmetric, comm));
    OK(weir_comm_pool_destroy(symmetric));
    for (size_t size = 400 * MIB; size <= 600 * MIB; size += 200 * MIB) {
        void *outsize;
        OK(weir_comm_alloc(registered, size, main, &outsize));
        OK(weir_free(allocator, outsize, main));
    }
    OK(weir_comm_consolidate(registered));
    for (int step = 0; step < 3; step++)
        reduce_buckets(registered, comm, main, side);

    void *buffers[2] = {allocate(200 * MIB, main), NULL};
    OK(weir_work_failed(allocator, reduce(comm, side, buffers, WEIR_WORK_COLLECTIVE), WEIR_FAILURE_TIMEOUT));
    OK(weir_free(allocator, buffers[0], main));
    synchronize();
    allocate(500 * MIB, main);
    OK(weir_sim_comm_abort(sim, comm));
    OK(weir_comm_aborted(allocator, 0, comm));
    OK(weir_comm_reset(registered));
    OK(weir_comm_trim(registered));
    allocate(700 * MIB, main);
}

/* Buffers are sent to a stream that hangs for a while, so a wait times out and the pool grows. */
void stalled_stream(void)
{
    weir_stream main = retained_stream(), hung = retained_stream();
    weir_sim_gate *gate;
    OK(weir_sim_gate_close(sim, hung, &gate));
    for (int i = 0; i < 20; i++) {
        void *buffer = allocate(BUFFER, main);
        OK(weir_record_stream(allocator, buffer, hung));
        compute(hung, MILLISECOND);
        OK(weir_free(allocator, buffer, main));
        if (i == 9)
            OK(weir_sim_gate_open(sim, gate));
    }
}

static void capture_work(weir_stream stream, void *buffer, weir_work *work)
{
    weir_work_info info = {
        .struct_size = sizeof info, .stream = stream, .buffers = &buffer, .buffer_count = 1};
    OK(weir_work_begin(allocator, &info, work));
    OK(weir_work_enqueued(allocator, *work));
}

static void capture_and_release(weir_stream main, weir_stream capturing, size_t size)
{
    weir_private_pool *pool;
    void *blocks[3], *input = allocate(size, main);
    weir_work work;
    OK(weir_private_create(allocator, &(weir_private_info){.struct_size = sizeof(weir_private_info)}, &pool));
    OK(weir_captures_begin(allocator, 0));
    OK(weir_sim_capture_begin(sim, capturing));
    OK(weir_private_alloc(pool, 4 * size, capturing, &blocks[0]));
    OK(weir_free_unjoined(allocator, blocks[0]));
    capture_work(capturing, input, &work);
    OK(weir_sim_capture_end(sim, capturing));
    OK(weir_captures_end(allocator, 0));
    OK(weir_free(allocator, input, main));

    /* A checkpoint's block, in the middle of the segment, leaves no room there for a large one. */
    blocks[0] = (char *)blocks[0] + size;
    OK(weir_private_alloc_at(pool, blocks[0], size, size));
    OK(weir_private_alloc(pool, 3 * size, capturing, &blocks[1]));
    OK(weir_private_try_alloc(pool, size, capturing, &blocks[2]));
    OK(weir_free(allocator, allocate(size, main), main));
    compute(main, 5 * MILLISECOND);
    OK(weir_work_retired(allocator, work, main));
    for (int i = 0; i < 3; i++)
        OK(weir_free_unjoined(allocator, blocks[i]));
    OK(weir_private_release(pool));
}

void graphs(void)
{
    weir_stream main = retained_stream(), capturing = retained_stream();
    capture_and_release(main, capturing, 100 * MIB);
    OK(weir_trim(allocator, 0, WEIR_TRIM_WAIT));
    capture_and_release(main, capturing, 120 * MIB);
    OK(weir_trim(allocator, 0, WEIR_TRIM_IDLE));
    capture_and_release(main, capturing, 60 * MIB);
    OK(weir_private_trim(allocator, 0));
    capture_and_release(main, capturing, 140 * MIB);
}
