#include "launch.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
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

static bool system_failure(struct rank_report *report, const char *call)
{
    (void)snprintf(report->failure, MACHINE_TEXT_SIZE, "%s: %s", call, strerror(errno));
    return false;
}

static bool make_ranks(struct rank ranks[RANKS], int devices, bool lose_peer, struct rank_report *report)
{
    int ends[RANKS];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
        return system_failure(report, "socketpair");
    for (int i = 0; i < RANKS; i++)
        ranks[i] =
            (struct rank){.number = i, .device = i % devices, .peer = {i, ends[i]}, .lose_peer = lose_peer};
    return true;
}

/* Gives NULL if the rank failed. Closing its socket keeps the other from waiting there for ever. */
static void *train_on_thread(void *argument)
{
    struct rank *rank = argument;
    bool succeeded = train(rank);
    close(rank->peer.socket);
    return succeeded ? rank : NULL;
}

bool launch_on_simulator(bool lose_peer, struct rank_report reports[RANKS])
{
    static struct rank ranks[RANKS]; /* a failed rank's watchdog outlives this call */
    weir_sim_config config = {.struct_size = sizeof config, .seed = 1, .devices = RANKS};
    machine *m = machine_open_simulator(&config, reports[0].failure);
    if (!m || !make_ranks(ranks, RANKS, lose_peer, &reports[0]))
        return false;
    ranks[0].machine = ranks[1].machine = m;
    pthread_t second;
    errno = pthread_create(&second, NULL, train_on_thread, &ranks[1]);
    if (errno)
        return system_failure(&reports[1], "pthread_create");
    void *results[RANKS] = {train_on_thread(&ranks[0])};
    pthread_join(second, &results[1]);
    for (int i = 0; i < RANKS; i++)
        reports[i] = ranks[i].report;
    if (!results[0] || !results[1])
        return false;
    m->close(m);
    return true;
}

static bool send_bytes(const int pipe_ends[2], const void *bytes, size_t size)
{
    return write(pipe_ends[WRITE_END], bytes, size) == (ssize_t)size;
}

static bool receive_bytes(const int pipe_ends[2], void *bytes, size_t size)
{
    return read(pipe_ends[READ_END], bytes, size) == (ssize_t)size;
}

static _Noreturn void be_rank(struct rank *rank, int gpus, const int report_pipe[2])
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(RANK_PATIENCE_S);
    if (gpus < RANKS)
        machine_share_gpu(rank->number);
    rank->machine = machine_open_gpu(rank->device, rank->report.failure);
    bool succeeded = rank->machine && train(rank);
    if (succeeded)
        rank->machine->close(rank->machine);
    _exit(send_bytes(report_pipe, &rank->report, sizeof rank->report) && succeeded ? 0 : 1);
}

struct child {
    pid_t pid; /* 0 once it has ended */
    int report_pipe[2];
};

static bool spawn(struct child *child, struct rank *rank, int gpus, struct rank_report *report)
{
    if (pipe(child->report_pipe) != 0)
        return system_failure(report, "pipe");
    pid_t pid = fork();
    if (pid < 0)
        return system_failure(report, "fork");
    if (pid == 0)
        be_rank(rank, gpus, child->report_pipe);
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

bool launch_on_gpus(int gpus, bool lose_peer, struct rank_report reports[RANKS])
{
    struct rank ranks[RANKS];
    if (!make_ranks(ranks, gpus, lose_peer, &reports[0]))
        return false;
    struct child children[RANKS] = {0};
    bool sound = true;
    (void)fflush(NULL); /* or the children would print what is buffered again */
    for (int i = 0; sound && i < RANKS; i++)
        sound = spawn(&children[i], &ranks[i], gpus, &reports[i]);
    for (int i = 0; i < RANKS; i++)
        close(ranks[i].peer.socket);
    for (int i = 0; sound && i < RANKS; i++)
        sound = collect_next(children, reports);
    stop_survivors(children);
    return sound;
}
