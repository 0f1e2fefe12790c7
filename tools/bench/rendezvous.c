/* How ranks that a launcher started find each other. Each greets rank 0, which answers once all have. */
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/bench/peers.h"

#define MAGIC 0x7765697262656e31U
#define GREETING_PATIENCE_S 2
#define RETRY_NS 20000000

struct greeting {
    uint64_t magic;
    int32_t rank, ranks;
};

struct place {
    struct sockaddr_storage address;
    socklen_t length;
    char name[128];
};

/* An abstract socket needs no port and no file, and cannot be reached from another node. */
static void local_place(const char *job, struct place *place)
{
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    snprintf(local.sun_path + 1, sizeof local.sun_path - 1, "weir-bench/%u/%.80s", (unsigned)getuid(), job);
    place->length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(local.sun_path + 1));
    memcpy(&place->address, &local, sizeof local);
    snprintf(place->name, sizeof place->name, "the job's local socket");
}

/* IPv4 comes first, so that nodes that order a name's addresses differently still agree. */
static bool network_place(const struct address *address, struct place *place, char *reason)
{
    char port[16], host[INET6_ADDRSTRLEN + 16] = "";
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    snprintf(port, sizeof port, "%u", address->port);
    int error = getaddrinfo(address->host, port, &hints, &found);
    if (error)
        return REFUSE(reason, "cannot find the host %s (%s); pass --rendezvous with rank 0's address",
                      QUOTED(weir_text(address->host)), gai_strerror(error));
    const struct addrinfo *best = found;
    for (const struct addrinfo *each = best->ai_next; each && best->ai_family != AF_INET;
         each = each->ai_next)
        if (each->ai_family == AF_INET)
            best = each;
    memcpy(&place->address, best->ai_addr, best->ai_addrlen);
    place->length = best->ai_addrlen;
    getnameinfo(best->ai_addr, best->ai_addrlen, host, sizeof host, NULL, 0, NI_NUMERICHOST);
    snprintf(place->name, sizeof place->name, "%s port %s", host, port);
    freeaddrinfo(found);
    return true;
}

