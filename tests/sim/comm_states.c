/* Communicators that are busy, split, failed or aborted. */
#include "tests/sim/pair.h"

#define NOT_READY(call) REFUSED(call, WEIR_ERROR_INVALID_STATE, WEIR_SIM_MISUSE)

PAIR_SUITE(comm_states);

static void make_ready_ranks(uint32_t flags)
{
    make_ranks(1, WEIR_SIM_COMM_NON_BLOCKING | flags);
    OK(weir_sim_comm_wait(sim, comms[0]));
    OK(weir_sim_comm_wait(sim, comms[1]));
}

Test(comm_states, a_new_non_blocking_one_takes_no_call_until_it_has_been_seen_ready)
{
    void *handle;
    int device;
    make_ranks(1, WEIR_SIM_COMM_NON_BLOCKING);
    cr_assert_eq(state_of(0), COMM_BUSY);
    weir_sim_advance(sim, SECOND);
    NOT_READY(DRIVE(comm_device, comms[0], &device));
    NOT_READY(DRIVE(comm_register, 0, comms[0], address_of(segments[0]), SEGMENT, &handle));
    NOT_READY(DRIVE(window_register, 0, comms[0], address_of(segments[0]), SEGMENT, &handle));
    NOT_READY(weir_sim_all_reduce(sim, comms[0], streams[0], segments[0], segments[0], 4));
    NOT_READY(weir_sim_comm_destroy(sim, comms[0]));
    cr_assert_eq(state_of(0), COMM_READY);
    handle = register_on(0, SEGMENT);
    cr_assert_eq(state_of(0), COMM_READY);
    reduce(0, 0, 0, 64);
    NOT_READY(DRIVE(comm_deregister, 0, comms[0], handle));
    OK(weir_sim_comm_abort(sim, comms[0]));
    weir_sim_advance(sim, SECOND);
    OK(weir_sim_synchronize(sim));
    SILENT();
}

Test(comm_states, a_kernel_reaches_its_stream_only_when_the_busy_time_is_over)
{
    make_ready_ranks(0);
    OK(weir_sim_comm_set_busy_time(sim, comms[0], SECOND));
    OK(weir_sim_group_start(sim));
    reduce(0, 0, 0, 64);
    reduce(0, 64, 64, 64);
    cr_assert_eq(state_of(0), COMM_READY);
    OK(weir_sim_group_end(sim));
    weir_sim_advance(sim, SECOND - 1);
    cr_assert_eq(state_of(0), COMM_BUSY);
    cr_assert(is_done(recorded_on(streams[0])));
    weir_sim_advance(sim, 1);
    cr_assert_not(is_done(recorded_on(streams[0])));
    cr_assert_eq(state_of(0), COMM_READY);
    SILENT();
}

Test(comm_states, a_window_is_written_once_it_is_ready_and_both_calls_leave_it_busy)
{
    void *window = &window;
    make_ready_ranks(0);
    OK(DRIVE(window_register, 0, comms[0], address_of(segments[0]), SEGMENT, &window));
    cr_assert(state_of(0) == COMM_BUSY && !window);
    OK(weir_sim_comm_wait(sim, comms[0]));
    cr_assert_not_null(window);
    OK(DRIVE(window_deregister, 0, comms[0], window));
    cr_assert_eq(state_of(0), COMM_BUSY);
    SILENT();
}

Test(comm_states, with_a_thread_a_rank_it_stays_busy_until_all_have_called_for_the_window)
{
    void *windows[2];
    make_ready_ranks(WEIR_SIM_COMM_THREADED);
    for (int rank = 0; rank < 2; rank++) {
        OK(DRIVE(window_register, rank, comms[rank], address_of(segments[rank]), SEGMENT, &windows[rank]));
        weir_sim_advance(sim, SECOND);
        cr_assert_eq(state_of(0), rank ? COMM_READY : COMM_BUSY);
    }
    SILENT();
}

