/* Giving each rank a GPU, and joining the ranks in a communicator. Every failure ends the process. */
#ifndef WEIR_TOOLS_BENCH_GPU_H
#define WEIR_TOOLS_BENCH_GPU_H

#include "tools/bench/libraries.h"
#include "tools/bench/peers.h"

/* libraries_load in another process, so that this one may still fork ranks. */
int gpu_count_apart(const char *usual_nccl);

/* Where a rank runs. */
struct seat {
    char host[72], gpu[256], bus[24];
    CUuuid uuid;
    int device;
};

/* Makes a GPU current, and fills in every rank's seat. Returns whether any ranks share a GPU: NCCL is then
 * told that each is a host of its own. Call it before NCCL reads its variables. */
bool gpu_take_seat(struct peers *peers, int device, bool one_node, struct seat *seats);

void gather(struct peers *peers, const void *mine, void *all, size_t size);

/* Also a barrier. */
double largest_of_ranks(struct peers *peers, double mine);

static inline bool on_any_rank(struct peers *peers, bool mine)
{
    return largest_of_ranks(peers, mine) > 0;
}

struct group {
    ncclComm_t comm;
    int rank, ranks;
};

/* A non-blocking communicator may not be ready yet. */
struct group group_create(struct peers *peers, bool blocking);
void group_destroy(struct group *group);

#endif
