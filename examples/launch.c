#include "launch.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A rank that is stuck in a collective ends by itself after this long. */
#define RANK_PATIENCE_S 90

enum {
    READ_END,
    WRITE_END
};

/* A write of this size to a pipe is never split. */
_Static_assert(sizeof(struct rank_report) <= PIPE_BUF, "a report goes through a pipe in one piece");
_Static_assert(RANKS == 2, "rank 0 sends the communicator's name to one peer");

bool launch_on_simulator(struct rank_report reports[RANKS])
{
    weir_sim_config config = {.struct_size = sizeof config, .seed = 1, .devices = RANKS};
    machine *m = machine_open_simulator(&config, reports[0].failure);
    if (!m)
        return false;
    struct rank ranks[RANKS];
    for (int i = 0; i < RANKS; i++)
        ranks[i] = (struct rank){.machine = m, .number = i, .device = i};
    machine_comm_name name = m->comm_name(m, RANKS);
    bool succeeded = train(ranks, RANKS, &name);
    for (int i = 0; i < RANKS; i++)
        reports[i] = ranks[i].report;
    if (succeeded)
        m->close(m);
    return succeeded;
}

static bool send_bytes(const int pipe_ends[2], const void *bytes, size_t size)
{
    return write(pipe_ends[WRITE_END], bytes, size) == (ssize_t)size;
}

static bool receive_bytes(const int pipe_ends[2], void *bytes, size_t size)
{
    return read(pipe_ends[READ_END], bytes, size) == (ssize_t)size;
}

static bool agree_on_name(struct rank *rank, const int name_pipe[2], machine_comm_name *name)
{
    machine *m = rank->machine;
    if (rank->number != 0)
        return receive_bytes(name_pipe, name, sizeof *name);
    *name = m->comm_name(m, RANKS);
    return !m->fault(m) && send_bytes(name_pipe, name, sizeof *name);
}

static bool run_rank(struct rank *rank, const int name_pipe[2])
{
    machine *m = machine_open_gpu(rank->device, rank->report.failure);
    if (!m)
        return false;
    rank->machine = m;
    machine_comm_name name;
    if (!agree_on_name(rank, name_pipe, &name)) {
        (void)snprintf(rank->report.failure, MACHINE_TEXT_SIZE, "%s",
                       m->fault(m) ? m->fault(m) : "the communicator's name did not get through its pipe");
        return false;
    }
    if (!train(rank, 1, &name))
        return false;
    m->close(m);
    return true;
}

static _Noreturn void be_rank(int number, int gpus, const int name_pipe[2], const int report_pipe[2])
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(RANK_PATIENCE_S);
    if (gpus < RANKS)
        machine_share_gpu(number);
    struct rank rank = {.number = number, .device = gpus < RANKS ? 0 : number};
    bool succeeded = run_rank(&rank, name_pipe);
    _exit(send_bytes(report_pipe, &rank.report, sizeof rank.report) && succeeded ? 0 : 1);
}

struct child {
    pid_t pid; /* 0 once it has ended */
    int report_pipe[2];
};

static bool system_failure(struct rank_report *report, const char *call)
{
    (void)snprintf(report->failure, MACHINE_TEXT_SIZE, "%s: %s", call, strerror(errno));
    return false;
}

static bool spawn(struct child *child, int number, int gpus, const int name_pipe[2],
                  struct rank_report *report)
{
    if (pipe(child->report_pipe) != 0)
        return system_failure(report, "pipe");
    pid_t pid = fork();
    if (pid < 0)
        return system_failure(report, "fork");
    if (pid == 0)
        be_rank(number, gpus, name_pipe, child->report_pipe);
    child->pid = pid;
    close(child->report_pipe[WRITE_END]);
    return true;
}

static bool collect(struct child *child, int status, struct rank_report *report)
{
    bool reported = receive_bytes(child->report_pipe, report, sizeof *report);
    close(child->report_pipe[READ_END]);
    child->pid = 0;
    if (WIFSIGNALED(status))
        (void)snprintf(report->failure, MACHINE_TEXT_SIZE, "ended by a signal: %s",
                       strsignal(WTERMSIG(status)));
    else if (!reported)
        (void)snprintf(report->failure, MACHINE_TEXT_SIZE, "ended without a report");
    return reported && status == 0;
}

static bool collect_next(struct child children[RANKS], struct rank_report reports[RANKS])
{
    int status = 0;
    pid_t pid = wait(&status);
    for (int i = 0; i < RANKS; i++) {
        if (pid == children[i].pid)
            return collect(&children[i], status, &reports[i]);
    }
    return system_failure(&reports[0], "wait");
}

/* Ranks whose peer has failed would wait for it for ever. */
static void stop_survivors(const struct child children[RANKS])
{
    for (int i = 0; i < RANKS; i++) {
        if (children[i].pid > 0 && kill(children[i].pid, SIGKILL) == 0)
            waitpid(children[i].pid, NULL, 0);
    }
}

bool launch_on_gpus(int gpus, struct rank_report reports[RANKS])
{
    int name_pipe[2];
    if (pipe(name_pipe) != 0)
        return system_failure(&reports[0], "pipe");
    struct child children[RANKS] = {0};
    bool sound = true;
    (void)fflush(NULL); /* or the children would print what is buffered again */
    for (int i = 0; sound && i < RANKS; i++)
        sound = spawn(&children[i], i, gpus, name_pipe, &reports[i]);
    close(name_pipe[READ_END]);
    close(name_pipe[WRITE_END]);
    for (int i = 0; sound && i < RANKS; i++)
        sound = collect_next(children, reports);
    stop_survivors(children);
    return sound;
}
