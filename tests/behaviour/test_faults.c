/* Driver calls that fail: each gives a clean error or is worked round, and nothing is lost. */
#include "behaviour.h"
#include "private_steps.h"
#include "survey.h"

static const char *failing_call;
static weir_status failing_status;

static uint64_t live_blocks(void)
{
    return TOTAL(LIVE_BLOCKS, CURRENT);
}

/* Says whether a call has to be repeated. If it failed, it must have done so cleanly; the fault then ends. */
static bool must_retry(weir_status status, uint64_t live_before)
{
    if (status != WEIR_OK) {
        REFUSED(status, failing_status, status == WEIR_ERROR_OUT_OF_MEMORY ? "memory" : failing_call);
        CHECK_EQ(live_blocks(), live_before);
        OK(weir_sim_fail(m->sim, failing_call, 0, 0, failing_status));
    }
    OK(weir_check(weir, 0));
    CHECK_EQ(TOTAL(RESERVED_BYTES, CURRENT), weir_sim_used_bytes(m->sim, 0));
    check_walk_against_mirror(0);
    return status != WEIR_OK;
}

#define WITH_RETRY(call)                                                                                     \
    do {                                                                                                     \
        uint64_t live_before = live_blocks();                                                                \
        if (must_retry(call, live_before))                                                                   \
            OK(call);                                                                                        \
    } while (0)

static struct block insist_on(size_t size, weir_stream stream)
{
    void *pointer = NULL;
    WITH_RETRY(weir_alloc(weir, 0, size, stream, &pointer));
    return paint(pointer, size, stream);
}

static void insist_on_freeing(struct block block, weir_stream stream)
{
    m->delay(m, stream, MS);
    verify(block, stream);
    WITH_RETRY(weir_free(weir, block.pointer, stream));
}

static void grow(void)
{
    static const size_t sizes[] = {KIB, 100 * MIB, 900 * KIB, 900 * KIB, 900 * KIB, 5 * MIB, 70 * MIB};
    weir_stream stream = plain_stream();
    struct block blocks[LENGTH(sizes)];
    for (size_t i = 0; i < LENGTH(sizes); i++)
        blocks[i] = insist_on(sizes[i], stream);
    for (size_t i = 0; i < LENGTH(sizes); i++)
        insist_on_freeing(blocks[i], stream);
}

/* Pages move once for the stream that freed them, and once more, with growth, for another. */
static void move_pages(void)
{
    weir_stream first = new_stream();
    weir_stream second = new_stream();
    struct block row[6];
    for (size_t i = 0; i < LENGTH(row); i++)
        row[i] = insist_on(i % 2 ? 8 * MIB : 96 * MIB, first);
    for (size_t i = 0; i < LENGTH(row); i += 2)
        insist_on_freeing(row[i], first);
    insist_on_freeing(insist_on(BIG, first), first);
    insist_on_freeing(insist_on(BIG + 128 * MIB, second), second);
    for (size_t i = 1; i < LENGTH(row); i += 2)
        insist_on_freeing(row[i], first);
    CHECK_GE(COUNTER(PAGE_MOVES), 1);
}

/* The same move recurs, so it is made in a view. */
static void repeat_a_move(void)
{
    weir_stream stream = new_stream();
    struct block row[8];
    OK(weir_configure(weir, "slack:0%"));
    for (int step = 0; step < 5; step++) {
        for (size_t i = 0; i < LENGTH(row); i++)
            row[i] = insist_on(20 * MIB, stream);
        for (size_t i = 0; i < LENGTH(row); i += 2)
            insist_on_freeing(row[i], stream);
        insist_on_freeing(insist_on(70 * MIB, stream), stream);
        for (size_t i = 1; i < LENGTH(row); i += 2)
            insist_on_freeing(row[i], stream);
    }
}

static void repeat_a_move_and_trim(void)
{
    repeat_a_move();
    WITH_RETRY(weir_trim(weir, 0, WEIR_TRIM_WAIT));
}

