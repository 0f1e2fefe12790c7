#include "tools/bench/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "tools/escape.h"

#define LEAST_COVERED 0.9

static void json_begin(const char *type)
{
    printf("{\"type\":\"%s\"", type);
}

static void json_text(const char *key, const char *text)
{
    printf(",\"%s\":", key);
    weir_write_json_string(stdout, text);
}

static void json_count(const char *key, uint64_t count)
{
    printf(",\"%s\":%" PRIu64, key, count);
}

static void json_number(const char *key, double number)
{
    if (isfinite(number))
        printf(",\"%s\":%.6g", key, number);
    else
        printf(",\"%s\":null", key);
}

static const char *caveat_for(int ranks, bool shared_gpu)
{
    if (shared_gpu)
        return "Ranks share a GPU and talk over sockets: the timings mean nothing, and no zero-copy path "
               "runs.";
    if (ranks == 1)
        return "With one rank nothing is communicated: the timings mean nothing, and no zero-copy path runs.";
    return NULL;
}

static void print_caveat(const struct report *report)
{
    if (report->results.caveat)
        printf("# %s\n", report->results.caveat);
}

static void json_run(const struct report *report, const char *launcher, const char *release)
{
    const struct workload *workload = &report->settings->workload;
    json_begin("run");
    json_text("weir", weir_version());
    json_text("nccl", release);
    json_text("nccl_file", nccl.file);
    json_text("launcher", launcher);
    json_count("ranks", (uint64_t)report->ranks);
    json_count("iterations", workload->iterations);
    json_count("warmup", workload->warmup);
    json_count("matrix", workload->matrix);
    if (report->results.caveat)
        json_text("caveat", report->results.caveat);
    puts("}");
}

static void print_seat(const struct report *report, int rank, const struct seat *seat)
{
    if (report->settings->json) {
        json_begin("rank");
        json_count("rank", (uint64_t)rank);
        json_text("host", seat->host);
        json_count("device", (uint64_t)seat->device);
        json_text("bus", seat->bus);
        json_text("gpu", seat->gpu);
        puts("}");
        return;
    }
    printf("#   rank %d: ", rank);
    weir_write_json_string(stdout, seat->gpu);
    printf(", device %d [%s] of ", seat->device, seat->bus);
    weir_write_json_string(stdout, seat->host);
    putchar('\n');
}

static void print_run(const struct report *report, const char *launcher, const char *release)
{
    const struct workload *workload = &report->settings->workload;
    printf("# Weir %s, NCCL %s from ", weir_version(), release);
    weir_write_json_string(stdout, nccl.file);
    printf("\n# Launcher: %s, ranks: %d; float, sum, in place; iterations: %" PRIu64 ", warm-up: %" PRIu64
           "\n",
           launcher, report->ranks, workload->iterations, workload->warmup);
}

