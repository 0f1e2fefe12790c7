/* Streams: declared uses, identity, retention, the special handles, and the event cache. */
#include "behaviour.h"

SUITE(streams);

#define PER_THREAD_STREAM ((weir_stream)(uintptr_t)2)

/* A copy waits on a side stream while its source is freed, and the source's successor is overwritten. */
static void overwrite_the_source_of_a_late_copy(size_t size, bool guarded)
{
    start(HASTY);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block copy = take(size, side);
    struct block source = take(size, compute);
    join(side, compute);
    machine_gate *gate = stall(side);
    m->copy(m, side, copy.pointer, source.pointer, size);
    copy.value = source.value;
    if (guarded)
        OK(weir_record_stream(weir, source.pointer, side));
    OK(weir_free(weir, source.pointer, compute));
    take(size, compute);
    m->stream_synchronize(m, compute);
    resume(gate);
    verify(copy, side);
}

BEHAVIOUR(streams, a_late_copy_on_a_recorded_stream_reads_intact_bytes)
{
    overwrite_the_source_of_a_late_copy(BIG, true);
    finish();
    overwrite_the_source_of_a_late_copy(4 * KIB, true);
}

BEHAVIOUR(streams, the_same_late_copy_is_corrupted_when_its_stream_is_not_recorded)
{
    overwrite_the_source_of_a_late_copy(BIG, false);
    demand_corruption();
}

