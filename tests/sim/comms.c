#include "tests/sim/pair.h"

PAIR_SUITE(comms);

Test(comms, the_nth_calls_of_all_ranks_are_summed)
{
    OK(weir_sim_delay(sim, streams[1], SECOND));
    for (int rank = 0; rank < 2; rank++) {
        OK(weir_sim_fill(sim, streams[rank], segments[rank], 64, rank ? 10 : UINT32_MAX));
        OK(weir_sim_fill(sim, streams[rank], segments[rank] + (rank ? 0 : 48), 16, 100));
        reduce(rank, 0, 64, 64);
        reduce(rank, 64, 64, 64);
        OK(weir_sim_expect(sim, streams[rank], segments[rank] + 64, 16, 198));
        OK(weir_sim_expect(sim, streams[rank], segments[rank] + 80, 32, 18));
        OK(weir_sim_expect(sim, streams[rank], segments[rank] + 112, 16, 220));
    }
    OK(weir_sim_stream_synchronize(sim, streams[0]));
    cr_assert_gt(weir_sim_now(sim), SECOND);
    OK(weir_sim_synchronize(sim));
    SILENT();
}

Test(comms, a_missing_rank_is_a_deadlock)
{
    reduce(0, 0, 0, 64);
    REFUSED(weir_sim_synchronize(sim), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
    reduce(1, 0, 0, 64);
    OK(weir_sim_synchronize(sim));
    SILENT();
}

Test(comms, a_collective_races_like_any_kernel)
{
    reduce(0, 0, 64, 64);
    OK(weir_sim_fill(sim, new_stream(0), segments[0], 4, 1));
    FOUND(1, WEIR_SIM_RACE);
    OK(weir_sim_expect(sim, new_stream(0), segments[0] + 64, 4, 1));
    FOUND(1, WEIR_SIM_RACE);
}

Test(comms, a_collective_orders_one_ranks_earlier_work_before_anothers_later_work)
{
    make_ranks(0, 0);
    char *shared = new_memory(0, PAGE);
    OK(weir_sim_fill(sim, streams[1], shared, 4, 1));
    reduce(0, 0, 0, 64);
    reduce(1, 0, 0, 64);
    OK(weir_sim_fill(sim, streams[1], shared + 4, 4, 1));
    OK(weir_sim_fill(sim, streams[0], shared, 4, 2));
    SILENT();
    OK(weir_sim_fill(sim, streams[0], shared + 4, 4, 2));
    FOUND(1, WEIR_SIM_RACE);
}

Test(comms, one_ranks_end_shows_that_the_others_started_but_not_that_they_ended)
{
    char *earlier = new_memory(1, PAGE);
    reduce(0, 0, 0, 64);
    weir_event ended = recorded_on(streams[0]);
    OK(weir_sim_fill(sim, streams[1], earlier, 4, 1));
    reduce(1, 0, 0, 64);
    weir_sim_advance(sim, SECOND);
    cr_assert(is_done(ended));
    OK(DRIVE(unmap, 1, address_of(earlier), PAGE));
    SILENT();
    OK(DRIVE(segment_free, 1, address_of(segments[1])));
    FOUND(1, WEIR_SIM_BAD_ACCESS);
}

Test(comms, all_ranks_are_registered_or_none)
{
    reduce(0, 0, 0, 64);
    reduce(1, 512, 512, 64);
    SILENT();
    register_on(0, SEGMENT);
    reduce(0, 0, 0, 64);
    reduce(1, 0, 0, 64);
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
    cr_assert(strstr(latest_finding(), "unregistered on rank 1"), "%s", latest_finding());
    register_on(1, SEGMENT);
    reduce(0, 512, 1024, 64);
    reduce(1, 512, 1024, 64);
    SILENT();
}

Test(comms, offsets_and_counts_must_match)
{
    register_on(0, SEGMENT);
    register_on(1, SEGMENT);
    const size_t others[][3] = {{512, 0, 64}, {0, 512, 64}, {0, 0, 32}};
    for (int i = 0; i < 3; i++) {
        reduce(0, 0, 0, 64);
        reduce(1, others[i][0], others[i][1], others[i][2]);
        FOUND(1, WEIR_SIM_RANKS_DIFFER);
    }
    OK(weir_sim_synchronize(sim));
}

Test(comms, registered_sizes_must_match)
{
    register_on(0, SEGMENT);
    register_on(1, PAGE);
    reduce(0, 0, 0, 64);
    reduce(1, 0, 0, 64);
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
}

Test(comms, a_registration_counts_only_for_its_communicator)
{
    register_on(0, SEGMENT);
    OK(weir_sim_comm_create(sim, (int[]){0, 1}, 2, comms));
    register_on(1, SEGMENT);
    reduce(0, 0, 0, 64);
    reduce(1, 0, 0, 64);
    FOUND(1, WEIR_SIM_RANKS_DIFFER);
}

Test(comms, only_a_segment_of_the_ranks_device_can_be_registered)
{
    void *handle;
    int device;
    MISUSE(DRIVE(comm_register, 0, comms[0], address_of(new_memory(0, PAGE)), PAGE, &handle));
    MISUSE(DRIVE(comm_register, 0, comms[0], address_of(segments[0]), SEGMENT + PAGE, &handle));
    MISUSE(DRIVE(comm_register, 0, comms[0], address_of(segments[1]), SEGMENT, &handle));
    REFUSED(DRIVE(comm_register, 0, comms[1], address_of(segments[0]), SEGMENT, &handle),
            WEIR_ERROR_INVALID_DEVICE, WEIR_SIM_MISUSE);
    REFUSED(weir_sim_all_reduce(sim, comms[0], streams[1], segments[1], segments[1], 4),
            WEIR_ERROR_INVALID_DEVICE, WEIR_SIM_MISUSE);
    OK(DRIVE(comm_device, comms[1], &device));
    cr_assert_eq(device, 1);
}

Test(comms, teardown_goes_work_then_registration_then_segment)
{
    void *registration = register_on(0, SEGMENT);
    void *others = register_on(1, SEGMENT);
    reduce(0, 0, 0, 64);
    reduce(1, 0, 0, 64);
    MISUSE(DRIVE(comm_deregister, 0, comms[0], registration));
    OK(weir_sim_synchronize(sim));
    MISUSE(DRIVE(segment_free, 0, address_of(segments[0])));
    MISUSE(DRIVE(comm_deregister, 0, comms[0], others));
    cr_assert_eq(weir_sim_resources(sim), 4);
    OK(DRIVE(comm_deregister, 0, comms[0], registration));
    MISUSE(DRIVE(comm_deregister, 0, comms[0], registration));
    OK(DRIVE(segment_free, 0, address_of(segments[0])));
    cr_assert_eq(weir_sim_resources(sim), 2);
    SILENT();
}

Test(comms, destroying_one_ends_its_registrations)
{
    void *registration = register_on(0, SEGMENT);
    OK(weir_sim_comm_destroy(sim, comms[0]));
    MISUSE(DRIVE(comm_deregister, 0, comms[0], registration));
    MISUSE(weir_sim_comm_destroy(sim, comms[0]));
    OK(DRIVE(segment_free, 0, address_of(segments[0])));
    SILENT();
}

Test(comms, destroying_one_lets_only_that_rank_out_of_unmatched_collectives)
{
    OK(weir_sim_fill(sim, streams[0], segments[0], 64, 3));
    reduce(0, 0, 0, 64);
    reduce(0, 0, 0, 64);
    weir_sim_advance(sim, SECOND);
    OK(weir_sim_comm_destroy(sim, comms[0]));
    OK(weir_sim_expect(sim, streams[0], segments[0], 64, 3));
    OK(weir_sim_synchronize(sim));
    reduce(1, 0, 0, 64);
    REFUSED(weir_sim_synchronize(sim), WEIR_ERROR_INVALID_STATE, WEIR_SIM_DEADLOCK);
    OK(weir_sim_comm_destroy(sim, comms[1]));
    OK(weir_sim_synchronize(sim));
    SILENT();
}

Test(comms, hundreds_of_ranks_sum)
{
    enum {
        RANKS = 512
    };
    rig_start((weir_sim_config){.devices = RANKS});
    int devices[RANKS];
    weir_comm ranks[RANKS];
    for (int rank = 0; rank < RANKS; rank++)
        devices[rank] = rank;
    OK(weir_sim_comm_create(sim, devices, RANKS, ranks));
    for (int rank = 0; rank < RANKS; rank++) {
        weir_stream stream = new_stream(rank);
        char *buffer = new_segment(rank, GIB);
        OK(weir_sim_fill(sim, stream, buffer, GIB, (uint32_t)rank));
        OK(weir_sim_all_reduce(sim, ranks[rank], stream, buffer, buffer, GIB));
        OK(weir_sim_expect(sim, stream, buffer, GIB, RANKS * (RANKS - 1) / 2));
    }
    OK(weir_sim_synchronize(sim));
    SILENT();
}
