#include "tools/bench/gpu.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int gpu_count_apart(const char *usual_nccl)
{
    int ends[2], count = 0, status = 0;
    fflush(NULL);
    pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0)
        fail(EXIT_FAULT, "cannot start a process to count the GPUs: %s", strerror(errno));
    if (child == 0) {
        count = libraries_load(usual_nccl);
        _exit(write(ends[1], &count, sizeof count) == sizeof count ? 0 : EXIT_FAULT);
    }
    close(ends[1]);
    bool answered = read(ends[0], &count, sizeof count) == sizeof count;
    close(ends[0]);
    waitpid(child, &status, 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) != 0) /* it has said why */
        _exit(WEXITSTATUS(status));
    if (!answered)
        fail(EXIT_FAULT, "the process that counts the GPUs gave no answer");
    return count;
}

void gather(struct peers *peers, const void *mine, void *all, size_t size)
{
    if (!peers_all_gather(peers, mine, all, size))
        fail(EXIT_FAULT, "%s", peers->reason);
}

double largest_of_ranks(struct peers *peers, double mine)
{
    double *all = must_allocate((size_t)peers->ranks, sizeof *all);
    gather(peers, &mine, all, sizeof mine);
    for (int i = 0; i < peers->ranks; i++)
        mine = all[i] > mine ? all[i] : mine;
    free(all);
    return mine;
}

static bool any_share_a_gpu(const struct seat *seats, int ranks)
{
    for (int i = 0; i < ranks; i++)
        for (int j = 0; j < i; j++)
            if (memcmp(seats[i].uuid.bytes, seats[j].uuid.bytes, sizeof seats->uuid.bytes) == 0)
                return true;
    return false;
}

/* NCCL refuses two ranks with one host and one GPU. As separate hosts they talk over sockets. */
static void pose_as_host(int rank, bool one_node)
{
    char host[32];
    snprintf(host, sizeof host, "weir-rank-%d", rank);
    setenv("NCCL_HOSTID", host, 1);
    setenv("NCCL_NET", "Socket", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    setenv("NCCL_MNNVL_ENABLE", "0", 1);
    setenv("NCCL_RAS_ENABLE", "0", 1);
    if (one_node)
        setenv("NCCL_SOCKET_IFNAME", "lo", 1);
}

bool gpu_take_seat(struct peers *peers, int device, bool one_node, struct seat *seats)
{
    struct seat seat = {.device = device};
    CUdevice handle;
    CUcontext context;
    DRIVER(DeviceGet, &handle, device);
    DRIVER(DevicePrimaryCtxRetain, &context, handle);
    DRIVER(CtxSetCurrent, context);
    DRIVER(DeviceGetName, seat.gpu, sizeof seat.gpu - 1, handle);
    DRIVER(DeviceGetPCIBusId, seat.bus, sizeof seat.bus - 1, handle);
    DRIVER(DeviceGetUuid, &seat.uuid, handle);
    gethostname(seat.host, sizeof seat.host - 1);
    gather(peers, &seat, seats, sizeof seat);

    bool shared = any_share_a_gpu(seats, peers->ranks);
    if (one_node)
        setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    if (shared)
        pose_as_host(peers->rank, one_node);
    return shared;
}

struct group group_create(struct peers *peers, bool blocking)
{
    struct group group = {.rank = peers->rank, .ranks = peers->ranks};
    ncclUniqueId mine = {{0}}, *ids = must_allocate((size_t)peers->ranks, sizeof *ids);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    if (peers->rank == 0)
        NCCL(nccl.GetUniqueId(&mine));
    gather(peers, &mine, ids, sizeof mine);
    NCCL(nccl.CommInitRankConfig(&group.comm, group.ranks, ids[0], group.rank, &config));
    free(ids);
    return group;
}

void group_destroy(struct group *group)
{
    ncclResult_t state = nccl.CommFinalize(group->comm);
    while (state == ncclInProgress) {
        sched_yield();
        NCCL(nccl.CommGetAsyncError(group->comm, &state));
    }
    check_nccl(state, "ncclCommFinalize");
    NCCL(nccl.CommDestroy(group->comm));
    group->comm = NULL;
}
