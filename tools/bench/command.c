/* Starts or joins the ranks, and runs the sweep on each. */
#include "tools/bench/command.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/bytes.h"
#include "base/text.h"
#include "tools/bench/report.h"
#include "tools/wheels.h"

static void check_same_workload(struct peers *peers, const struct workload *workload)
{
    struct workload *all = must_allocate((size_t)peers->ranks, sizeof *all);
    gather(peers, workload, all, sizeof *workload);
    for (int rank = 1; rank < peers->ranks; rank++)
        if (memcmp(&all[rank], &all[0], sizeof *all) != 0)
            fail(EXIT_BAD_INPUT, "ranks 0 and %d were given different options", rank);
    free(all);
}

static void allow_time_for(const struct bench *bench, const char *activity)
{
    char text[128];
    snprintf(text, sizeof text, "%s, which --timeout limits,", activity);
    fail_after((int)bench->settings->timeout_s, text, bench->layer.allocator);
}

static size_t largest_bytes(const struct workload *workload, int ranks)
{
    uint64_t floats = workload->matrix ? workload->overlap_size : 0;
    for (size_t i = 0; i < workload->size_count; i++)
        floats = max_u64(floats, workload->sizes[i]);
    return max_u64(floats * sizeof(float), 16 * (uint64_t)ranks);
}

static void open_bench(struct bench *bench, struct report *report, int device)
{
    const struct workload *workload = &bench->settings->workload;
    size_t bytes = largest_bytes(workload, bench->peers->ranks);
    bool any = false;
    layer_open(&bench->layer, device);
    bench->group = group_create(bench->peers, true);
    DRIVER(MemHostAlloc, (void **)&bench->host, bytes, 0);
    DRIVER(EventCreate, &bench->start, CU_EVENT_DEFAULT);
    DRIVER(EventCreate, &bench->end, CU_EVENT_DEFAULT);
    DRIVER(EventCreate, &bench->side_end, CU_EVENT_DEFAULT);
    for (enum buffers kind = 0; kind < BUFFER_KINDS; kind++) {
        const char *obstacle = has_bit(workload->buffers, kind) ? buffers_open(bench, kind, bytes) : NULL;
        if (obstacle)
            report_unavailable(report, kind, obstacle);
        any |= bench->buffers[kind].memory != NULL;
    }
    if (!any)
        fail(EXIT_FAULT, "none of the kinds in --buffers is available");
}

static void close_bench(struct bench *bench)
{
    allow_time_for(bench, "closing");
    if (bench->product)
        product_close(bench->product);
    for (enum buffers kind = 0; kind < BUFFER_KINDS; kind++) {
        buffers_verify(bench, kind);
        buffers_close(bench, kind);
    }
    largest_of_ranks(bench->peers, 0); /* deregistering may need a peer's communicator */
    group_destroy(&bench->group);
    DRIVER(EventDestroy, bench->start);
    DRIVER(EventDestroy, bench->end);
    DRIVER(EventDestroy, bench->side_end);
    DRIVER(MemFreeHost, bench->host);
    fail_after((int)bench->settings->timeout_s, "exiting", NULL);
    layer_close(&bench->layer);
}

/* The kinds run one after another at each size, so that a drift of the machine meets them alike. */
static void compare_kinds(struct bench *bench, struct report *report, enum operation operation,
                          uint64_t floats, bool overlap)
{
    struct sample *samples = must_allocate((size_t)bench->peers->ranks, sizeof *samples);
    struct pattern subject = bench_collective(bench, operation, floats, PLAIN).pattern;
    report_compare(report, &subject, overlap);
    for (enum buffers kind = 0; kind < BUFFER_KINDS; kind++) {
        if (!bench->buffers[kind].memory)
            continue;
        char activity[96];
        snprintf(activity, sizeof activity, "%s of %" PRIu64 " floats on %s buffers",
                 operation_names[operation], floats, buffer_names[kind]);
        allow_time_for(bench, activity);
        struct collective collective = bench_collective(bench, operation, floats, kind);
        struct sample sample = (overlap ? measure_overlap : measure_alone)(bench, &collective);
        gather(bench->peers, &sample, samples, sizeof sample);
        report_samples(report, kind, samples);
    }
    free(samples);
}

static void sweep(struct bench *bench, struct report *report)
{
    const struct workload *workload = &bench->settings->workload;
    for (enum operation operation = 0; operation < COLLECTIVES; operation++)
        for (size_t i = 0; has_bit(workload->operations, operation) && i < workload->size_count; i++)
            compare_kinds(bench, report, operation, workload->sizes[i], false);
    if (!workload->matrix)
        return;
    allow_time_for(bench, "starting cuBLAS");
    bench->product = product_open(bench->layer.compute, (int)workload->matrix);
    if (on_any_rank(bench->peers, !bench->product)) {
        report_no_product(report);
        return;
    }
    for (enum operation operation = 0; operation < COLLECTIVES; operation++)
        if (has_bit(workload->operations, operation))
            compare_kinds(bench, report, operation, workload->overlap_size, true);
}

