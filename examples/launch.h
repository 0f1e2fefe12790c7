/* Starts the job's ranks and gathers their reports. Each says whether every rank succeeded; if not, the
 * report of a rank that failed has the cause. */
#ifndef WEIR_EXAMPLES_LAUNCH_H
#define WEIR_EXAMPLES_LAUNCH_H

#include "training.h"

/* In this process, with a thread and a simulated device for each rank. */
bool launch_on_simulator(bool lose_peer, struct rank_report reports[RANKS]);

/* In a process for each rank. The caller must not have started CUDA. With too few GPUs, the ranks share one.
 */
bool launch_on_gpus(int gpus, bool lose_peer, struct rank_report reports[RANKS]);

#endif
