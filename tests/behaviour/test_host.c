/* A pinned host buffer is reused only once nothing can touch it, and a mistake is named. */
#include "behaviour.h"
#include "host_steps.h"

#include <sys/wait.h>
#include <unistd.h>

SUITE(host);

static const size_t both_sizes[] = {4 * KIB, LARGE};

BEHAVIOUR(host, kernels_and_the_host_see_each_others_words)
{
    start_host(NULL);
    weir_stream stream = new_stream();
    for (size_t size = 4; size <= 4 * LARGE; size *= 13) {
        struct block source = pin(size);
        struct block target = pin(size);
        struct block on_device = take(size, stream);
        m->copy(m, stream, on_device.pointer, source.pointer, size);
        m->copy(m, stream, target.pointer, on_device.pointer, size);
        OK(weir_host_free(weir, source.pointer, 0, stream));
        OK(weir_free(weir, on_device.pointer, stream));
        m->stream_synchronize(m, stream);
        target.value = source.value;
        unpin(target);
    }
    CHECK_EQ(HOST_GAUGE(LIVE_BYTES), 0);
}

static void free_on_last_stream(struct block block, weir_stream stream)
{
    OK(weir_host_free(weir, block.pointer, 0, stream));
}

static void free_after_recording(struct block block, weir_stream stream)
{
    OK(weir_host_record_stream(weir, block.pointer, 0, stream));
    OK(weir_host_free_recorded(weir, block.pointer));
}

static void free_elsewhere_after_recording(struct block block, weir_stream stream)
{
    OK(weir_host_record_stream(weir, block.pointer, 0, stream));
    OK(weir_host_free(weir, block.pointer, 0, NULL));
}

static void free_unjoined(struct block block, weir_stream stream)
{
    (void)stream;
    OK(weir_host_free_unjoined(weir, block.pointer));
}

static void check_held_until_read(void (*free_it)(struct block, weir_stream), weir_stream stream)
{
    for (size_t i = 0; i < LENGTH(both_sizes); i++) {
        stock_up(2, both_sizes[i]);
        struct block first = pin(both_sizes[i]);
        machine_gate *gate = stall(stream);
        verify(first, stream);
        free_it(first, stream);
        struct block second = pin(both_sizes[i]);
        CHECK(!overlap(first, second));
        CHECK_EQ(HOST_GAUGE(ACTIVE_BLOCKS), 2);
        resume(gate);
        settle();
        unpin(pin(LARGE)); /* gives a late fence its event, which a GPU takes a moment to reach */
        settle();
        struct block third = pin(both_sizes[i]);
        CHECK(third.pointer == first.pointer);
        unpin(second);
        unpin(third);
    }
}

BEHAVIOUR(host, a_freed_buffer_is_held_until_its_last_stream_has_read_it)
{
    start_host(NULL);
    check_held_until_read(free_on_last_stream, new_stream());
}

BEHAVIOUR(host, a_freed_buffer_is_held_until_a_recorded_stream_has_read_it)
{
    start_host(NULL);
    check_held_until_read(free_after_recording, new_stream());
    check_held_until_read(free_elsewhere_after_recording, new_stream());
}

BEHAVIOUR(host, an_unjoined_free_covers_a_stream_that_weir_has_never_seen)
{
    start_host(NULL);
    check_held_until_read(free_unjoined, plain_stream());
}

BEHAVIOUR(host, without_the_context_fence_an_unjoined_free_is_held_until_a_trim)
{
    start_host("context_fence:off");
    weir_stream unseen = plain_stream();
    stock_up(2, 4 * KIB);
    struct block first = pin(4 * KIB);
    m->delay(m, unseen, 10 * MS);
    verify(first, unseen);
    free_unjoined(first, NULL);
    struct block second = pin(4 * KIB), third = pin(4 * KIB);
    CHECK(!overlap(first, second) && !overlap(first, third));
    unpin(second);
    unpin(third);
    OK(weir_host_trim(weir));
    CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), 0);
}

static void read_and_free_unjoined(size_t size, weir_stream reader)
{
    struct block block = pin(size);
    m->delay(m, reader, MS);
    verify(block, reader);
    free_unjoined(block, NULL);
}

SIM_BEHAVIOUR(host, without_the_context_fence_no_allocation_hangs_on_a_stream_that_weir_has_never_seen)
{
    start_host("context_fence:off");
    weir_stream unseen = plain_stream();
    stall(unseen);
    for (int i = 0; i < 100; i++)
        read_and_free_unjoined(i % 2 ? 4 * LARGE : LARGE / 2, unseen);
    CHECK_EQ(HOST_GAUGE(ACTIVE_BLOCKS), 100);
}

