/* Usage: two_ranks [CASE | --probe]
 *
 * Starting CUDA and NCCL takes longer than most cases, so one pair of processes runs case after case. When
 * one fails, a new pair takes up the rest. --probe only asks whether there is a GPU. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/nccl/rank.h"

#define START_PATIENCE_S 45
#define CASE_PATIENCE_S 40
#define POLL_US 500
#define HOST_BYTES ((LARGE_BUCKET + RANKS) * sizeof(float))

#define CASE(name) #name, name

static const struct {
    const char *name;
    void (*run)(struct rank *rank);
} cases[] = {
    {CASE(verify_names_the_allocation_that_diverged)},
    {CASE(registered_buffers_give_right_data)},
    {CASE(window_buffers_give_right_data)},
    {CASE(a_split_communicator_attached_late_sees_every_segment)},
    {CASE(a_non_blocking_communicator_is_waited_for)},
    {CASE(detach_waits_for_work_in_flight)},
    {CASE(a_captured_collective_holds_its_buffers_for_every_launch)},
    {CASE(a_rank_outlives_its_killed_peer)}, /* last, since it leaves one rank */
};

enum {
    CASES = sizeof cases / sizeof *cases,
    STARTING = -1
};

/* Shared between the parent and the ranks. */
static struct board {
    atomic_int running[RANKS];
    atomic_bool skipped[CASES];
    atomic_bool kill_wanted;
} * board;

static int own_rank;

void skip_case(const char *reason)
{
    printf("     rank %d skips: %s\n", own_rank, reason);
    board->skipped[board->running[own_rank]] = true;
}

void await_death(void)
{
    board->kill_wanted = true;
    for (;;)
        pause();
}

static void run_case(struct rank *rank, int index, int device)
{
    int64_t start = now_ns();
    board->running[rank->number] = index;
    layer_open(&rank->layer, device);
    fail_after(CASE_PATIENCE_S, cases[index].name, rank->layer.allocator);
    if (!rank->group.comm)
        rank->group = group_create(rank->peers, true);
    cases[index].run(rank);
    if (!board->kill_wanted)
        barrier(rank);
    if (rank->group.comm)
        group_destroy(&rank->group);
    fail_after(CASE_PATIENCE_S, "closing the allocator", NULL);
    layer_close(&rank->layer);
    if (!board->kill_wanted)
        barrier(rank);
    if (rank->number == 0)
        printf("%s %s (%.1f s)\n", board->skipped[index] ? "skip" : "ok  ", cases[index].name,
               (double)(now_ns() - start) / 1e9);
}

static _Noreturn void be_rank(struct peers *peers, int first, int end)
{
    struct rank rank = {.number = own_rank = peers->rank, .peers = peers};
    struct seat seats[RANKS];
    fail_as_rank(rank.number);
    fail_after(START_PATIENCE_S, "starting CUDA and NCCL", NULL);
    libraries_load(NULL);
    REQUIRE(gpu_take_seat(peers, 0, true, seats));
    CUDA(cudaMallocHost((void **)&rank.host_input, HOST_BYTES));
    CUDA(cudaMallocHost((void **)&rank.host_output, HOST_BYTES));
    rank.group = group_create(peers, true);
    for (int index = first; index < end; index++)
        run_case(&rank, index, seats[rank.number].device);
    _exit(0);
}

static bool ended_well(int rank, int status, bool killed)
{
    bool well = killed ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0;
    if (!well && WIFSIGNALED(status))
        printf("     rank %d was ended by a signal: %s\n", rank, strsignal(WTERMSIG(status)));
    return well;
}

/* Returns the rank that failed first, or -1. */
static int supervise(pid_t children[RANKS])
{
    bool killed = false;
    for (; children[0] || children[1]; usleep(POLL_US)) {
        if (board->kill_wanted && !killed && children[1])
            killed = kill(children[1], SIGKILL) == 0;
        for (int rank = 0, status; rank < RANKS; rank++) {
            if (!children[rank] || waitpid(children[rank], &status, WNOHANG) != children[rank])
                continue;
            children[rank] = 0;
            if (!ended_well(rank, status, killed && rank == 1))
                return rank;
        }
    }
    return -1;
}

/* Runs cases up to the first that fails, and returns its index, or else end. */
static int run_pair(int first, int end)
{
    struct peers peers;
    pid_t children[RANKS];
    board->running[0] = board->running[1] = STARTING;
    fail_after(START_PATIENCE_S + (end - first) * CASE_PATIENCE_S, "a pair of ranks", NULL);
    if (!peers_fork(&peers, RANKS, START_PATIENCE_S, children))
        fail(EXIT_FAULT, "%s", peers.reason);
    if (peers.rank >= 0)
        be_rank(&peers, first, end);
    int failed = supervise(children);
    if (failed >= 0)
        usleep(200000); /* the other may know more about the cause */
    peers_kill(children, RANKS);
    if (failed >= 0 && board->running[failed] == STARTING)
        fail(EXIT_FAULT, "the ranks could not start");
    return failed < 0 ? end : board->running[failed];
}

static int find_case(const char *name)
{
    for (int index = 0; index < CASES; index++)
        if (strcmp(cases[index].name, name) == 0)
            return index;
    for (int index = 0; index < CASES; index++)
        puts(cases[index].name);
    fail(EXIT_BAD_INPUT, "the argument is none of the cases above");
}

int main(int argc, char **argv)
{
    bool probe = argc > 1 && strcmp(argv[1], "--probe") == 0, chosen = argc > 1 && !probe;
    int first = chosen ? find_case(argv[1]) : 0, end = chosen ? first + 1 : CASES, status = 0;
    setvbuf(stdout, NULL, _IOLBF, 0);
    fail_after(START_PATIENCE_S, "looking for a GPU", NULL);
    gpu_count_apart(NULL);
    if (probe)
        return 0;
    unsetenv("DDP_DISABLE_COMM_MEM");
    unsetenv("WEIR_CONF");
    setenv("NCCL_DEBUG", "WARN", 0);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(board != MAP_FAILED);
    for (int next = first; next < end && (next = run_pair(next, end)) < end; next++) {
        printf("FAIL %s\n", cases[next].name);
        status = EXIT_WRONG;
    }
    for (int index = first; index < end && !status; index++)
        if (board->skipped[index])
            status = EXIT_NO_GPU;
    return status;
}
