/* Which collectives are eligible for zero-copy, and windows. */
#include <pthread.h>

#include "tests/sim/pair.h"

PAIR_SUITE(zero_copy);

typedef weir_status (*collective)(weir_sim *sim, weir_comm comm, weir_stream stream, const void *from,
                                  void *to, size_t size);

Test(zero_copy, each_collective_has_its_own_buffers_that_must_be_registered)
{
    static const struct {
        collective call;
        bool needs_from, needs_to;
    } rules[] = {{weir_sim_all_reduce, true, true},
                 {weir_sim_all_gather, false, true},
                 {weir_sim_reduce_scatter, true, false}};
    char *plain[] = {new_memory(0, PAGE), new_memory(1, PAGE)};
    register_on(0, SEGMENT);
    register_on(1, SEGMENT);
    int eligible = 0;
    for (int i = 0; i < 12; i++) {
        bool from = i & 1, to = i & 2;
        for (int rank = 0; rank < 2; rank++)
            OK(rules[i / 4].call(sim, comms[rank], streams[rank], (from ? segments : plain)[rank],
                                 (to ? segments : plain)[rank] + 512, 64));
        eligible += (from || !rules[i / 4].needs_from) && (to || !rules[i / 4].needs_to);
        COUNTED(i + 1, eligible, 0);
    }
    cr_assert_eq(eligible, 5);
    SILENT();
}

Test(zero_copy, offsets_matter_only_in_the_buffers_that_count)
{
    register_on(0, SEGMENT);
    register_on(1, SEGMENT);
    for (int wrong = 0; wrong < 2; wrong++) {
        for (int rank = 0; rank < 2; rank++) {
            char *same = segments[rank], *own = same + 512 + 512 * rank;
            OK(weir_sim_all_gather(sim, comms[rank], streams[rank], wrong ? same : own, wrong ? own : same,
                                   64));
            OK(weir_sim_reduce_scatter(sim, comms[rank], streams[rank], wrong ? own : same,
                                       wrong ? same : own, 64));
        }
        FOUND(wrong ? 2 : 0, WEIR_SIM_RANKS_DIFFER);
        COUNTED(2 + 2 * wrong, 2, 0);
    }
}

Test(zero_copy, a_registration_must_be_aligned_and_hold_the_whole_buffer)
{
    void *handle;
    for (int rank = 0; rank < 2; rank++) {
        register_on(rank, PAGE);
        OK(DRIVE(comm_register, rank, comms[rank], address_of(segments[rank]) + PAGE + 4096, 4096, &handle));
        reduce(rank, PAGE - 64, PAGE - 64, 64);
        reduce(rank, PAGE - 32, PAGE - 32, 64);
        reduce(rank, PAGE + 4096, PAGE + 4096, 64);
    }
    COUNTED(3, 1, 0);
    SILENT();
}

Test(zero_copy, it_needs_two_devices)
{
    void *handle;
    make_ranks(0, 0);
    for (int rank = 0; rank < 2; rank++) {
        OK(DRIVE(comm_register, 0, comms[rank], address_of(segments[rank]), SEGMENT, &handle));
        reduce(rank, 0, 0, 64);
    }
    COUNTED(1, 0, 0);
    OK(weir_sim_comm_create(sim, (int[]){0}, 1, comms));
    register_on(0, SEGMENT);
    reduce(0, 0, 0, 64);
    COUNTED(1, 0, 0);
    weir_sim_counts all;
    OK(weir_sim_comm_counts(sim, NULL, &all));
    cr_assert_eq(all.collectives, 2);
    SILENT();
}

Test(zero_copy, an_entry_keeps_the_partners_of_its_first_use)
{
    for (int rank = 0; rank < 2; rank++) {
        register_on(rank, SEGMENT);
        reduce(rank, 0, 0, 64);
    }
    segments[1] = new_segment(1, SEGMENT);
    register_on(1, SEGMENT);
    reduce(0, 0, 0, 64);
    reduce(1, 0, 0, 64);
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
    SAID("paired with another");
    reduce(0, 0, 0, 64);
    reduce(1, 0, 0, 64);
    COUNTED(3, 2, 0);
    SILENT();
}

Test(zero_copy, a_ranks_registrations_are_listed_oldest_first)
{
    size_t sizes[2] = {0}, count;
    void *first = register_on(0, PAGE);
    register_on(0, SEGMENT);
    register_on(0, 4096);
    OK(weir_sim_comm_registrations(sim, comms[0], sizes, 2, &count));
    cr_assert(count == 3 && sizes[0] == PAGE && sizes[1] == SEGMENT);
    OK(DRIVE(comm_deregister, 0, comms[0], first));
    OK(weir_sim_comm_registrations(sim, comms[0], sizes, 2, &count));
    cr_assert(count == 2 && sizes[0] == SEGMENT && sizes[1] == 4096);
}

Test(zero_copy, a_collective_is_symmetric_with_both_buffers_in_windows_at_equal_offsets)
{
    for (int rank = 0; rank < 2; rank++) {
        cr_assert_not_null(window_on(rank));
        reduce(rank, 0, 512, 64);
        OK(weir_sim_all_gather(sim, comms[rank], streams[rank], new_memory(rank, PAGE), segments[rank], 64));
    }
    COUNTED(2, 2, 1);
    SILENT();
    reduce(0, 0, 0, 64);
    reduce(1, 0, 512, 64);
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
    SAID("offset 512 of window 1");
    COUNTED(3, 2, 1);
}

