/* Giving each rank a GPU, and joining the ranks in a communicator. Every failure ends the process. */
#ifndef WEIR_BENCH_GPU_H
#define WEIR_BENCH_GPU_H

#include <cuda_runtime_api.h>
#include <nccl.h>

#include "bench/collectives/fail.h"
#include "bench/collectives/peers.h"

void check_cuda(cudaError_t result, const char *call);
#define CUDA(call) check_cuda(call, #call)

/* ncclInProgress passes. */
void check_nccl(ncclResult_t result, const char *call);
#define NCCL(call) check_nccl(call, #call)

/* Counts the visible GPUs, and ends with EXIT_NO_GPU if there is none. */
int gpu_count(void);

/* The same in another process, so that this one may still fork ranks. */
int gpu_count_apart(void);

/* Where a rank runs. */
struct seat {
    char host[72], gpu[256], bus[24];
    cudaUUID_t uuid;
    int device;
};

/* Makes the rank's GPU current, and fills in every rank's seat. Returns whether any ranks share a GPU: NCCL
 * is then told that each is a host of its own. Call it before NCCL reads its variables. */
bool gpu_take_seat(struct peers *peers, int local_rank, bool one_node, struct seat *seats);

void gather(struct peers *peers, const void *mine, void *all, size_t size);

/* Also a barrier. */
double largest_of_ranks(struct peers *peers, double mine);

struct group {
    ncclComm_t comm;
    int rank, ranks;
};

/* A non-blocking communicator may not be ready yet. */
struct group group_create(struct peers *peers, bool blocking);
void group_destroy(struct group *group);

#endif
