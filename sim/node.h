/* Nodes of eight devices, and the multicast slots of each one's switch.
 *
 * A multicast object spans a communicator's ranks on one node, so the first of them, its leader there, holds
 * the slot. The machine's lock is held. */
#ifndef WEIR_SIM_NODE_H
#define WEIR_SIM_NODE_H

#include "sim/comm.h"

/* Finds the nodes and leaders of a new team, and gives it multicast if its own buffers can have slots. */
void weir_sim_nodes_join(weir_sim *sim, const weir_comm *comms, int ranks);
void weir_sim_node_leave(weir_sim *sim, struct sim_comm *comm);

/* Gives a leader one slot, which *held stands for, unless it has it. False if the switch has none left. */
bool weir_sim_slot_take(weir_sim *sim, const struct sim_comm *comm, bool *held);
void weir_sim_slot_release(weir_sim *sim, const struct sim_comm *comm, bool *held);

#endif