Test(zero_copy, the_nth_window_calls_are_one_window)
{
    window_on(0);
    window_on(1);
    char *first = segments[1];
    for (int rank = 0; rank < 2; rank++) {
        segments[rank] = new_segment(rank, SEGMENT);
        window_on(rank);
    }
    segments[1] = first;
    reduce(0, 0, 0, 64);
    reduce(1, 0, 0, 64);
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
    SAID("of window 2 on rank 0");
    void *window;
    OK(DRIVE(window_register, 0, comms[0], address_of(new_segment(0, PAGE)), PAGE, &window));
    OK(DRIVE(window_register, 1, comms[1], address_of(new_segment(1, SEGMENT)), SEGMENT, &window));
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
    SAID("window 3 has");
}

Test(zero_copy, a_window_call_that_one_rank_skips_shows_at_the_next_collective)
{
    window_on(0);
    for (int rank = 0; rank < 2; rank++)
        OK(weir_sim_all_reduce(sim, comms[rank], streams[rank], NULL, NULL, 0));
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
    SAID("window calls");
}

Test(zero_copy, a_window_is_a_whole_segment_once_outside_groups_and_captures)
{
    void *window;
    weir_address address = address_of(segments[0]);
    MISUSE(DRIVE(window_register, 0, comms[0], address, PAGE, &window));
    MISUSE(DRIVE(window_register, 0, comms[0], address_of(new_memory(0, PAGE)), PAGE, &window));
    OK(weir_sim_group_start(sim));
    MISUSE(DRIVE(window_register, 0, comms[0], address, SEGMENT, &window));
    OK(weir_sim_group_end(sim));
    OK(weir_sim_capture_begin(sim, streams[0]));
    REFUSED(DRIVE(window_register, 0, comms[0], address, SEGMENT, &window), WEIR_ERROR_CAPTURING,
            WEIR_SIM_CAPTURE);
    FAILS(weir_sim_capture_end(sim, streams[0]), WEIR_ERROR_CAPTURING);
    window_on(0);
    MISUSE(DRIVE(window_register, 0, comms[0], address, SEGMENT, &window));
}

Test(zero_copy, a_window_goes_when_it_is_idle_by_its_own_call_on_one_rank)
{
    void *window = window_on(0);
    window_on(1);
    reduce(0, 0, 0, 64);
    reduce(1, 0, 0, 64);
    MISUSE(DRIVE(window_deregister, 0, comms[0], window));
    OK(weir_sim_synchronize(sim));
    MISUSE(DRIVE(segment_free, 0, address_of(segments[0])));
    MISUSE(DRIVE(comm_deregister, 0, comms[0], window));
    MISUSE(DRIVE(window_deregister, 1, comms[1], register_on(1, SEGMENT)));
    OK(DRIVE(window_deregister, 0, comms[0], window));
    OK(DRIVE(segment_free, 0, address_of(segments[0])));
    SILENT();
}

Test(zero_copy, the_version_decides_what_a_window_call_gives)
{
    void *window;
    weir_address address;
    OK(weir_sim_set_nccl(sim, 22304, true));
    FAILS(DRIVE(segment_alloc, 0, PAGE, &address), WEIR_ERROR_NO_NCCL);
    OK(weir_sim_set_nccl(sim, 22605, true));
    new_segment(0, PAGE);
    FAILS(DRIVE(window_register, 0, comms[0], address_of(segments[0]), SEGMENT, &window), WEIR_ERROR_NO_NCCL);
    cr_assert(strstr(weir_last_error(), "2.27") && strstr(weir_last_error(), "2.26.5"));
    const int versions[] = {22700, 22902, 22809};
    for (int i = 0; i < 3; i++) {
        OK(weir_sim_set_nccl(sim, versions[i], false));
        for (int rank = 0; rank < 2; rank++) {
            cr_assert_eq(window_on(rank) != NULL, i == 2);
            reduce(rank, 0, 0, 64);
        }
    }
    COUNTED(3, 1, 0);
    SILENT();
}

static void *register_window_on_rank_1(void *window)
{
    DRIVE(window_register, 1, comms[1], address_of(segments[1]), SEGMENT, window);
    return NULL;
}

Test(zero_copy, with_a_thread_a_rank_a_window_call_waits_for_the_others)
{
    pthread_t thread;
    void *window = NULL;
    make_ranks(1, WEIR_SIM_COMM_THREADED);
    weir_sim_set_patient(sim, true);
    cr_assert_eq(pthread_create(&thread, NULL, register_window_on_rank_1, &window), 0);
    window_on(0);
    cr_assert_eq(weir_sim_calls(sim, "ncclCommWindowRegister"), 2);
    pthread_join(thread, NULL);
    weir_sim_set_patient(sim, false);
    cr_assert_not_null(window);
    SILENT();
    REFUSED(DRIVE(window_register, 0, comms[0], address_of(new_segment(0, PAGE)), PAGE, &window),
            WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
}