static void read_late(struct block block, weir_stream reader, weir_stream writer)
{
    join(reader, writer);
    m->delay(m, reader, 10 * MS);
    verify(block, reader);
}

/* Takes every kind of fence, and has the next allocation depend on it. */
static void take_fences(void)
{
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block block = insist_on(BIG, compute);
    read_late(block, side, compute);
    WITH_RETRY(weir_record_stream(weir, block.pointer, side));
    insist_on_freeing(block, compute);

    block = insist_on(BIG, compute);
    weir_work_info info = {
        .struct_size = sizeof info, .stream = side, .buffers = &block.pointer, .buffer_count = 1};
    weir_work work;
    WITH_RETRY(weir_work_begin(weir, &info, &work));
    read_late(block, side, compute);
    WITH_RETRY(weir_work_enqueued(weir, work));
    insist_on_freeing(block, compute);

    block = insist_on(BIG, compute);
    read_late(block, side, compute);
    WITH_RETRY(weir_free_unjoined(weir, block.pointer));
    weir_stream brief = retained_stream();
    insist_on_freeing(insist_on(BIG, brief), brief);
    WITH_RETRY(weir_release_stream(weir, 0, brief));
    destroy_stream(brief);
    join(compute, side);
    insist_on_freeing(insist_on(BIG, compute), compute);
    WITH_RETRY(weir_trim(weir, 0, WEIR_TRIM_IDLE));
}

static void communicate(void)
{
    weir_stream streams[] = {new_stream(), new_stream()};
    weir_comm comm = lone_comm();
    struct block blocks[4];
    for (size_t i = 0; i < 2 * LENGTH(blocks); i++) {
        struct block *block = &blocks[i % LENGTH(blocks)];
        if (i >= LENGTH(blocks))
            insist_on_freeing(*block, streams[0]);
        weir_stream stream = streams[i / LENGTH(blocks)];
        WITH_RETRY(weir_comm_alloc(default_pool(), 64 * MIB, stream, &block->pointer));
        *block = paint(block->pointer, 64 * MIB, stream);
        if (i == 1)
            WITH_RETRY(weir_comm_attach(default_pool(), comm));
    }
    weir_work_info info = {.struct_size = sizeof info, .stream = streams[1], .comm = comm};
    weir_work work;
    WITH_RETRY(weir_work_begin(weir, &info, &work));
    WITH_RETRY(weir_work_enqueued(weir, work));
    CHECK_EQ(COMM_COUNTER(REGISTRATIONS) - COMM_COUNTER(DEREGISTRATIONS), COMM_GAUGE(HANDLES));
    settle();
    WITH_RETRY(weir_comm_detach(default_pool(), comm));
}

static struct block insist_on_private(weir_private_pool *pool, size_t size, weir_stream stream)
{
    void *pointer = NULL;
    WITH_RETRY(weir_private_alloc(pool, size, stream, &pointer));
    return paint(pointer, size, stream);
}

/* A private pool grows outside a capture and in one, and is released under a launch. */
static void run_a_graph(void)
{
    weir_private_info info = {.struct_size = sizeof info};
    weir_private_pool *pool = NULL;
    WITH_RETRY(weir_private_create(weir, &info, &pool));
    weir_stream stream = plain_stream();
    weir_stream side = plain_stream();
    struct block block = insist_on_private(pool, KIB, stream);
    read_late(block, side, stream);
    insist_on_freeing(block, side);
    WITH_RETRY(weir_retain_stream(weir, 0, stream));
    WITH_RETRY(weir_retain_stream(weir, 0, side));

    m->capture_begin(m, stream);
    for (size_t size = 4 * MIB; size <= BIG; size *= 8) {
        block = insist_on_private(pool, size, stream);
        read_late(block, side, stream);
        WITH_RETRY(weir_record_stream(weir, block.pointer, side));
        WITH_RETRY(weir_free_unjoined(weir, block.pointer));
    }
    join(stream, side);
    machine_graph *graph = close_capture(stream);
    m->graph_launch(m, graph, plain_stream());
    m->graph_destroy(m, graph);
    WITH_RETRY(weir_private_release(pool));
    WITH_RETRY(weir_private_trim(weir, 0));
}