/* The simulated host has 128 GiB. */
SIM_BEHAVIOUR(host, without_the_context_fence_unjoined_frees_take_no_more_of_the_host_than_they_leave)
{
    start_host("context_fence:off");
    weir_stream unseen = plain_stream();
    for (int i = 0; i < 200; i++)
        read_and_free_unjoined(GIB, unseen);
    CHECK_EQ(HOST_PEAK(RESERVED_BYTES), 64 * GIB);
    CHECK_EQ(HOST_COUNTER(MAP_CALLS), 64);
}

SIM_BEHAVIOUR(host, without_the_context_fence_a_caller_that_may_wait_gathers_few_unjoined_frees)
{
    start_host("context_fence:off");
    weir_stream unseen = plain_stream();
    for (int i = 0; i < 100; i++) {
        OK(weir_host_reclaim_unjoined(weir));
        read_and_free_unjoined(i % 2 ? 4 * LARGE : LARGE / 2, unseen);
    }
    CHECK_LE(HOST_PEAK(RESERVED_BYTES), 400 * MIB);
}

SIM_BEHAVIOUR(host, with_the_context_fence_reclaiming_never_waits)
{
    start_host(HASTY);
    weir_stream unseen = plain_stream();
    stall(unseen);
    read_and_free_unjoined(GIB, unseen);
    OK(weir_host_reclaim_unjoined(weir));
    CHECK_EQ(HOST_GAUGE(ACTIVE_BYTES), GIB);
}

static weir_sim_graph *capture_a_reader(struct block block, weir_stream stream)
{
    weir_sim_graph *graph = NULL;
    OK(weir_sim_capture_begin(m->sim, stream));
    verify(block, stream);
    OK(weir_sim_capture_end_graph(m->sim, stream, &graph));
    return graph;
}

SIM_BEHAVIOUR(host, a_buffer_that_a_graph_reads_unannounced_is_kept_until_its_last_replay_has_ended)
{
    start_host(NULL);
    weir_stream stream = new_stream();
    struct block block = pin(2 * LARGE);
    weir_sim_graph *graph = capture_a_reader(block, stream);
    unpin(block);
    for (size_t i = 1; i < 5; i++)
        unpin(pin(i * LARGE));
    CHECK_EQ(HOST_GAUGE(ACTIVE_BYTES), 2 * LARGE);
    m->delay(m, stream, MS);
    OK(weir_sim_graph_launch(m->sim, graph, stream));
    OK(weir_sim_graph_destroy(m->sim, graph));
    unpin(pin(2 * LARGE));
    settle();
    unpin(pin(LARGE));
    CHECK_EQ(HOST_GAUGE(ACTIVE_BYTES), 0);
}

SIM_BEHAVIOUR(host, a_graph_loses_its_freed_buffers_at_a_trim_or_the_limit)
{
    start_host("host_limit:16MiB");
    weir_stream stream = new_stream();
    struct block block = pin(2 * LARGE);
    weir_sim_graph *first = capture_a_reader(block, stream);
    unpin(block);
    block = pin(2 * LARGE);
    weir_sim_graph *second = capture_a_reader(block, stream);
    unpin(block);
    CHECK_EQ(HOST_GAUGE(ACTIVE_BYTES), 2 * LARGE);
    OK(weir_host_trim_idle(weir));
    CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), 0);
    OK(weir_sim_graph_destroy(m->sim, first));
    OK(weir_sim_graph_destroy(m->sim, second));
}

BEHAVIOUR(host, a_reader_that_is_not_declared_reads_the_next_buffer)
{
    start_host(NULL);
    weir_stream stream = new_stream();
    struct block first = pin(4 * KIB);
    stall(stream);
    verify(first, stream);
    OK(weir_host_free_recorded(weir, first.pointer));
    CHECK(pin(4 * KIB).pointer == first.pointer);
    demand_corruption();
    if (m->sim)
        CHECK_EQ(weir_sim_findings(m->sim, WEIR_SIM_RACE), 1);
}

BEHAVIOUR(host, a_stalled_stream_holds_back_only_its_own_buffers)
{
    start_host(NULL);
    weir_stream stalled = new_stream();
    weir_stream running = new_stream();
    struct block held = pin(4 * KIB);
    struct block passed = pin(4 * KIB);
    stall(stalled);
    free_on_last_stream(held, stalled);
    verify(passed, running);
    free_on_last_stream(passed, running);
    m->stream_synchronize(m, running);
    CHECK(pin(4 * KIB).pointer == passed.pointer);
}