BEHAVIOUR(streams, a_recorded_stream_is_fenced_at_the_free_not_at_the_record)
{
    start(PATIENT);
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    struct block block = take(BIG, compute);
    OK(weir_record_stream(weir, block.pointer, side));
    join(side, compute);
    m->delay(m, side, A_WHILE);
    verify(block, side);
    give_back(block, compute);
    give_back(take(BIG, compute), compute);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(streams, a_block_is_held_for_every_recorded_stream)
{
    start(HASTY);
    weir_stream compute = new_stream();
    weir_stream readers[6];
    for (size_t i = 0; i < LENGTH(readers); i++)
        readers[i] = new_stream();
    struct block block = take(BIG, compute);
    stall(readers[3]);
    for (size_t i = 0; i < LENGTH(readers); i++) {
        join(readers[i], compute);
        verify(block, readers[i]);
        OK(weir_record_stream(weir, block.pointer, readers[i]));
        OK(weir_record_stream(weir, block.pointer, readers[i]));
    }
    give_back(block, compute);
    CHECK_EQ(GAUGE(LIVE_BYTES), 0);
    CHECK_EQ(GAUGE(ACTIVE_BYTES), BIG);
    take(BIG, readers[0]);
    m->stream_synchronize(m, readers[0]);
}

BEHAVIOUR(streams, a_recorded_stream_that_was_retained_may_end_before_the_free)
{
    start(PATIENT);
    weir_stream compute = new_stream();
    weir_stream side = retained_stream();
    struct block block = take(BIG, compute);
    OK(weir_record_stream(weir, block.pointer, side));
    join(side, compute);
    m->delay(m, side, A_WHILE);
    verify(block, side);
    OK(weir_release_stream(weir, 0, side));
    destroy_stream(side);
    give_back(block, compute);
    give_back(take(BIG, compute), compute);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(streams, many_short_lived_streams_share_a_buffer_or_two_of_a_crowded_card)
{
    start_crowded(4, "wait_timeout:10s");
    for (int i = 0; i < 32; i++) {
        weir_stream stream = plain_stream();
        give_back(take(GIB, stream), stream);
        destroy_stream(stream);
    }
    CHECK_LE(PEAK(RESERVED_BYTES), 2 * GIB + MARGIN);
}

BEHAVIOUR(streams, a_new_stream_with_the_handle_of_a_destroyed_one_inherits_nothing)
{
    start_crowded(1, PATIENT);
    weir_stream old = plain_stream();
    free_behind_delay(BIG, old);
    destroy_stream(old);
    weir_stream heir = new_stream();
    CHECK(heir == old || !m->sim);
    give_back(take(BIG, heir), heir);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(streams, a_retained_stream_records_no_event_while_it_is_alone)
{
    start(NULL);
    weir_stream stream = retained_stream();
    give_back(take(BIG, stream), stream);
    for (size_t i = 1; i <= 200; i++) {
        give_back(take(i * MIB, stream), stream);
        give_back(take(i * 16, stream), stream);
    }
    CHECK_EQ(COUNTER(EVENT_RECORDS), 0);
}

BEHAVIOUR(streams, retention_nests_and_the_last_release_takes_the_last_fence)
{
    start_crowded(1, PATIENT);
    weir_stream stream = retained_stream();
    weir_stream other = new_stream();
    OK(weir_retain_stream(weir, 0, stream));
    OK(weir_release_stream(weir, 0, stream));
    free_behind_delay(BIG, stream);
    CHECK_EQ(COUNTER(EVENT_RECORDS), 0);
    OK(weir_release_stream(weir, 0, stream));
    CHECK_GE(COUNTER(EVENT_RECORDS), 1);
    destroy_stream(stream);
    give_back(take(BIG, other), other);
    CHECK_PEAK_FITS(1);
}

static void free_on_own_stream(void *unused)
{
    (void)unused;
    free_behind_delay(BIG, PER_THREAD_STREAM);
}

static void take_on_own_stream(void *unused)
{
    (void)unused;
    give_back(take(BIG, PER_THREAD_STREAM), PER_THREAD_STREAM);
}

BEHAVIOUR(streams, the_per_thread_handle_is_another_stream_on_each_thread)
{
    start_crowded(1, PATIENT);
    on_another_thread(free_on_own_stream, NULL);
    take_on_own_stream(NULL);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(streams, a_per_thread_stream_cannot_be_retained_since_no_other_thread_could_fence_it)
{
    start_crowded(1, PATIENT);
    REFUSED(weir_retain_stream(weir, 0, PER_THREAD_STREAM), WEIR_ERROR_INVALID_ARGUMENT, "per-thread");
    free_behind_delay(BIG, PER_THREAD_STREAM);
    on_another_thread(take_on_own_stream, NULL);
    CHECK_PEAK_FITS(1);
}

static void free_elsewhere(void *argument)
{
    struct block *block = argument;
    weir_stream stream = plain_stream();
    weir_status status = weir_free(weir, block->pointer, stream);
    CHECK_EQ(GAUGE(LIVE_BLOCKS), status == WEIR_OK ? 0 : 1);
    give_back(take(BIG, stream), stream);
}

/* Whether Weir refuses a call or copes is its choice. Fencing the freeing thread's own stream is not. */
BEHAVIOUR(streams, a_recorded_per_thread_stream_is_not_mistaken_for_that_of_the_freeing_thread)
{
    start(HASTY);
    struct block block = take(BIG, PER_THREAD_STREAM);
    settle();
    weir_status status = weir_record_stream(weir, block.pointer, PER_THREAD_STREAM);
    if (status != WEIR_OK) {
        REFUSED(status, WEIR_ERROR_INVALID_ARGUMENT, "per-thread");
        return;
    }
    m->delay(m, PER_THREAD_STREAM, A_WHILE);
    verify(block, PER_THREAD_STREAM);
    on_another_thread(free_elsewhere, &block);
}

BEHAVIOUR(streams, the_legacy_stream_is_one_stream_under_both_its_handles)
{
    start(PATIENT);
    free_behind_gate(BIG, NULL);
    void *pointer = NULL;
    OK(weir_alloc(weir, 0, BIG, (weir_stream)(uintptr_t)1, &pointer));
    give_back(paint(pointer, BIG, NULL), NULL);
    CHECK_EQ(COUNTER(HOST_WAITS), 0);
    CHECK_PEAK_FITS(1);
}

/* An event on the legacy stream now would come after the stalled stream's gate, and the bystander after it.
 */
static void want_a_legacy_block_late(uint64_t legacy_delay)
{
    start(HASTY);
    weir_stream stalled = stream_on(0, true);
    weir_stream bystander = stream_on(0, true);
    weir_stream taker = new_stream();
    OK(weir_retain_stream(weir, 0, NULL));
    struct block block = take(BIG, NULL);
    m->delay(m, NULL, legacy_delay);
    give_back(block, NULL);
    stall(stalled);
    take(BIG, taker);
    m->delay(m, bystander, 1);
    m->stream_synchronize(m, bystander);
    finish();
}

BEHAVIOUR(streams, the_legacy_stream_gains_no_dependency_from_a_late_record)
{
    want_a_legacy_block_late(0);
    want_a_legacy_block_late(A_WHILE);
}

BEHAVIOUR(streams, blocks_of_a_retained_legacy_stream_reach_other_streams)
{
    start_crowded(1, PATIENT);
    weir_stream taker = new_stream();
    OK(weir_retain_stream(weir, 0, NULL));
    free_behind_delay(BIG, NULL);
    give_back(take(BIG, taker), taker);
    CHECK_PEAK_FITS(1);
}

struct errand {
    int device;
    weir_stream stream, side;
    machine_event *ready;
    struct block block;
};

static void leave_events_and_a_block(void *argument)
{
    struct errand *errand = argument;
    for (int i = 0; i < 2; i++) {
        void *pointer = NULL;
        OK(weir_free(weir, errand->block.pointer, errand->stream));
        OK(weir_alloc(weir, errand->device, BIG, errand->stream, &pointer));
        errand->block = paint(pointer, BIG, errand->stream);
        m->event_record(m, errand->ready, errand->stream);
        m->event_wait(m, errand->side, errand->ready);
        m->delay(m, errand->side, MS);
        verify(errand->block, errand->side);
        OK(weir_record_stream(weir, pointer, errand->side));
    }
}

static void free_the_block(void *argument)
{
    struct errand *errand = argument;
    give_back(errand->block, errand->stream);
    errand->block.pointer = NULL;
}

static void run_errands_on_short_lived_threads(int devices)
{
    struct errand errands[2];
    for (int i = 0; i < devices; i++)
        errands[i] = (struct errand){i, stream_on(i, false), stream_on(i, false), m->event_create(m, i), {0}};
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < devices; i++)
            on_another_thread(leave_events_and_a_block, &errands[i]);
        for (int i = 0; i < devices; i++)
            on_another_thread(free_the_block, &errands[i]);
    }
    for (int i = 0; i < devices; i++)
        CHECK_GE(read_counter(weir, i, WEIR_POOL_COMPUTE, WEIR_COUNTER_EVENTS_CREATED), 1);
    CHECK_PEAK_FITS(1);
}

BEHAVIOUR(streams, events_outlive_the_thread_that_made_them)
{
    start(PATIENT);
    run_errands_on_short_lived_threads(1);
}

SIM_BEHAVIOUR(streams, events_belong_to_the_device_of_their_block_whichever_thread_frees)
{
    start_simulated((weir_sim_config){.devices = 2}, PATIENT);
    run_errands_on_short_lived_threads(2);
}

/* The gates keep all of a step's events in use at once, however fast the device is. */
static void ping_pong(weir_stream compute, weir_stream side, int steps)
{
    machine_event *ready = m->event_create(m, 0);
    for (int step = 0; step < steps; step++) {
        machine_gate *gates[] = {stall(compute), stall(side)};
        for (int i = 0; i < 4; i++) {
            struct block block = take(8 * MIB, compute);
            m->event_record(m, ready, compute);
            m->event_wait(m, side, ready);
            verify(block, side);
            OK(weir_record_stream(weir, block.pointer, side));
            give_back(block, compute);
        }
        resume(gates[0]);
        resume(gates[1]);
        settle();
    }
}

BEHAVIOUR(streams, a_steady_state_makes_no_event_and_leaves_no_error_behind)
{
    start("wait_timeout:0");
    weir_stream compute = new_stream();
    weir_stream side = new_stream();
    ping_pong(compute, side, 100);
    uint64_t events = COUNTER(EVENTS_CREATED);
    uint64_t records = COUNTER(EVENT_RECORDS);
    REFUSED(weir_configure(weir, "sentinel:1"), WEIR_ERROR_INVALID_OPTION, "sentinel");
    ping_pong(compute, side, 200);
    CHECK_MENTIONS(weir_last_error(), "sentinel");
    CHECK_GE(COUNTER(EVENT_RECORDS), records + 200);
    CHECK_EQ(COUNTER(EVENTS_CREATED), events);
    if (m->sim) {
        CHECK_EQ(weir_sim_calls(m->sim, "cuEventCreate"), events);
        CHECK_EQ(weir_sim_calls(m->sim, "cuEventDestroy"), 0);
    }
}

BEHAVIOUR(streams, a_plain_stream_that_is_alone_does_not_pile_up_events)
{
    start(NULL);
    weir_stream stream = plain_stream();
    for (int i = 1; i <= 5000; i++) {
        give_back(take(MIB, stream), stream);
        if (i % 10 == 0)
            m->stream_synchronize(m, stream);
    }
    CHECK_LE(COUNTER(EVENTS_CREATED), 500);
}