static int open_socket(const struct place *place)
{
    return socket(place->address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static void switch_on(int socket, int level, int option)
{
    setsockopt(socket, level, option, &(int){1}, sizeof(int));
}

static bool greet(const struct peers *peers, int socket, int64_t deadline)
{
    struct greeting greeting = {MAGIC, peers->rank, peers->ranks};
    switch_on(socket, IPPROTO_TCP, TCP_NODELAY);
    return socket_send(socket, &greeting, sizeof greeting, deadline);
}

static bool hear(int socket, struct greeting *greeting, int64_t deadline)
{
    if (!socket_receive(socket, greeting, sizeof *greeting, deadline))
        return false;
    errno = EPROTO;
    return greeting->magic == MAGIC;
}

/* A caller that does not speak this protocol is dropped; one from another job is an error. */
static bool admit(struct peers *peers, int socket)
{
    struct greeting theirs;
    if (!hear(socket, &theirs, seconds_from_now(GREETING_PATIENCE_S))) {
        close(socket);
        return true;
    }
    if (theirs.ranks != peers->ranks || theirs.rank < 1 || theirs.rank >= peers->ranks ||
        peers->sockets[theirs.rank] >= 0) {
        close(socket);
        return REFUSE(peers->reason,
                      "a rank %d of %d called, which this job of %d does not expect; give each job its own "
                      "--rendezvous",
                      theirs.rank, theirs.ranks, peers->ranks);
    }
    peers->sockets[theirs.rank] = socket;
    return true;
}

static bool admit_next(struct peers *peers, const struct place *place, int listener, int missing,
                       int64_t deadline)
{
    if (!socket_await(listener, POLLIN, deadline))
        return REFUSE(peers->reason,
                      "rank %d did not come to %s within %d s; pass --rendezvous HOST:PORT with an address "
                      "that every rank can reach, or a longer --timeout",
                      missing, place->name, peers->timeout_s);
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket >= 0)
        return admit(peers, socket);
    return errno == EAGAIN || errno == EINTR || errno == ECONNABORTED ||
           REFUSE(peers->reason, "cannot accept rank %d: %s%s", missing, strerror(errno),
                  errno == EMFILE ? "; raise ulimit -n" : "");
}

static bool admit_all(struct peers *peers, const struct place *place, int listener, int64_t deadline)
{
    switch_on(listener, SOL_SOCKET, SO_REUSEADDR);
    if (bind(listener, (const struct sockaddr *)&place->address, place->length) != 0 ||
        listen(listener, SOMAXCONN) != 0)
        return REFUSE(peers->reason,
                      "cannot listen at %s (%s); pass --rendezvous HOST:PORT with an address of rank 0's "
                      "node and a free port",
                      place->name, strerror(errno));
    for (int rank = 1; rank < peers->ranks; rank++)
        while (peers->sockets[rank] < 0)
            if (!admit_next(peers, place, listener, rank, deadline))
                return false;
    return true;
}

static bool host_meeting(struct peers *peers, const struct place *place, int64_t deadline)
{
    int listener = open_socket(place);
    if (listener < 0)
        return REFUSE(peers->reason, "cannot make a socket: %s", strerror(errno));
    bool complete = admit_all(peers, place, listener, deadline);
    close(listener);
    for (int rank = 1; complete && rank < peers->ranks; rank++)
        complete = greet(peers, peers->sockets[rank], seconds_from_now(peers->timeout_s)) ||
                   REFUSE(peers->reason, "rank %d came and went: %s", rank, strerror(errno));
    return complete;
}

/* Gives an errno value. */
static int try_connect(int socket, const struct place *place, int64_t deadline)
{
    int error = 0;
    if (connect(socket, (const struct sockaddr *)&place->address, place->length) == 0)
        return 0;
    if (errno != EINPROGRESS || !socket_await(socket, POLLOUT, deadline) ||
        getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) != 0)
        return errno;
    return error;
}

static bool reach_rank_0(struct peers *peers, const struct place *place, int64_t deadline)
{
    for (;;) {
        int socket = open_socket(place);
        if (socket < 0)
            return REFUSE(peers->reason, "cannot make a socket: %s", strerror(errno));
        int error = try_connect(socket, place, deadline);
        if (!error) {
            peers->sockets[0] = socket;
            return true;
        }
        close(socket);
        nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
        if (now_ns() >= deadline)
            return REFUSE(peers->reason,
                          "rank 0 was not at %s within %d s (%s); pass --rendezvous HOST:PORT with its "
                          "address, or a longer --timeout",
                          place->name, peers->timeout_s, strerror(error));
    }
}

static bool join_meeting(struct peers *peers, const struct place *place, int64_t deadline)
{
    struct greeting answer;
    if (!reach_rank_0(peers, place, deadline))
        return false;
    deadline = seconds_from_now(peers->timeout_s + GREETING_PATIENCE_S); /* rank 0 knows who is missing */
    if (greet(peers, peers->sockets[0], deadline) && hear(peers->sockets[0], &answer, deadline))
        return true;
    return REFUSE(peers->reason,
                  "no welcome from %s (%s); see rank 0's output, and if another program has that port, pass "
                  "--rendezvous with a free one",
                  place->name, strerror(errno));
}

bool peers_meet(struct peers *peers, const struct launch *launch, int timeout_s)
{
    struct place place = {0};
    if (!peers_init(peers, launch->rank, launch->ranks, timeout_s))
        return false;
    if (launch->ranks == 1)
        return true;
    if (!*launch->address.host)
        local_place(launch->job, &place);
    bool met = (place.length || network_place(&launch->address, &place, peers->reason)) &&
               (launch->rank == 0 ? host_meeting : join_meeting)(peers, &place, seconds_from_now(timeout_s));
    if (!met)
        peers_close(peers);
    return met;
}