void report_run(struct report *report, const char *launcher, const struct seat *seats, bool shared_gpu)
{
    char release[48];
    int version;
    report->results.caveat = caveat_for(report->ranks, shared_gpu);
    report->results.iterations = report->settings->workload.iterations;
    if (report->silent)
        return;
    NCCL(nccl.GetVersion(&version));
    snprintf(release, sizeof release, "%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    (report->settings->json ? json_run : print_run)(report, launcher, release);
    for (int rank = 0; rank < report->ranks; rank++)
        print_seat(report, rank, &seats[rank]);
    if (!report->settings->json)
        print_caveat(report);
    fflush(stdout);
}

void report_unavailable(struct report *report, enum buffers kind, const char *reason)
{
    if (report->silent)
        return;
    if (report->settings->json) {
        json_begin("unavailable");
        json_text("buffers", buffer_names[kind]);
        json_text("reason", reason);
        puts("}");
    } else {
        printf("# Going on without %s buffers: %s\n", buffer_names[kind], reason);
    }
}

void report_no_product(const struct report *report)
{
    static const char reason[] = "no cuBLAS 12 or 13 starts, from PyTorch's wheels or the loader's path";
    if (report->silent)
        return;
    if (report->settings->json) {
        json_begin("no_product");
        json_text("reason", reason);
        puts("}");
    } else {
        printf("# Going on without the matrix product: %s\n", reason);
    }
}

static void print_heading(const struct report *report, bool overlap)
{
    if (overlap)
        printf("#\n# A half-precision matrix product of side %" PRIu64 ", alone and beside collectives\n",
               report->settings->workload.matrix);
    else
        puts("#");
    printf("# %-14s %-10s %4s %12s %11s", "collective", "buffers", "rank", "size(B)", "count");
    if (overlap)
        printf(" %11s %11s %9s %8s %7s\n", "alone(us)", "beside(us)", "slowdown", "covered", "#wrong");
    else
        printf(" %11s %11s %11s %7s\n", "time(us)", "algbw(GB/s)", "busbw(GB/s)", "#wrong");
}

void report_compare(struct report *report, const struct pattern *pattern, bool overlap)
{
    const struct comparison *last =
        report->results.count ? &report->results.comparisons[report->results.count - 1] : NULL;
    bool new_table =
        !last || last->overlap != overlap || (!overlap && last->pattern.operation != pattern->operation);
    if (new_table && !report->silent && !report->settings->json)
        print_heading(report, overlap);
    report->results.comparisons[report->results.count++] =
        (struct comparison){.pattern = *pattern, .overlap = overlap};
}

static double algorithm_bandwidth(const struct pattern *pattern, double time_us)
{
    return (double)pattern_bytes(pattern) / time_us / 1000;
}

/* nccl-tests' measure, which can be held against a link's peak whatever the number of ranks. */
static double bus_bandwidth(const struct pattern *pattern, double time_us)
{
    double passes = pattern->operation == ALL_REDUCE ? 2 : 1;
    return algorithm_bandwidth(pattern, time_us) * passes * (pattern->ranks - 1) / pattern->ranks;
}

static void json_subject(const char *type, const struct pattern *pattern, enum buffers kind)
{
    json_begin(type);
    json_text("collective", operation_names[pattern->operation]);
    json_text("buffers", buffer_names[kind]);
    json_count("bytes", pattern_bytes(pattern));
    json_count("count", pattern->count);
}

static void json_sample(const struct comparison *comparison, enum buffers kind, int rank,
                        const struct sample *sample)
{
    const struct pattern *pattern = &comparison->pattern;
    json_subject(comparison->overlap ? "overlap" : "timing", pattern, kind);
    json_count("rank", (uint64_t)rank);
    if (comparison->overlap) {
        json_number("alone_us", sample->product_us);
        json_number("beside_us", sample->product_beside_us);
        json_number("slowdown", sample->product_beside_us / sample->product_us);
        json_number("covered", sample->covered);
    } else {
        json_number("time_us", sample->time_us);
        json_number("algbw_gb_s", algorithm_bandwidth(pattern, sample->time_us));
        json_number("busbw_gb_s", bus_bandwidth(pattern, sample->time_us));
    }
    json_count("wrong", sample->wrong);
    puts("}");
}

static void print_sample(const struct comparison *comparison, enum buffers kind, int rank,
                         const struct sample *sample)
{
    const struct pattern *pattern = &comparison->pattern;
    printf("  %-14s %-10s %4d %12" PRIu64 " %11zu", operation_names[pattern->operation], buffer_names[kind],
           rank, pattern_bytes(pattern), pattern->count);
    if (comparison->overlap)
        printf(" %11.1f %11.1f %8.3fx %7.0f%%", sample->product_us, sample->product_beside_us,
               sample->product_beside_us / sample->product_us, 100 * sample->covered);
    else
        printf(" %11.2f %11.2f %11.2f", sample->time_us, algorithm_bandwidth(pattern, sample->time_us),
               bus_bandwidth(pattern, sample->time_us));
    printf(" %7" PRIu64 "\n", sample->wrong);
}

void report_samples(struct report *report, enum buffers kind, const struct sample *samples)
{
    struct comparison *comparison = &report->results.comparisons[report->results.count - 1];
    for (int rank = 0; rank < report->ranks; rank++) {
        const struct sample *sample = &samples[rank];
        double cost = comparison->overlap ? sample->product_beside_us / sample->product_us : sample->time_us;
        if (cost > comparison->cost[kind])
            comparison->cost[kind] = cost;
        comparison->uncovered |= comparison->overlap && sample->covered < LEAST_COVERED;
        report->results.wrong += sample->wrong;
        if (!report->silent)
            (report->settings->json ? json_sample : print_sample)(comparison, kind, rank, sample);
    }
    fflush(stdout);
}

static void json_gains(const struct comparison *comparison)
{
    for (enum buffers kind = REGISTERED; kind < BUFFER_KINDS; kind++) {
        if (gain_of(comparison, kind) <= 0)
            continue;
        json_subject("gain", &comparison->pattern, kind);
        json_text("of", comparison->overlap ? "product" : "collective");
        json_number("gain", gain_of(comparison, kind));
        puts("}");
    }
}

static void print_gains(const struct comparison *comparison)
{
    printf("# %-14s %12" PRIu64 "  %-17s", operation_names[comparison->pattern.operation],
           pattern_bytes(&comparison->pattern), comparison->overlap ? "product beside it" : "collective");
    for (enum buffers kind = REGISTERED; kind < BUFFER_KINDS; kind++) {
        if (gain_of(comparison, kind) > 0)
            printf(" %9.2fx", gain_of(comparison, kind));
        else
            printf(" %10s", "-");
    }
    putchar('\n');
}

static void json_advice(struct advice advice)
{
    json_begin("advice");
    json_text("job", advice.job);
    json_text("verdict", advice.verdict);
    if (advice.setting)
        json_text("setting", advice.setting);
    json_text("reason", advice.reason);
    puts("}");
}

static void print_advice(struct advice advice)
{
    printf("# For %s (%s): %s%s\n#   %s\n", advice.job, advice.verdict, advice.setting ? "set " : "",
           advice.setting ? advice.setting : "nothing here speaks for a setting", advice.reason);
}

void report_summary(struct report *report)
{
    const struct results *results = &report->results;
    bool json = report->settings->json;
    if (report->silent)
        return;
    if (!json)
        printf("#\n# Gain over plain buffers, on the slowest rank; above 1 is faster\n"
               "# %-14s %12s  %-17s %10s %10s\n",
               "collective", "size(B)", "speed of", buffer_names[REGISTERED], buffer_names[WINDOW]);
    for (size_t i = 0; i < results->count; i++)
        (json ? json_gains : print_gains)(&results->comparisons[i]);
    if (!json)
        puts("#");
    for (enum job job = 0; job < JOBS; job++)
        (json ? json_advice : print_advice)(advise(results, job));
    if (json) {
        json_begin("result");
        json_count("wrong", results->wrong);
        puts("}");
    } else {
        print_caveat(report);
        printf("# Wrong values: %" PRIu64 "\n", results->wrong);
    }
}
