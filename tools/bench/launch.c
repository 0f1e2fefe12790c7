#include "tools/bench/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define MAX_PORT 65535

/* The names of a launcher's variables. It has either local_ranks or nodes. */
struct launcher {
    const char *name, *marker, *rank, *ranks, *local_rank, *local_ranks, *nodes;
    const char *job[3];
};

static const struct launcher launchers[] = {
    {.name = "torchrun",
     .marker = "TORCHELASTIC_RUN_ID",
     .rank = "RANK",
     .ranks = "WORLD_SIZE",
     .local_rank = "LOCAL_RANK",
     .local_ranks = "LOCAL_WORLD_SIZE",
     .job = {"MASTER_PORT", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_RUN_ID"}},
    {.name = "Open MPI",
     .marker = "OMPI_COMM_WORLD_RANK",
     .rank = "OMPI_COMM_WORLD_RANK",
     .ranks = "OMPI_COMM_WORLD_SIZE",
     .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK",
     .local_ranks = "OMPI_COMM_WORLD_LOCAL_SIZE",
     .job = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    /* Slurm sets PMI_RANK too. */
    {.name = "MPICH",
     .marker = "MPI_LOCALRANKID",
     .rank = "PMI_RANK",
     .ranks = "PMI_SIZE",
     .local_rank = "MPI_LOCALRANKID",
     .local_ranks = "MPI_LOCALNRANKS"},
    /* A batch script has SLURM_PROCID, but no step. */
    {.name = "Slurm",
     .marker = "SLURM_STEP_NUM_TASKS",
     .rank = "SLURM_PROCID",
     .ranks = "SLURM_STEP_NUM_TASKS",
     .local_rank = "SLURM_LOCALID",
     .nodes = "SLURM_STEP_NUM_NODES",
     .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

static bool set_address(struct address *address, struct text host, uint64_t port)
{
    if (!host.length || host.length >= sizeof address->host || !port || port > MAX_PORT)
        return false;
    *address = (struct address){.port = (unsigned)port};
    memcpy(address->host, host.start, host.length);
    return true;
}

bool address_parse(const char *text, struct address *address)
{
    const char *colon = strrchr(text, ':');
    uint64_t port;
    if (!colon || !weir_parse_count(weir_text(colon + 1), &port))
        return false;
    struct text host = {text, (size_t)(colon - text)};
    if (host.length >= 2 && text[0] == '[' && colon[-1] == ']')
        host = (struct text){text + 1, host.length - 2};
    return set_address(address, host, port);
}

static bool read_number(const char *name, int least, int most, int *number, char *reason)
{
    const char *text = getenv(name);
    uint64_t value;
    if (!text)
        return REFUSE(reason, "the launcher did not set %s", name);
    if (!weir_parse_count(weir_text(text), &value) || value < (uint64_t)least || value > (uint64_t)most)
        return REFUSE(reason, "%s is %s, and must be a number from %d to %d", name, QUOTED(weir_text(text)),
                      least, most);
    *number = (int)value;
    return true;
}

static bool read_ranks(const struct launcher *launcher, struct launch *launch, char *reason)
{
    int count;
    if (!read_number(launcher->ranks, 1, MAX_RANKS, &launch->ranks, reason) ||
        !read_number(launcher->rank, 0, launch->ranks - 1, &launch->rank, reason) ||
        !read_number(launcher->local_rank, 0, launch->ranks - 1, &launch->local_rank, reason) ||
        !read_number(launcher->nodes ? launcher->nodes : launcher->local_ranks, 1, launch->ranks, &count,
                     reason))
        return false;
    launch->one_node = count == (launcher->nodes ? 1 : launch->ranks);
    return true;
}

/* Where the launcher names no job, the process that started the node's ranks stands for it. */
static void name_job(const struct launcher *launcher, struct launch *launch)
{
    for (size_t i = 0; i < sizeof launcher->job / sizeof *launcher->job && launcher->job[i]; i++) {
        const char *part = getenv(launcher->job[i]);
        size_t used = strlen(launch->job);
        if (part)
            snprintf(launch->job + used, sizeof launch->job - used, "%s/", part);
    }
    if (!*launch->job)
        snprintf(launch->job, sizeof launch->job, "parent %d", (int)getppid());
}

/* torchrun's agent listens at MASTER_PORT itself, so the ranks take the next port. */
static bool find_address(struct launch *launch, char *reason)
{
    struct text host = weir_text(getenv("MASTER_ADDR"));
    int port;
    if (!host.length || !getenv("MASTER_PORT"))
        return REFUSE(reason,
                      "%s started ranks on several nodes; pass --rendezvous HOST:PORT, with an address of "
                      "rank 0's node and a free port",
                      launch->launcher);
    if (!read_number("MASTER_PORT", 1, MAX_PORT - 1, &port, reason))
        return false;
    return set_address(&launch->address, host, (uint64_t)port + 1) ||
           REFUSE(reason, "MASTER_ADDR is too long for a host's name");
}

/* A Slurm step of one task is how a shell is started on a node, so it counts as no launcher. */
static bool started_us(const struct launcher *launcher)
{
    const char *marker = getenv(launcher->marker);
    return marker && !(launcher->nodes && strcmp(marker, "1") == 0);
}

bool launch_detect(const struct address *chosen, struct launch *launch, char reason[REASON_SIZE])
{
    *launch = (struct launch){.ranks = 1, .one_node = true, .address = *chosen};
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
        if (!started_us(&launchers[i]))
            continue;
        launch->launcher = launchers[i].name;
        name_job(&launchers[i], launch);
        return read_ranks(&launchers[i], launch, reason) &&
               (launch->one_node || *chosen->host || find_address(launch, reason));
    }
    return true;
}