static void pass_on_an_unjoined_buffer(void)
{
    weir_stream streams[] = {plain_stream(), plain_stream()};
    weir_stream reader = plain_stream();
    for (size_t i = 0; i < 3; i++) {
        void *pointer = NULL;
        WITH_RETRY(weir_comm_alloc(default_pool(), BIG, streams[i % 2], &pointer));
        read_late(paint(pointer, BIG, streams[i % 2]), reader, streams[i % 2]);
        WITH_RETRY(weir_free_unjoined(weir, pointer));
    }
}

/* Says whether the program made enough calls to meet the fault. */
static bool run_with_fault(void (*program)(void), uint64_t skip, uint64_t count)
{
    start(PATIENT);
    mirror_start();
    OK(weir_sim_fail(m->sim, failing_call, skip, count, failing_status));
    program();
    bool met = weir_sim_calls(m->sim, failing_call) > skip;
    OK(weir_sim_fail(m->sim, failing_call, 0, 0, failing_status));
    OK(weir_trim(weir, 0, WEIR_TRIM_WAIT));
    CHECK_EQ(GAUGE(RESERVED_BYTES) + PRIVATE_GAUGE(RESERVED_BYTES), 0);
    finish();
    return met;
}

/* Fails the k-th call for every k: once, and then from there on until Weir reports it. */
static void fail_each(const char *call, weir_status status, void (*program)(void))
{
    failing_call = call;
    failing_status = status;
    uint64_t k = 0;
    while (run_with_fault(program, k, 1) && run_with_fault(program, k, 1000))
        k++;
    CHECK_GE(k, 1);
}

static void fail_each_with_memory(const char *call)
{
    fail_each(call, WEIR_ERROR_CUDA, grow);
    fail_each(call, WEIR_ERROR_CUDA, move_pages);
    fail_each(call, WEIR_ERROR_OUT_OF_MEMORY, grow);
    fail_each(call, WEIR_ERROR_OUT_OF_MEMORY, move_pages);
    fail_each(call, WEIR_ERROR_CUDA, repeat_a_move);
    fail_each(call, WEIR_ERROR_OUT_OF_MEMORY, repeat_a_move);
}

static void fail_each_with_events(const char *call)
{
    fail_each(call, WEIR_ERROR_CUDA, grow);
    fail_each(call, WEIR_ERROR_CUDA, move_pages);
    fail_each(call, WEIR_ERROR_CUDA, take_fences);
    fail_each(call, WEIR_ERROR_CUDA, communicate);
}

SIM_BEHAVIOUR(faults, any_create_may_fail)
{
    fail_each_with_memory("cuMemCreate");
}

SIM_BEHAVIOUR(faults, any_map_may_fail)
{
    fail_each_with_memory("cuMemMap");
}

SIM_BEHAVIOUR(faults, any_set_access_may_fail)
{
    fail_each_with_memory("cuMemSetAccess");
}

SIM_BEHAVIOUR(faults, any_address_reservation_may_fail)
{
    fail_each_with_memory("cuMemAddressReserve");
}

LONG_SIM_BEHAVIOUR(faults, any_call_that_undoes_a_view_may_fail)
{
    static const char *const calls[] = {"cuMemUnmap", "cuMemAddressFree", "cuMemRelease"};
    for (size_t i = 0; i < LENGTH(calls); i++)
        fail_each(calls[i], WEIR_ERROR_CUDA, repeat_a_move_and_trim);
}

SIM_BEHAVIOUR(faults, any_event_creation_may_fail)
{
    fail_each_with_events("cuEventCreate");
}

SIM_BEHAVIOUR(faults, any_event_record_may_fail)
{
    fail_each_with_events("cuEventRecord");
}

SIM_BEHAVIOUR(faults, any_context_fence_may_fail)
{
    fail_each("cuCtxRecordEvent", WEIR_ERROR_CUDA, take_fences);
}