BEHAVIOUR(host, the_last_stream_may_be_destroyed_after_the_free)
{
    start_host(NULL);
    weir_stream stream = plain_stream();
    struct block block = pin(4 * KIB);
    m->delay(m, stream, 10 * MS);
    verify(block, stream);
    free_on_last_stream(block, stream);
    destroy_stream(stream);
    OK(weir_host_trim(weir));
    CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), 0);
}

BEHAVIOUR(host, an_idle_trim_skips_a_buffer_behind_work_that_waits_for_this_thread)
{
    start_host(NULL);
    weir_stream stream = new_stream();
    struct block block = pin(LARGE);
    machine_gate *gate = stall(stream);
    verify(block, stream);
    free_on_last_stream(block, stream);
    OK(weir_host_trim_idle(weir));
    CHECK_EQ(HOST_GAUGE(ACTIVE_BYTES), LARGE);
    resume(gate);
    m->stream_synchronize(m, stream);
    OK(weir_host_trim_idle(weir));
    CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), 0);
}

SIM_BEHAVIOUR(host, streams_of_other_devices_hold_a_buffer_too)
{
    start_host_simulated((weir_sim_config){.devices = 3}, NULL);
    weir_stream recorded = stream_on(1, false);
    weir_stream unseen = stream_on(2, false);
    struct block first = pin(4 * KIB);
    struct block second = pin(4 * KIB);
    stall(recorded);
    stall(unseen);
    verify(first, recorded);
    verify(second, unseen);
    REFUSED(weir_host_record_stream(weir, first.pointer, 0, recorded), WEIR_ERROR_INVALID_DEVICE, "device 1");
    OK(weir_host_record_stream(weir, first.pointer, 1, recorded));
    free_on_last_stream(first, NULL);
    free_unjoined(second, NULL);
    m->nap(m, 100);
    struct block third = pin(4 * KIB);
    CHECK(!overlap(third, first) && !overlap(third, second));
}

SIM_BEHAVIOUR(host, memory_is_locked_on_a_device_that_has_started)
{
    start_host_simulated((weir_sim_config){.devices = 3}, NULL);
    OK(weir_set_limit(weir, 2, 0));
    free_unjoined(pin(LARGE), NULL);
    CHECK_EQ(weir_sim_calls(m->sim, "cuDevicePrimaryCtxRetain"), 1);
}

BEHAVIOUR(host, buffers_come_and_go_during_a_capture_without_harming_it)
{
    start_host(NULL);
    weir_stream capturing = retained_stream();
    weir_stream side = new_stream();
    struct block recorded = pin(4 * KIB);
    OK(weir_host_record_stream(weir, recorded.pointer, 0, capturing));
    unpin(pin(LARGE));
    m->capture_begin(m, capturing);
    m->delay(m, capturing, 1);
    REFUSED(weir_host_free(weir, recorded.pointer, 0, capturing), WEIR_ERROR_CAPTURING, "capturing");
    OK(weir_host_free_recorded(weir, recorded.pointer));
    free_unjoined(pin(4 * KIB), NULL);
    free_on_last_stream(pin(2 * LARGE), side);
    free_unjoined(pin(3 * LARGE), NULL);
    unpin(pin(8 * KIB));
    OK(weir_host_trim_idle(weir));
    OK(weir_host_trim(weir));
    CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), 0);
    CHECK(m->capture_end(m, capturing));
}

static void check_refused_everywhere(void *pointer, const char *words)
{
    REFUSED(weir_host_free(weir, pointer, 0, NULL), WEIR_ERROR_INVALID_POINTER, words);
    REFUSED(weir_host_free_recorded(weir, pointer), WEIR_ERROR_INVALID_POINTER, words);
    REFUSED(weir_host_free_unjoined(weir, pointer), WEIR_ERROR_INVALID_POINTER, words);
    REFUSED(weir_host_record_stream(weir, pointer, 0, NULL), WEIR_ERROR_INVALID_POINTER, words);
}

BEHAVIOUR(host, double_foreign_and_interior_pointers_are_named)
{
    start_host(NULL);
    int local = 0;
    check_refused_everywhere(&local, "foreign");
    for (size_t i = 0; i < LENGTH(both_sizes); i++) {
        struct block block = pin(both_sizes[i]);
        struct block pending = pin(both_sizes[i]);
        check_refused_everywhere((char *)block.pointer + 512, "interior pointer, 512 bytes");
        REFUSED(weir_free(weir, block.pointer, NULL), WEIR_ERROR_INVALID_POINTER, "foreign");
        unpin(block);
        free_unjoined(pending, NULL);
        check_refused_everywhere(block.pointer, "double free");
        check_refused_everywhere(pending.pointer, "double free");
    }
    check_refused_everywhere(take(KIB, NULL).pointer, "foreign");
}

