#include "sim/node.h"

enum {
    NODE_DEVICES = 8,
    SWITCH_SLOTS = 128
};

static int node_of(const struct sim_comm *comm)
{
    return comm->device->index / NODE_DEVICES;
}

static int *slots_taken(weir_sim *sim, const struct sim_comm *comm)
{
    return &sim->devices[(size_t)node_of(comm) * NODE_DEVICES].slots_taken;
}

bool weir_sim_slot_take(weir_sim *sim, const struct sim_comm *comm, bool *held)
{
    if (!comm->leads_node || *held)
        return true;
    *held = *slots_taken(sim, comm) < SWITCH_SLOTS;
    *slots_taken(sim, comm) += *held;
    return *held;
}

void weir_sim_slot_release(weir_sim *sim, const struct sim_comm *comm, bool *held)
{
    *slots_taken(sim, comm) -= *held;
    *held = false;
}

void weir_sim_node_leave(weir_sim *sim, struct sim_comm *comm)
{
    for (int slot = 0; slot < SIM_COMM_SLOTS; slot++)
        weir_sim_slot_release(sim, comm, &comm->slots[slot]);
}

static struct sim_comm *comm_of(weir_sim *sim, weir_comm handle)
{
    return weir_table_get(&sim->comms, (uintptr_t)handle);
}

void weir_sim_nodes_join(weir_sim *sim, const weir_comm *comms, int ranks)
{
    struct sim_team *team = comm_of(sim, comms[0])->team;
    bool seen[SIM_MAX_DEVICES / NODE_DEVICES] = {false};
    bool has_slots = true;
    for (int rank = 0; rank < ranks; rank++) {
        struct sim_comm *comm = comm_of(sim, comms[rank]);
        comm->leads_node = !seen[node_of(comm)];
        seen[node_of(comm)] = true;
        team->nodes += comm->leads_node;
        has_slots &= weir_sim_slot_take(sim, comm, &comm->slots[SIM_CREDITS_SLOT]) &&
                     weir_sim_slot_take(sim, comm, &comm->slots[SIM_BUFFERS_SLOT]);
    }
    team->has_multicast = has_slots && !team->shares_a_device && ranks >= 2 * team->nodes;
    for (int rank = 0; rank < ranks && !team->has_multicast; rank++)
        weir_sim_node_leave(sim, comm_of(sim, comms[rank]));
}
