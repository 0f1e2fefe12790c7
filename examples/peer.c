#include "peer.h"

#include <string.h>
#include <sys/socket.h>

/* The ranks send in turn, so that neither blocks on a full socket while the other does too. */
bool peer_all_gather(void *context, const void *mine, void *all, size_t size)
{
    const struct peer *peer = context;
    memcpy((char *)all + (size_t)peer->own_rank * size, mine, size);
    for (int rank = 0; rank < RANKS; rank++) {
        char *part = (char *)all + (size_t)rank * size;
        ssize_t moved = rank == peer->own_rank ? send(peer->socket, part, size, MSG_NOSIGNAL)
                                               : recv(peer->socket, part, size, MSG_WAITALL);
        if (moved != (ssize_t)size)
            return false;
    }
    return true;
}

bool peer_meet(struct peer *peer)
{
    char all[RANKS];
    return peer_all_gather(peer, "", all, 1);
}
