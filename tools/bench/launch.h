/* Who started this process, and where its ranks meet, from the launcher's variables.
 *
 * The innermost launcher wins: torchrun, then Open MPI, MPICH and Slurm, since each may run inside the next.
 */
#ifndef WEIR_TOOLS_BENCH_LAUNCH_H
#define WEIR_TOOLS_BENCH_LAUNCH_H

#include <stdbool.h>

#define REASON_SIZE 768
#define MAX_RANKS 8192

/* Words the reason for a failure, and yields false. */
#define REFUSE(reason, ...) (snprintf(reason, REASON_SIZE, __VA_ARGS__), false)

struct address {
    char host[256]; /* empty for no address */
    unsigned port;
};

struct launch {
    const char *launcher; /* NULL if there is none */
    int rank, ranks, local_rank;
    bool one_node;
    char job[256];          /* tells this job from others on the node */
    struct address address; /* rank 0's; without one the ranks meet at a local socket named for the job */
};

/* Takes HOST:PORT, or [HOST]:PORT. */
bool address_parse(const char *text, struct address *address);

/* chosen is the user's address, which may be empty. */
bool launch_detect(const struct address *chosen, struct launch *launch, char reason[REASON_SIZE]);

#endif
