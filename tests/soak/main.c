/* The soak's options, its worker processes and its report. */
#include "arguments.h"
#include "soak.h"

#include <ftw.h>
#include <getopt.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_SEED ((uint64_t)1 << 56)

static const char usage[] =
    "Usage: weir-soak [OPTION...]\n"
    "Runs seeded random programs over Weir's whole API, on the simulator.\n"
    "  --operations N         stop after this many calls of Weir (1000000, unless the seeds have an end)\n"
    "  --seeds FIRST[-[LAST]] one seed, a range, or all from FIRST on (1-)\n"
    "  --jobs N               processes (one for each core)\n"
    "  --replayable           leave out the programs whose threads run freely\n"
    "  --order N              make every program's threads take turns, in the order that N gives\n"
    "  --twice                run each replayable program again, and fail if anything differs\n"
    "  --everything           fail if any kind of call or situation never came up\n"
    "  --patience SECONDS     count a program that takes longer as hung (300)\n";

static void read_seeds(struct soak_options *options, char *text)
{
    char *dash = strchr(text, '-');
    if (dash)
        *dash = '\0';
    options->first_seed = options->last_seed = number_argument("--seeds", text, MOST_SEED);
    if (dash)
        options->last_seed = dash[1] ? number_argument("--seeds", dash + 1, MOST_SEED) : UINT64_MAX;
    if (options->last_seed < options->first_seed) {
        (void)fputs("--seeds ends before it starts\n", stderr);
        exit(EXIT_USAGE);
    }
}

static void take_option(struct soak_options *options, int letter)
{
    if (letter == 'o')
        options->operations = number_argument("--operations", optarg, INT64_MAX);
    else if (letter == 's')
        read_seeds(options, optarg);
    else if (letter == 'j')
        options->jobs = (int)number_argument("--jobs", optarg, MOST_WORKERS);
    else if (letter == 'r')
        options->replayable = true;
    else if (letter == 'n')
        options->order = number_argument("--order", optarg, MOST_SEED);
    else if (letter == '2')
        options->twice = true;
    else if (letter == 'e')
        options->everything = true;
    else if (letter == 'p')
        options->patience = (unsigned)number_argument("--patience", optarg, 86400);
    else
        exit_with_usage(usage, letter == 'h');
}

static struct soak_options read_options(int argc, char **argv)
{
    static const struct option known[] = {{"operations", required_argument, NULL, 'o'},
                                          {"seeds", required_argument, NULL, 's'},
                                          {"jobs", required_argument, NULL, 'j'},
                                          {"replayable", no_argument, NULL, 'r'},
                                          {"order", required_argument, NULL, 'n'},
                                          {"twice", no_argument, NULL, '2'},
                                          {"everything", no_argument, NULL, 'e'},
                                          {"patience", required_argument, NULL, 'p'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    struct soak_options options = {.first_seed = 1,
                                   .last_seed = UINT64_MAX,
                                   .jobs = cores < MOST_WORKERS ? (int)cores : MOST_WORKERS,
                                   .patience = 300};
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;)
        take_option(&options, letter);
    if (optind < argc)
        exit_with_usage(usage, false);
    if (!options.operations)
        options.operations = options.last_seed == UINT64_MAX ? 1000000 : UINT64_MAX;
    return options;
}

static _Noreturn void give_up(const char *call)
{
    perror(call);
    exit(EXIT_USAGE);
}

static struct soak *open_soak(struct soak_options options)
{
    struct soak *soak = mmap(NULL, sizeof *soak, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (soak == MAP_FAILED)
        give_up("mmap");
    const char *temporary = getenv("TMPDIR");
    (void)snprintf(soak->folder, sizeof soak->folder, "%s/weir-soak-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(soak->folder))
        give_up(soak->folder);
    soak->options = options;
    soak->next_seed = options.first_seed;
    return soak;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void start_worker(struct soak *soak, struct worker *worker)
{
    pid_t pid = fork();
    if (pid < 0)
        give_up("fork");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        exit(soak_work(soak, worker) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    worker->pid = pid;
}

static void report_failure(const struct soak *soak, const struct worker *worker, int status,
                           const char *command)
{
    printf("FAILED: seed %" PRIu64 ": ", worker->seed);
    if (worker->failure[0])
        printf("%s\n", worker->failure);
    else if (WIFSIGNALED(status))
        printf("%s\n", WTERMSIG(status) == SIGALRM ? "it hung" : strsignal(WTERMSIG(status)));
    else
        printf("the process ended with status %d\n", WEXITSTATUS(status));
    const char *tunables = getenv("GLIBC_TUNABLES"); /* which decide whether jemalloc loads */
    printf("Replay: %s%s%s%s --seeds %" PRIu64 "%s", tunables ? "GLIBC_TUNABLES=" : "",
           tunables ? tunables : "", tunables ? " " : "", command, worker->seed,
           soak->options.twice ? " --twice" : "");
    if (soak->options.order)
        printf(" --order %" PRIu64, soak->options.order);
    putchar('\n');
    if (!soak_replays(soak, worker->seed))
        puts("That program's threads run freely, so it may take many tries. A try with --order N replays.");
    (void)fflush(stdout);
}

static void await_workers(struct soak *soak, const char *command)
{
    int status = 0;
    for (pid_t pid; (pid = wait(&status)) > 0;) {
        for (const struct worker *worker = soak->workers; worker < soak->workers + soak->options.jobs;
             worker++) {
            if (worker->pid == pid && status != 0) {
                soak->failed = true;
                report_failure(soak, worker, status, command);
            }
        }
    }
}

static double workers_seconds(void)
{
    struct rusage used;
    getrusage(RUSAGE_CHILDREN, &used);
    return (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
           (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
}

/* Says whether the run was as broad as it had to be. */
static bool report_counts(const struct soak *soak)
{
    size_t missing = 0;
    for (unsigned i = 0; i < TALLY_ITEMS; i++) {
        if (i == 0 || i == TALLY_OPERATIONS)
            puts(i ? "Situations" : "Operations");
        printf("  %-30s %12" PRIu64 "\n", tally_name(i), (uint64_t)soak->counts[i]);
        missing += soak->counts[i] == 0;
    }
    if (!soak->operations || (missing && soak->options.everything)) {
        printf("FAILED: %zu of those never came up\n", missing);
        return false;
    }
    printf("Passed: %" PRIu64 " operations on the simulator, from seed %" PRIu64 ", in %.1f CPU seconds\n",
           (uint64_t)soak->operations, soak->options.first_seed, workers_seconds());
    return true;
}

int main(int argc, char **argv)
{
    struct soak *soak = open_soak(read_options(argc, argv));
    for (int i = 0; i < soak->options.jobs; i++)
        start_worker(soak, &soak->workers[i]);
    await_workers(soak, argv[0]);
    nftw(soak->folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
    return !soak->failed && report_counts(soak) ? EXIT_SUCCESS : EXIT_FAILURE;
}