Test(comm_states, a_split_has_its_parents_devices_and_flags_and_no_registration)
{
    weir_comm children[2], strangers[2];
    weir_sim_comm_state state;
    size_t count;
    int device;
    OK(weir_sim_comm_create(sim, (int[]){0, 1}, 2, strangers));
    make_ready_ranks(0);
    register_on(1, SEGMENT);
    MISUSE(weir_sim_comm_split(sim, (weir_comm[]){comms[0], strangers[1]}, 2, children));
    MISUSE(weir_sim_comm_split(sim, (weir_comm[]){comms[0], comms[0]}, 2, children));
    OK(weir_sim_comm_split(sim, (weir_comm[]){comms[1], comms[0]}, 2, children));
    OK(weir_sim_comm_query(sim, children[0], &state));
    cr_assert_eq(state, WEIR_SIM_COMM_BUSY);
    OK(weir_sim_comm_wait(sim, children[0]));
    OK(DRIVE(comm_device, children[0], &device));
    OK(weir_sim_comm_registrations(sim, children[0], NULL, 0, &count));
    cr_assert(device == 1 && count == 0);
}

Test(comm_states, a_failure_is_the_ranks_own_and_refuses_its_collectives)
{
    OK(weir_sim_comm_fail(sim, comms[1]));
    cr_assert(state_of(0) == COMM_READY && state_of(1) == COMM_FAILED);
    cr_assert(strstr(weir_last_error(), "rank 1"));
    FAILS(weir_sim_all_reduce(sim, comms[1], streams[1], segments[1], segments[1], 4), WEIR_ERROR_NCCL);
    FAILS(weir_sim_comm_wait(sim, comms[1]), WEIR_ERROR_NCCL);
    SILENT();
}

Test(comm_states, an_abort_ends_the_handle_and_its_registrations)
{
    enum weir_comm_state state;
    void *registration = register_on(0, SEGMENT);
    void *window = window_on(0);
    OK(weir_sim_comm_abort(sim, comms[0]));
    MISUSE(DRIVE(comm_deregister, 0, comms[0], registration));
    MISUSE(DRIVE(window_deregister, 0, comms[0], window));
    MISUSE(DRIVE(comm_state, comms[0], &state));
    MISUSE(weir_sim_comm_abort(sim, comms[0]));
    OK(DRIVE(segment_free, 0, address_of(segments[0])));
    cr_assert_eq(state_of(1), COMM_REMOTE_FAILED);
    FAILS(weir_sim_all_reduce(sim, comms[1], streams[1], segments[1], segments[1], 4), WEIR_ERROR_NCCL);
    SILENT();
}

Test(comm_states, an_abort_lets_its_kernels_out_unrun_and_leaves_the_peers_hanging)
{
    char *peers = new_memory(1, PAGE);
    weir_sim_gate *gate = close_gate(streams[1]);
    OK(weir_sim_fill(sim, streams[1], peers, 4, 1));
    for (int rank = 0; rank < 2; rank++) {
        OK(weir_sim_fill(sim, streams[rank], segments[rank], 64, 3));
        reduce(rank, 0, 0, 64);
        reduce(rank, 0, 0, 64);
        OK(weir_sim_expect(sim, streams[rank], segments[rank], 64, 3));
    }
    weir_sim_advance(sim, SECOND);
    OK(weir_sim_comm_abort(sim, comms[0]));
    OK(weir_sim_stream_synchronize(sim, streams[0]));
    OK(weir_sim_gate_open(sim, gate));
    REFUSED(weir_sim_stream_synchronize(sim, streams[1]), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
    /* The aborted kernels' end showed nothing of the peer's work. */
    OK(DRIVE(unmap, 1, address_of(peers), PAGE));
    FOUND(1, WEIR_SIM_BAD_ACCESS);
    OK(weir_sim_comm_abort(sim, comms[1]));
    OK(weir_sim_synchronize(sim));
    SILENT();
}

Test(comm_states, an_aborted_kernel_still_waits_its_turn)
{
    OK(weir_sim_delay(sim, streams[0], SECOND));
    reduce(0, 0, 0, 64);
    OK(weir_sim_comm_abort(sim, comms[0]));
    cr_assert_not(is_done(recorded_on(streams[0])));
    OK(DRIVE(segment_free, 0, address_of(segments[0])));
    FOUND(1, WEIR_SIM_BAD_ACCESS);
}
