/* All-gather, reduce-scatter, send and receive, and groups. */
#include <pthread.h>

#include "tests/sim/pair.h"

PAIR_SUITE(operations);

static weir_status send(int rank, size_t offset, size_t size)
{
    return weir_sim_send(sim, comms[rank], streams[rank], segments[rank] + offset, size, 1 - rank);
}

static weir_status receive(int rank, size_t offset, size_t size)
{
    return weir_sim_receive(sim, comms[rank], streams[rank], segments[rank] + offset, size, 1 - rank);
}

static void fill(int rank, size_t offset, size_t size, int value)
{
    OK(weir_sim_fill(sim, streams[rank], segments[rank] + offset, size, (uint32_t)value));
}

static void expect(int rank, size_t offset, size_t size, int value)
{
    OK(weir_sim_expect(sim, streams[rank], segments[rank] + offset, size, (uint32_t)value));
}

Test(operations, an_all_gather_lays_the_shares_out_by_rank_and_stops_there)
{
    for (int rank = 0; rank < 2; rank++) {
        char *own = segments[rank] + 64 * rank;
        fill(rank, 0, 256, 7 + rank);
        OK(weir_sim_all_gather(sim, comms[rank], streams[rank], own, segments[rank], 64));
        expect(rank, 0, 64, 7);
        expect(rank, 64, 64, 8);
        expect(rank, 128, 128, 7 + rank);
    }
    OK(weir_sim_synchronize(sim));
    SILENT();
}

Test(operations, a_reduce_scatter_gives_each_rank_its_share_of_the_sum)
{
    for (int rank = 0; rank < 2; rank++) {
        fill(rank, 0, 64, 1 + rank);
        fill(rank, 64, 1024, 10 + 10 * rank);
        OK(weir_sim_reduce_scatter(sim, comms[rank], streams[rank], segments[rank], segments[rank] + 512,
                                   64));
        expect(rank, 512, 64, rank ? 30 : 3);
        expect(rank, 576, 64, 10 + 10 * rank);
    }
    OK(weir_sim_synchronize(sim));
    SILENT();
}

Test(operations, ranks_must_call_the_same_collective)
{
    reduce(0, 0, 0, 64);
    OK(weir_sim_all_gather(sim, comms[1], streams[1], segments[1], segments[1], 64));
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
    SAID("an all-reduce on rank 0, but an all-gather on rank 1");
    OK(weir_sim_synchronize(sim));
}

Test(operations, sends_meet_their_receives_in_order_and_are_not_counted)
{
    fill(0, 0, 64, 1);
    fill(0, 64, 64, 2);
    OK(send(0, 0, 64));
    OK(send(0, 64, 64));
    REFUSED(weir_sim_synchronize(sim), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
    OK(receive(1, 512, 64));
    OK(receive(1, 0, 64));
    expect(1, 512, 64, 1);
    expect(1, 0, 64, 2);
    OK(weir_sim_synchronize(sim));
    COUNTED(0, 0, 0);
    SILENT();
    OK(send(1, 0, 64));
    OK(receive(0, 0, 32));
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
}

Test(operations, an_exchange_needs_a_group)
{
    for (int rank = 0; rank < 2; rank++) {
        fill(rank, 0, 64, 5 + rank);
        OK(weir_sim_group_start(sim));
        OK(send(rank, 0, 64));
        OK(receive(rank, 64, 64));
        OK(weir_sim_group_end(sim));
        expect(rank, 64, 64, 6 - rank);
    }
    OK(weir_sim_synchronize(sim));
    SILENT();
    for (int rank = 0; rank < 2; rank++) {
        OK(send(rank, 0, 64));
        OK(receive(rank, 64, 64));
    }
    REFUSED(weir_sim_synchronize(sim), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
}

Test(operations, nothing_reaches_a_stream_before_the_outermost_end)
{
    OK(weir_sim_group_start(sim));
    OK(weir_sim_group_start(sim));
    reduce(0, 0, 0, 64);
    reduce(1, 0, 0, 64);
    OK(weir_sim_group_end(sim));
    cr_assert(is_done(recorded_on(streams[0])));
    COUNTED(0, 0, 0);
    register_on(0, SEGMENT);
    register_on(1, SEGMENT);
    OK(weir_sim_group_end(sim));
    cr_assert_not(is_done(recorded_on(streams[0])));
    COUNTED(1, 1, 0);
    REFUSED(weir_sim_group_end(sim), WEIR_ERROR_INVALID_STATE, WEIR_SIM_MISUSE);
}

Test(operations, a_groups_buffers_must_last_until_its_end)
{
    void *registration = register_on(0, SEGMENT);
    char *memory = new_memory(0, PAGE);
    OK(weir_sim_group_start(sim));
    OK(weir_sim_all_reduce(sim, comms[0], streams[0], segments[0], memory, 64));
    MISUSE(DRIVE(comm_deregister, 0, comms[0], registration));
    OK(DRIVE(unmap, 0, address_of(memory), PAGE));
    REFUSED(weir_sim_group_end(sim), WEIR_ERROR_INVALID_POINTER, WEIR_SIM_BAD_ACCESS);
}

static void *send_from_rank_0(void *status)
{
    *(weir_status *)status = send(0, 0, 64);
    return NULL;
}

Test(operations, a_communicator_in_an_open_group_belongs_to_that_thread)
{
    pthread_t thread;
    weir_status status;
    OK(weir_sim_group_start(sim));
    reduce(0, 0, 0, 64);
    cr_assert_eq(pthread_create(&thread, NULL, send_from_rank_0, &status), 0);
    pthread_join(thread, NULL);
    REFUSED(status, WEIR_ERROR_INVALID_STATE, WEIR_SIM_MISUSE);
}

Test(operations, bad_arguments_are_errors)
{
    weir_comm made[2];
    size_t count;
    FAILS(weir_sim_send(sim, comms[0], streams[0], segments[0], 4, 2), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_receive(sim, comms[0], streams[0], segments[0], 4, -1), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_all_gather(sim, comms[0], streams[0], segments[0], segments[0], SIZE_MAX - 3),
          WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_comm_create_with(sim, (int[]){0}, 1, 8, made), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_comm_split(sim, comms, 0, made), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_comm_registrations(sim, comms[0], NULL, 1, &count), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_comm_counts(sim, (weir_comm)made, &(weir_sim_counts){0}), WEIR_ERROR_INVALID_ARGUMENT);
    FAILS(weir_sim_set_nccl(sim, 228, true), WEIR_ERROR_INVALID_ARGUMENT);
    SILENT();
    REFUSED(weir_sim_all_gather(sim, comms[0], streams[0], segments[0], new_memory(0, PAGE), 64 * GIB),
            WEIR_ERROR_INVALID_POINTER, WEIR_SIM_BAD_ACCESS);
}
