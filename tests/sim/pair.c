#include "tests/sim/pair.h"

weir_comm comms[2];
weir_stream streams[2];
char *segments[2];

void make_ranks(int second_device, uint32_t flags)
{
    int devices[] = {0, second_device};
    OK(weir_sim_comm_create_with(sim, devices, 2, flags, comms));
    for (int rank = 0; rank < 2; rank++) {
        streams[rank] = new_stream(devices[rank]);
        segments[rank] = new_segment(devices[rank], SEGMENT);
    }
}

void pair_setup(void)
{
    rig_setup();
    make_ranks(1, 0);
}

void *register_on(int rank, size_t size)
{
    void *registration;
    OK(DRIVE(comm_register, rank, comms[rank], address_of(segments[rank]), size, &registration));
    return registration;
}

void *window_on(int rank)
{
    void *window;
    OK(DRIVE(window_register, rank, comms[rank], address_of(segments[rank]), SEGMENT, &window));
    return window;
}

void reduce(int rank, size_t from, size_t to, size_t size)
{
    OK(weir_sim_all_reduce(sim, comms[rank], streams[rank], segments[rank] + from, segments[rank] + to,
                           size));
}

enum weir_comm_state state_of(int rank)
{
    enum weir_comm_state state;
    OK(DRIVE(comm_state, comms[rank], &state));
    return state;
}

bool counted(int collectives, int eligible, int symmetric)
{
    weir_sim_counts counts;
    OK(weir_sim_comm_counts(sim, comms[0], &counts));
    return (int)counts.collectives == collectives && (int)counts.eligible == eligible &&
           (int)counts.symmetric == symmetric;
}
