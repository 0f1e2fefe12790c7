#include "tools/bench/peers.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_MS 1000000
#define NS_PER_S 1000000000

int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

int64_t seconds_from_now(int seconds)
{
    return now_ns() + (int64_t)seconds * NS_PER_S;
}

bool socket_await(int socket, short events, int64_t deadline)
{
    for (int64_t left; (left = deadline - now_ns()) > 0;) {
        int ready = poll(&(struct pollfd){.fd = socket, .events = events}, 1, (int)(left / NS_PER_MS) + 1);
        if (ready > 0 || (ready < 0 && errno != EINTR))
            return ready > 0;
    }
    errno = ETIMEDOUT;
    return false;
}

static bool advance(ssize_t moved, size_t *done)
{
    if (moved == 0)
        errno = ECONNRESET;
    if (moved > 0)
        *done += (size_t)moved;
    return moved > 0 || errno == EAGAIN || errno == EINTR;
}

bool socket_send(int socket, const void *bytes, size_t size, int64_t deadline)
{
    for (size_t done = 0; done < size;)
        if (!socket_await(socket, POLLOUT, deadline) ||
            !advance(send(socket, (const char *)bytes + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL),
                     &done))
            return false;
    return true;
}

bool socket_receive(int socket, void *bytes, size_t size, int64_t deadline)
{
    for (size_t done = 0; done < size;)
        if (!socket_await(socket, POLLIN, deadline) ||
            !advance(recv(socket, (char *)bytes + done, size - done, MSG_DONTWAIT), &done))
            return false;
    return true;
}

bool peers_init(struct peers *peers, int rank, int ranks, int timeout_s)
{
    *peers = (struct peers){.rank = rank, .ranks = ranks, .timeout_s = timeout_s};
    peers->sockets = calloc((size_t)ranks, sizeof *peers->sockets);
    if (!peers->sockets)
        return REFUSE(peers->reason, "out of host memory");
    for (int i = 0; i < ranks; i++)
        peers->sockets[i] = -1;
    return true;
}

static void close_sockets(struct peers *peers)
{
    for (int i = 0; peers->sockets && i < peers->ranks; i++) {
        if (peers->sockets[i] >= 0)
            close(peers->sockets[i]);
        peers->sockets[i] = -1;
    }
}

void peers_close(struct peers *peers)
{
    close_sockets(peers);
    free(peers->sockets);
    peers->sockets = NULL;
}

static bool lose(struct peers *peers, int rank)
{
    if (errno == ETIMEDOUT)
        return REFUSE(peers->reason, "rank %d did not answer within %d s", rank, peers->timeout_s);
    return REFUSE(peers->reason, "rank %d has gone (%s); its own output may say why", rank, strerror(errno));
}

bool peers_all_gather(void *context, const void *mine, void *all, size_t size)
{
    struct peers *peers = context;
    size_t total = size * (size_t)peers->ranks;
    int64_t deadline = seconds_from_now(peers->timeout_s);
    if (peers->rank != 0)
        return (socket_send(peers->sockets[0], mine, size, deadline) &&
                socket_receive(peers->sockets[0], all, total, deadline)) ||
               lose(peers, 0);
    memmove(all, mine, size);
    for (int i = 1; i < peers->ranks; i++)
        if (!socket_receive(peers->sockets[i], (char *)all + (size_t)i * size, size, deadline))
            return lose(peers, i);
    for (int i = 1; i < peers->ranks; i++)
        if (!socket_send(peers->sockets[i], all, total, deadline))
            return lose(peers, i);
    return true;
}

void peers_kill(pid_t *children, int count)
{
    for (int i = 0; i < count; i++)
        if (children[i] > 0)
            kill(children[i], SIGKILL);
    for (int i = 0; i < count; i++) {
        if (children[i] > 0)
            waitpid(children[i], NULL, 0);
        children[i] = 0;
    }
}

static void become_rank(struct peers *peers, int rank, int socket, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() != parent)
        raise(SIGKILL);
    peers->rank = rank;
    if (rank != 0) {
        close_sockets(peers);
        peers->sockets[0] = socket;
    }
}

/* The parent keeps the centre's end of the rank's socket, for rank 0 to inherit. */
static bool fork_rank(struct peers *peers, int rank, pid_t *child)
{
    int ends[2] = {-1, -1};
    pid_t parent = getpid();
    if (rank != 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return REFUSE(peers->reason, "cannot make a socket for rank %d: %s", rank, strerror(errno));
    peers->sockets[rank] = ends[0];
    *child = fork();
    if (*child < 0)
        snprintf(peers->reason, REASON_SIZE, "cannot fork rank %d: %s", rank, strerror(errno));
    if (*child == 0)
        become_rank(peers, rank, ends[1], parent);
    else if (rank != 0)
        close(ends[1]);
    return *child >= 0;
}

bool peers_fork(struct peers *peers, int ranks, int timeout_s, pid_t *children)
{
    bool sound = peers_init(peers, -1, ranks, timeout_s);
    memset(children, 0, (size_t)ranks * sizeof *children);
    fflush(NULL); /* or the ranks would print what is buffered again */
    for (int rank = ranks - 1; sound && rank >= 0; rank--) {
        sound = fork_rank(peers, rank, &children[rank]);
        if (peers->rank >= 0)
            return true;
    }
    peers_close(peers);
    if (!sound)
        peers_kill(children, ranks);
    return sound;
}
