/* The host's channel between the two ranks, which stands in for MPI or a key-value store. */
#ifndef WEIR_EXAMPLES_PEER_H
#define WEIR_EXAMPLES_PEER_H

#include <stdbool.h>
#include <stddef.h>

#define RANKS 2

struct peer {
    int own_rank;
    int socket; /* one end of a socket pair */
};

/* A weir_all_gather, whose context is a struct peer. It fails if the other rank has gone. */
bool peer_all_gather(void *context, const void *mine, void *all, size_t size);

/* Returns once the other rank has called it too. */
bool peer_meet(struct peer *peer);

#endif