BEHAVIOUR(host, bad_arguments_change_nothing)
{
    start_host(NULL);
    void *pointer = &pointer;
    OK(weir_host_trim(weir));
    OK(weir_host_alloc(weir, 0, &pointer));
    CHECK(pointer == NULL);
    OK(weir_host_free(weir, NULL, 0, NULL));
    BAD_ARGUMENT(weir_host_alloc(NULL, 1, &pointer), "allocator");
    BAD_ARGUMENT(weir_host_alloc(weir, 1, NULL), "pointer");
    BAD_ARGUMENT(weir_host_stats_read(weir, NULL), "stats");
    REFUSED(weir_host_alloc(weir, SIZE_MAX, &pointer), WEIR_ERROR_OUT_OF_MEMORY, "so large");
    struct block block = pin(KIB);
    REFUSED(weir_host_free(weir, block.pointer, 4096, NULL), WEIR_ERROR_INVALID_DEVICE, "4096");
    REFUSED(weir_host_record_stream(weir, block.pointer, -1, NULL), WEIR_ERROR_INVALID_DEVICE, "-1");
    unpin(block);
}

BEHAVIOUR(host, a_buffer_is_found_from_any_of_its_bytes)
{
    start_host(NULL);
    void *found = NULL;
    size_t size = 0;
    struct block block = pin(1000);
    OK(weir_host_find(weir, (char *)block.pointer + 999, &found, &size));
    CHECK(found == block.pointer && size == 1000);
    OK(weir_host_find(weir, (char *)block.pointer + 1000, &found, &size));
    CHECK(found == NULL && size == 0);
    unpin(block);
    OK(weir_host_find(weir, block.pointer, &found, &size));
    CHECK(found == NULL);
}

BEHAVIOUR(host, the_gauges_follow_buffers_and_leave_the_devices_alone)
{
    start_host(NULL);
    CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), 0);
    struct block small = pin(1000);
    struct block large = pin(LARGE + 4);
    CHECK_EQ(read_host_gauge(WEIR_GAUGE_REQUESTED_BYTES, WEIR_SIZES_SMALL, WEIR_CURRENT), 1000);
    CHECK_EQ(read_host_gauge(WEIR_GAUGE_LIVE_BYTES, WEIR_SIZES_LARGE, WEIR_CURRENT), LARGE + 512);
    CHECK_EQ(HOST_GAUGE(HANDLES), 2);
    CHECK_EQ(HOST_COUNTER(MAP_CALLS), 2);
    if (m->sim)
        CHECK_EQ(HOST_GAUGE(RESERVED_BYTES), weir_sim_locked_bytes(m->sim));
    CHECK_EQ(read_gauge(weir, 0, WEIR_POOL_ALL, WEIR_GAUGE_RESERVED_BYTES, WEIR_SIZES_ALL, WEIR_PEAK), 0);
    unpin(large);
    CHECK_EQ(HOST_PEAK(LIVE_BLOCKS), 2);
    OK(weir_host_reset_peaks(weir));
    OK(weir_host_reset_totals(weir));
    CHECK_EQ(HOST_PEAK(LIVE_BLOCKS), 1);
    CHECK_EQ(HOST_COUNTER(MAP_CALLS), 0);
    unpin(small);
}

SIM_BEHAVIOUR(host, a_forked_child_may_free_and_is_refused_the_rest)
{
    /* At a fork jemalloc takes more locks than the 64 that TSan can follow. */
    start_host(UNDER_TSAN ? "jemalloc_library:none" : NULL);
    struct block block = pin(KIB);
    uint64_t calls = weir_sim_calls(m->sim, NULL);
    pid_t child = fork();
    if (child == 0) {
        void *pointer = NULL;
        bool right = weir_host_free_unjoined(weir, block.pointer) == WEIR_OK &&
                     weir_host_free(weir, block.pointer, 0, NULL) == WEIR_OK &&
                     weir_host_alloc(weir, KIB, &pointer) == WEIR_ERROR_INVALID_STATE &&
                     weir_host_trim(weir) == WEIR_ERROR_INVALID_STATE &&
                     weir_sim_calls(m->sim, NULL) == calls;
        _exit(!right);
    }
    int status = 1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    unpin(block);
}
