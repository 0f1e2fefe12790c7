/* How the benchmark's ranks find each other, on loopback. None of it needs a GPU. */
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <criterion/criterion.h>

#include "tools/bench/peers.h"

#define RANKS 4
#define PATIENCE_S 20
#define SHARE 100000 /* words: more than a socket's buffer */

#define expect_reason(peers, part)                                                                           \
    cr_expect(strstr((peers).reason, part), "\"%s\" lacks \"%s\"", (peers).reason, part)

TestSuite(bench_peers, .timeout = 60);

static bool gathers_in_order(struct peers *peers)
{
    int *mine = calloc(SHARE, sizeof *mine), *all = calloc((size_t)peers->ranks * SHARE, sizeof *all);
    for (int i = 0; i < SHARE; i++)
        mine[i] = peers->rank * SHARE + i;
    bool right = peers_all_gather(peers, mine, all, SHARE * sizeof *mine);
    for (int i = 0; i < peers->ranks * SHARE; i++)
        right &= all[i] == i;
    free(mine);
    free(all);
    return right;
}

struct guest {
    pthread_t thread;
    struct launch launch;
    struct peers peers;
    int timeout_s;
    bool succeeded;
};

static void *attend(void *context)
{
    struct guest *guest = context;
    guest->succeeded =
        peers_meet(&guest->peers, &guest->launch, guest->timeout_s) && gathers_in_order(&guest->peers);
    peers_close(&guest->peers);
    return NULL;
}

static void start(struct guest *guest, int rank, int ranks, struct address address, int timeout_s)
{
    *guest =
        (struct guest){.launch = {.rank = rank, .ranks = ranks, .address = address}, .timeout_s = timeout_s};
    snprintf(guest->launch.job, sizeof guest->launch.job, "test %d", (int)getpid());
    cr_assert_eq(pthread_create(&guest->thread, NULL, attend, guest), 0);
}

static bool finish(struct guest *guest)
{
    cr_assert_eq(pthread_join(guest->thread, NULL), 0);
    return guest->succeeded;
}

/* The port stays bound for the rest of the test, so that it cannot become another program's. Unless it is
 * listened on, rank 0 may bind it too. */
static struct address own_port(bool listening, struct sockaddr_in *bound)
{
    int holder = socket(AF_INET, SOCK_STREAM, 0);
    *bound = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    cr_assert_eq(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    cr_assert_eq(bind(holder, (struct sockaddr *)bound, sizeof *bound), 0);
    cr_assert_eq(getsockname(holder, (struct sockaddr *)bound, &(socklen_t){sizeof *bound}), 0);
    cr_assert(!listening || listen(holder, 1) == 0);
    return (struct address){"127.0.0.1", ntohs(bound->sin_port)};
}

static struct address free_port(void)
{
    struct sockaddr_in bound;
    return own_port(false, &bound);
}

static void meet_with_rank_0_last(struct address address)
{
    struct guest guests[RANKS];
    for (int rank = RANKS - 1; rank >= 0; rank--) {
        start(&guests[rank], rank, RANKS, address, PATIENCE_S);
        usleep(20000);
    }
    for (int rank = 0; rank < RANKS; rank++)
        cr_expect(finish(&guests[rank]), "rank %d: %s", rank, guests[rank].peers.reason);
}

Test(bench_peers, ranks_meet_at_the_jobs_local_socket)
{
    meet_with_rank_0_last((struct address){0});
}

Test(bench_peers, ranks_meet_at_a_port_and_can_again_at_once)
{
    struct address address = free_port();
    meet_with_rank_0_last(address);
    meet_with_rank_0_last(address);
}

Test(bench_peers, a_missing_rank_is_named_with_the_fix)
{
    struct guest host, present;
    start(&host, 0, 3, (struct address){0}, 2);
    start(&present, 1, 3, (struct address){0}, PATIENCE_S);
    cr_expect(!finish(&host) && !finish(&present));
    expect_reason(host.peers, "rank 2 did not come");
    expect_reason(host.peers, "--timeout");
    expect_reason(present.peers, "see rank 0's output");
}

Test(bench_peers, a_missing_rank_0_is_named_with_the_fix)
{
    struct guest guest;
    start(&guest, 1, 2, free_port(), 1);
    cr_expect(!finish(&guest));
    expect_reason(guest.peers, "rank 0 was not at 127.0.0.1");
    expect_reason(guest.peers, "--rendezvous");
}

Test(bench_peers, a_port_that_is_taken_is_named_with_the_fix)
{
    struct sockaddr_in bound;
    struct address address = own_port(true, &bound);
    struct guest host, guest;
    start(&host, 0, 2, address, 1);
    start(&guest, 1, 2, address, 1);
    cr_expect(!finish(&host) && !finish(&guest));
    expect_reason(host.peers, "in use); pass --rendezvous");
    expect_reason(guest.peers, "another program has that port");
}

Test(bench_peers, a_rank_of_another_job_is_refused)
{
    struct guest host, stranger;
    start(&host, 0, 2, (struct address){0}, PATIENCE_S);
    start(&stranger, 1, 3, (struct address){0}, PATIENCE_S);
    cr_expect(!finish(&host) && !finish(&stranger));
    expect_reason(host.peers, "a rank 1 of 3 called");
}

Test(bench_peers, a_caller_that_is_no_rank_does_not_spoil_the_meeting)
{
    struct sockaddr_in bound;
    struct address address = own_port(false, &bound);
    struct guest host, guest;
    start(&host, 0, 2, address, PATIENCE_S);
    for (bool called = false; !called; usleep(1000)) {
        int caller = socket(AF_INET, SOCK_STREAM, 0);
        called = connect(caller, (struct sockaddr *)&bound, sizeof bound) == 0 &&
                 socket_send(caller, "is this the right port?", 23, seconds_from_now(PATIENCE_S));
        close(caller);
    }
    start(&guest, 1, 2, address, PATIENCE_S);
    cr_expect(finish(&host) && finish(&guest), "%s", host.peers.reason);
}

static void expect_ranks_to_pass(int timeout_s, bool (*passes)(struct peers *peers))
{
    struct peers peers;
    pid_t children[RANKS];
    cr_assert(peers_fork(&peers, RANKS, timeout_s, children));
    if (peers.rank >= 0)
        _exit(!passes(&peers));
    for (int rank = 0, status = -1; rank < RANKS; rank++)
        cr_expect(waitpid(children[rank], &status, 0) > 0 && status == 0, "rank %d", rank);
}

Test(bench_peers, forked_ranks_are_already_joined)
{
    expect_ranks_to_pass(PATIENCE_S, gathers_in_order);
}

static bool notices_that_rank_2_left(struct peers *peers)
{
    return peers->rank == 2 || (!gathers_in_order(peers) &&
                                strstr(peers->reason, peers->rank ? "rank 0 has gone" : "rank 2 has gone"));
}

Test(bench_peers, a_rank_that_ends_is_noticed)
{
    expect_ranks_to_pass(PATIENCE_S, notices_that_rank_2_left);
}

static bool gives_up_on_silent_ranks(struct peers *peers)
{
    char byte;
    if (peers->rank != 0)
        return !socket_receive(peers->sockets[0], &byte, 1, seconds_from_now(PATIENCE_S));
    return !gathers_in_order(peers) && strstr(peers->reason, "rank 1 did not answer within 1 s");
}

Test(bench_peers, a_silent_rank_is_given_up_on)
{
    expect_ranks_to_pass(1, gives_up_on_silent_ranks);
}