SIM_BEHAVIOUR(faults, any_stream_wait_may_fail)
{
    fail_each("cuStreamWaitEvent", WEIR_ERROR_CUDA, communicate);
}

SIM_BEHAVIOUR(faults, any_segment_or_registration_may_fail)
{
    fail_each("ncclMemAlloc", WEIR_ERROR_NCCL, communicate);
    fail_each("ncclMemAlloc", WEIR_ERROR_OUT_OF_MEMORY, communicate);
    fail_each("ncclCommRegister", WEIR_ERROR_NCCL, communicate);
    fail_each("ncclCommDeregister", WEIR_ERROR_NCCL, communicate);
}

SIM_BEHAVIOUR(faults, any_call_for_a_private_segment_may_fail)
{
    static const char *const calls[] = {"cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess"};
    for (size_t i = 0; i < LENGTH(calls); i++) {
        fail_each(calls[i], WEIR_ERROR_CUDA, run_a_graph);
        fail_each(calls[i], WEIR_ERROR_OUT_OF_MEMORY, run_a_graph);
    }
}

SIM_BEHAVIOUR(faults, any_call_on_a_private_pools_streams_and_fences_may_fail)
{
    static const char *const calls[] = {"cuEventCreate", "cuEventRecord", "cuCtxRecordEvent",
                                        "cuEventQuery",  "cuStreamGetId", "cuStreamIsCapturing"};
    for (size_t i = 0; i < LENGTH(calls); i++)
        fail_each(calls[i], WEIR_ERROR_CUDA, run_a_graph);
}

SIM_BEHAVIOUR(faults, any_call_that_passes_on_an_unjoined_buffer_may_fail)
{
    fail_each("cuEventCreate", WEIR_ERROR_CUDA, pass_on_an_unjoined_buffer);
    fail_each("cuCtxRecordEvent", WEIR_ERROR_CUDA, pass_on_an_unjoined_buffer);
    fail_each("cuStreamWaitEvent", WEIR_ERROR_CUDA, pass_on_an_unjoined_buffer);
}

/* A lost device cannot be cleared up, so this behaviour has a simulator and an allocator of its own. */
SIM_BEHAVIOUR(faults, a_sticky_error_ends_the_wait_keeps_the_block_and_spares_other_devices)
{
    weir_sim *sim = NULL;
    weir_allocator *allocator = NULL;
    weir_stream side = NULL;
    weir_sim_gate *gate = NULL;
    void *pointer = NULL;
    OK(weir_sim_create(&(weir_sim_config){.struct_size = sizeof(weir_sim_config), .devices = 2}, &sim));
    OK(weir_create_simulated(sim, PATIENT ",limit:256MiB", &allocator));
    OK(weir_sim_stream_create(sim, 0, false, &side));
    OK(weir_alloc(allocator, 0, BIG, side, &pointer));
    OK(weir_sim_gate_close(sim, side, &gate));
    OK(weir_free(allocator, pointer, side));

    OK(weir_sim_fail(sim, "cuEventQuery", 5, 1, WEIR_ERROR_DEVICE_LOST));
    REFUSED(weir_alloc(allocator, 0, BIG, NULL, &pointer), WEIR_ERROR_DEVICE_LOST, "cuEventQuery");
    CHECK(pointer == NULL);
    REFUSED(weir_alloc(allocator, 0, BIG, NULL, &pointer), WEIR_ERROR_DEVICE_LOST, NULL);
    REFUSED(weir_trim(allocator, 0, WEIR_TRIM_WAIT), WEIR_ERROR_DEVICE_LOST, NULL);
    OK(weir_check(allocator, 0));
    OK(weir_alloc(allocator, 1, BIG, NULL, &pointer));
    OK(weir_free(allocator, pointer, NULL));

    REFUSED(weir_destroy(allocator), WEIR_ERROR_DEVICE_LOST, NULL);
    CHECK_EQ(weir_sim_used_bytes(sim, 1), 0);
    CHECK_EQ(weir_sim_findings(sim, WEIR_SIM_ANY_FINDING), 0);
    weir_sim_destroy(sim);
}
