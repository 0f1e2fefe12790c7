/* The ranks' own channel, beside NCCL: a star of sockets with rank 0 at its centre.
 *
 * It carries NCCL's id, the placement check and the results. No wait lasts longer than the timeout. One
 * thread uses it. */
#ifndef WEIR_TOOLS_BENCH_PEERS_H
#define WEIR_TOOLS_BENCH_PEERS_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "tools/bench/launch.h"

struct peers {
    int rank, ranks, timeout_s;
    int *sockets;             /* by rank; -1 where there is none */
    char reason[REASON_SIZE]; /* for the latest failure */
};

/* Joins the ranks that a launcher started. Rank 0 listens, at the launch's address alone, until all have
 * come. */
bool peers_meet(struct peers *peers, const struct launch *launch, int timeout_s);

/* Forks the ranks, already joined, and returns in each of them and in the parent, whose rank is -1. The ranks
 * end when the parent does. */
bool peers_fork(struct peers *peers, int ranks, int timeout_s, pid_t *children);

/* Kills and reaps those of the children that are not 0. */
void peers_kill(pid_t *children, int count);

/* A weir_all_gather, whose context is the peers. */
bool peers_all_gather(void *context, const void *mine, void *all, size_t size);

void peers_close(struct peers *peers);

/* What the two ways of joining share. The transfers leave the cause of a failure in errno. */
bool peers_init(struct peers *peers, int rank, int ranks, int timeout_s);
int64_t now_ns(void);
int64_t seconds_from_now(int seconds);
bool socket_await(int socket, short events, int64_t deadline);
bool socket_send(int socket, const void *bytes, size_t size, int64_t deadline);
bool socket_receive(int socket, void *bytes, size_t size, int64_t deadline);

#endif