static int run_rank(const struct settings *settings, const struct launch *launch, const char *usual_nccl,
                    struct peers *peers)
{
    struct bench bench = {.settings = settings, .peers = peers};
    struct report report = {.settings = settings, .silent = peers->rank != 0, .ranks = peers->ranks};
    struct seat *seats = must_allocate((size_t)peers->ranks, sizeof *seats);
    allow_time_for(&bench, "starting CUDA and NCCL");
    check_same_workload(peers, &settings->workload);
    int device = launch->local_rank % libraries_load(usual_nccl);
    bool shared_gpu = gpu_take_seat(peers, device, launch->one_node, seats);
    report_run(&report, launch->launcher ? launch->launcher : "none", seats, shared_gpu);
    open_bench(&bench, &report, device);
    free(seats);
    sweep(&bench, &report);
    report_summary(&report);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail(EXIT_FAULT, "cannot write the output: %s", strerror(errno));
    close_bench(&bench);
    peers_close(peers);
    return report.results.wrong ? EXIT_WRONG : 0;
}

/* The first rank to fail ends the others, which would wait for it. */
static int supervise(pid_t *children, int ranks)
{
    int status = 0, rank = 0;
    for (int left = ranks; left > 0 && status == 0; left--) {
        pid_t ended = wait(&status);
        if (ended < 0)
            fail(EXIT_FAULT, "cannot wait for the ranks: %s", strerror(errno));
        for (int i = 0; i < ranks; i++)
            if (children[i] == ended)
                children[rank = i] = 0;
    }
    peers_kill(children, ranks);
    if (WIFSIGNALED(status))
        fail(EXIT_FAULT, "rank %d was ended by a signal: %s", rank, strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status);
}

static int run_without_launcher(const struct settings *settings, struct launch *launch,
                                const char *usual_nccl)
{
    int gpus = gpu_count_apart(usual_nccl), ranks = settings->ranks ? (int)settings->ranks : gpus;
    if (gpus == 1 && !settings->ranks)
        fail(EXIT_NO_GPU, "only one GPU is visible, and timing collectives takes two or more; check "
                          "CUDA_VISIBLE_DEVICES, or pass --ranks 2 to check the sums alone");
    pid_t *children = must_allocate((size_t)ranks, sizeof *children);
    struct peers peers;
    if (!peers_fork(&peers, ranks, (int)settings->timeout_s, children))
        fail(EXIT_FAULT, "%s", peers.reason);
    if (peers.rank >= 0) {
        fail_as_rank(peers.rank);
        launch->local_rank = peers.rank;
    }
    int status = peers.rank < 0 ? supervise(children, ranks) : run_rank(settings, launch, usual_nccl, &peers);
    free(children);
    return status;
}

static void read_arguments(int argc, char **argv, struct settings *settings)
{
    char reason[REASON_SIZE];
    bool named = argc > 1 && argv[1][0] != '-';
    if (named && strcmp(argv[1], "collectives") != 0)
        fail(EXIT_BAD_INPUT, "unknown benchmark %s\n" BENCH_USAGE, QUOTED(weir_text(argv[1])));
    if (!settings_parse(argc - named, argv + named, settings, reason))
        fail(EXIT_BAD_INPUT, "%s\n" BENCH_USAGE, reason);
    if (!named && !settings->help)
        fail(EXIT_BAD_INPUT, "no benchmark was named\n" BENCH_USAGE);
}

int weir_bench_main(int argc, char **argv)
{
    struct settings settings;
    struct launch launch;
    struct peers peers;
    char reason[REASON_SIZE], wheel[PATH_MAX];
    program_invocation_short_name = "weir bench";
    read_arguments(argc, argv, &settings);
    if (settings.help)
        return fputs(settings_help, stdout) < 0 ? EXIT_FAULT : 0;
    if (!launch_detect(&settings.rendezvous, &launch, reason))
        fail(EXIT_BAD_INPUT, "%s", reason);
    if (!launch.launcher && *settings.rendezvous.host)
        fail(EXIT_BAD_INPUT, "--rendezvous is for ranks that mpirun, srun or torchrun starts, and none did");
    const char *usual_nccl = weir_wheel_file(WHEEL_NCCL, wheel) ? wheel : NULL;
    if (!launch.launcher)
        return run_without_launcher(&settings, &launch, usual_nccl);
    if (settings.ranks)
        fail(EXIT_BAD_INPUT, "%s has chosen the number of ranks, so leave --ranks out", launch.launcher);
    fail_as_rank(launch.rank);
    if (!peers_meet(&peers, &launch, (int)settings.timeout_s))
        fail(EXIT_FAULT, "%s", peers.reason);
    return run_rank(&settings, &launch, usual_nccl, &peers);
}
