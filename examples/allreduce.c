/* weir-example-allreduce: runs two ranks of training.c, on GPUs or on the simulator, and judges the result.
 */
#include "launch.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    EXIT_RIGHT = 0,
    EXIT_WRONG = 1,
    EXIT_USAGE = 2,
    EXIT_NO_GPU = 77
};

enum choice {
    ANYWHERE,
    ON_SIMULATOR,
    ON_GPU
};

static const char usage[] =
    "usage: weir-example-allreduce [--sim | --gpu] [--lose-peer]\n"
    "\n"
    "Overlaps all-reduce with compute on two ranks, and checks every sum.\n"
    "With no option it uses a GPU if there is one, and otherwise the simulator.\n"
    "--lose-peer then has rank 1 miss a collective, so that rank 0 times out, aborts and goes on.\n"
    "DDP_DISABLE_COMM_MEM=1 turns the communication pool off.\n"
    "Exit status: 0 if all is right, 1 if not, 2 for bad usage, 77 for --gpu with no GPU.\n";

static void print_row(const char *name, uint64_t compute, uint64_t comm)
{
    printf("  %-22s %14" PRIu64 " %14" PRIu64 "\n", name, compute, comm);
}

static void print_report(int rank, const struct rank_report *report)
{
    const struct pool_report *compute = &report->compute;
    const struct pool_report *comm = &report->comm;
    printf("\nRank %d: %" PRIu64 " sums checked, placement digest %016" PRIx64 "\n", rank,
           report->sums_checked, report->digest);
    printf("  %-22s %14s %14s\n", "", "compute", "communication");
    print_row("allocations", compute->allocations, comm->allocations);
    print_row("peak_live_bytes", compute->peak_live_bytes, comm->peak_live_bytes);
    print_row("peak_reserved_bytes", compute->peak_reserved_bytes, comm->peak_reserved_bytes);
    for (int i = 0; i < WEIR_COUNTER_COUNT; i++) {
        if (compute->counters[i] || comm->counters[i])
            print_row(weir_counter_name((weir_counter)i), compute->counters[i], comm->counters[i]);
    }
}

/* What is wrong with a rank that ran to its end, or NULL. */
static const char *mismatch(const struct rank_report *report)
{
    bool registered = report->comm.counters[WEIR_COUNTER_REGISTRATIONS] > 0;
    if (report->pool_on && !registered)
        return "the communication pool is on, but registered nothing";
    if (!report->pool_on && (registered || report->comm.peak_reserved_bytes > 0))
        return "the communication pool is off, but was used";
    return NULL;
}

static int complain(int rank, const char *cause)
{
    (void)fflush(stdout);
    (void)fprintf(stderr, "weir-example-allreduce: rank %d: %s\n", rank, cause);
    return EXIT_WRONG;
}

static int explain_failure(const struct rank_report reports[RANKS])
{
    for (int i = 0; i < RANKS; i++) {
        if (reports[i].failure[0])
            complain(i, reports[i].failure);
    }
    return EXIT_WRONG;
}

static int judge(const struct rank_report reports[RANKS], bool lose_peer)
{
    puts(reports[0].pool_on
             ? "The communication pool is on."
             : "The communication pool is off: buffers come from the compute pool, unregistered.");
    for (int i = 0; i < RANKS; i++)
        print_report(i, &reports[i]);
    for (int i = 0; i < RANKS; i++) {
        const char *cause = mismatch(&reports[i]);
        if (cause)
            return complain(i, cause);
    }
    printf("\nEvery sum is right%s.\n",
           reports[0].pool_on ? ", and the ranks placed their buffers alike" : "");
    if (lose_peer)
        puts("Rank 0 then lost its peer, aborted the communicator and went on allocating.");
    return EXIT_RIGHT;
}

static int run(enum choice choice, bool lose_peer)
{
    char reason[MACHINE_TEXT_SIZE] = "";
    int gpus = choice == ON_SIMULATOR ? 0 : machine_count_gpus(reason);
    if (gpus == 0 && choice != ON_SIMULATOR)
        printf("There is no GPU (%s).\n", reason);
    if (gpus == 0 && choice == ON_GPU)
        return EXIT_NO_GPU;

    if (gpus == 0)
        puts("Running two ranks on the simulator. No figure below comes from hardware.");
    else
        printf("Running two NCCL ranks on %s.\n",
               gpus < RANKS ? "one GPU, over loopback sockets" : "two GPUs");
    struct rank_report reports[RANKS] = {0};
    bool finished = gpus ? launch_on_gpus(gpus, lose_peer, reports) : launch_on_simulator(lose_peer, reports);
    return finished ? judge(reports, lose_peer) : explain_failure(reports);
}

static int refuse(const char *option, const char *why)
{
    (void)fprintf(stderr, "weir-example-allreduce: option '%s' %s\n%s", option, why, usage);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    enum choice choice = ANYWHERE;
    bool lose_peer = false;
    for (int i = 1; i < argc; i++) {
        bool on_gpu = strcmp(argv[i], "--gpu") == 0;
        if (strcmp(argv[i], "--help") == 0)
            return fputs(usage, stdout) < 0 ? EXIT_WRONG : EXIT_RIGHT;
        if (strcmp(argv[i], "--lose-peer") == 0)
            lose_peer = true;
        else if (!on_gpu && strcmp(argv[i], "--sim") != 0)
            return refuse(argv[i], "is unknown");
        else if (choice != ANYWHERE)
            return refuse(argv[i], "chooses a machine for the second time");
        else
            choice = on_gpu ? ON_GPU : ON_SIMULATOR;
    }
    return run(choice, lose_peer);
}
