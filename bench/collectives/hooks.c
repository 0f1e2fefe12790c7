/* weir-bench-hooks: the host's cost of one collective's hooks, beside a bare event record.
 *
 * A one-rank communicator is attached, and nothing is enqueued between the hooks, so only Weir is timed. Each
 * round times a batch of every case in turn. A case's cost beyond the event record is its time less that of
 * as many cuEventRecord calls as Weir counted, from the same round. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "bench/collectives/runtime.h"

#define TARGET_NS 500
#define BATCH 1000
#define WARMUP_ROUNDS 10
#define DEFAULT_ROUNDS 201
#define MAX_ROUNDS 100000
#define BUFFER_BYTES ((size_t)4 << 20)
#define RING 128 /* events, as many as Weir starts with */
#define PATIENCE_S 120

static const char help[] =
    "Usage: weir-bench-hooks [--rounds N]\n"
    "Times the begin, enqueued, waited and completed hooks of one collective, on the first visible GPU.\n"
    "Exit status: 0; 1 if Weir made a segment, a registration or an event after warm-up; 2 for bad usage;\n"
    "3 for any other failure; 77 without a GPU.\n";

struct rig {
    struct layer layer;
    struct group group;
    weir_comm_pool *pool;
    cudaStream_t plain_compute, plain_side; /* not retained */
    void *buffers[2];
    cudaEvent_t ring[RING];
};

struct scenario {
    const char *name;
    void (*run)(struct rig *rig, const struct scenario *scenario);
    bool retained, current, allocates;
};

static void record_with_driver(struct rig *rig, const struct scenario *scenario)
{
    for (int i = 0; i < BATCH; i++)
        if (driver.EventRecord(rig->layer.event, rig->layer.side) != 0)
            fail(EXIT_FAULT, "%s failed", scenario->name);
}

static void record_in_turn(struct rig *rig, const struct scenario *scenario)
{
    for (int i = 0; i < BATCH; i++)
        if (driver.EventRecord(rig->ring[i % RING], rig->layer.side) != 0)
            fail(EXIT_FAULT, "%s failed", scenario->name);
}

static void record_with_runtime(struct rig *rig, const struct scenario *scenario)
{
    for (int i = 0; i < BATCH; i++)
        check_cuda(cudaEventRecord(rig->layer.event, rig->layer.side), scenario->name);
}

static void allocate_pair(const struct rig *rig, cudaStream_t stream, void **buffers)
{
    for (int i = 0; i < 2; i++)
        WEIR(weir_comm_alloc(rig->pool, BUFFER_BYTES, stream, &buffers[i]));
}

static void free_pair(const struct rig *rig, cudaStream_t stream, void **buffers)
{
    for (int i = 0; i < 2; i++)
        WEIR(weir_free(rig->layer.allocator, buffers[i], stream));
}

static void call_hooks(struct rig *rig, const struct scenario *scenario)
{
    weir_allocator *allocator = rig->layer.allocator;
    cudaStream_t compute = scenario->retained ? rig->layer.compute : rig->plain_compute;
    cudaStream_t side = scenario->retained ? rig->layer.side : rig->plain_side;
    void *buffers[2] = {rig->buffers[0], rig->buffers[1]};
    weir_work_info info = {.struct_size = sizeof info,
                           .device = rig->layer.device,
                           .stream = scenario->current ? compute : side,
                           .comm = rig->group.comm,
                           .buffers = buffers,
                           .buffer_count = 2,
                           .flags = scenario->current ? WEIR_WORK_ON_CURRENT_STREAM : 0,
                           .name = "all_reduce"};
    for (int i = 0; i < BATCH; i++) {
        weir_work work;
        if (scenario->allocates)
            allocate_pair(rig, compute, buffers);
        WEIR(weir_work_begin(allocator, &info, &work));
        WEIR(weir_work_enqueued(allocator, work));
        WEIR(weir_work_waited(allocator, work, compute));
        WEIR(weir_work_completed(allocator, work));
        if (scenario->allocates)
            free_pair(rig, compute, buffers);
    }
}

/* The first is the one that the others are held against. */
static const struct scenario scenarios[] = {
    {.name = "cuEventRecord", .run = record_with_driver},
    {.name = "cuEventRecord, 128 events in turn", .run = record_in_turn},
    {.name = "cudaEventRecord", .run = record_with_runtime},
    {.name = "asynchronous, retained streams", .run = call_hooks, .retained = true},
    {.name = "asynchronous, plain streams", .run = call_hooks},
    {.name = "current stream, retained", .run = call_hooks, .retained = true, .current = true},
    {.name = "current stream, plain", .run = call_hooks, .current = true},
    {.name = "asynchronous, retained, 2 allocs + frees",
     .run = call_hooks,
     .retained = true,
     .allocates = true},
};

enum {
    SCENARIOS = sizeof scenarios / sizeof *scenarios
};

/* For each collective: a value a round, and the mean number of event records. */
struct series {
    double *total_ns, *beyond_ns, records;
};

static void run_round(struct rig *rig, struct series *series, size_t round, size_t rounds)
{
    fail_after(PATIENCE_S, "a round", rig->layer.allocator);
    for (size_t i = 0; i < SCENARIOS; i++) {
        CUDA(cudaDeviceSynchronize());
        uint64_t before = pool_counter(rig->pool, WEIR_COUNTER_EVENT_RECORDS);
        int64_t start = now_ns();
        scenarios[i].run(rig, &scenarios[i]);
        double total_ns = (double)(now_ns() - start) / BATCH;
        double records = (double)(pool_counter(rig->pool, WEIR_COUNTER_EVENT_RECORDS) - before) / BATCH;
        if (!series)
            continue;
        series[i].total_ns[round] = total_ns;
        series[i].beyond_ns[round] = total_ns - records * series[0].total_ns[round];
        series[i].records += records / (double)rounds;
    }
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Returns the median. */
static double print_spread(double *values, size_t count)
{
    qsort(values, count, sizeof *values, ascending);
    printf(" %7.0f %6.0f %6.0f", values[count / 2], values[count / 10], values[count - 1 - count / 10]);
    return values[count / 2];
}

static void print_table(struct series *series, size_t rounds)
{
    printf("# %-40s %21s %8s %21s\n", "ns a collective", "in all", "event", "beyond the records");
    printf("# %-40s %7s %6s %6s %8s %7s %6s %6s  target: %d\n", "", "median", "10%", "90%", "records",
           "median", "10%", "90%", TARGET_NS);
    for (size_t i = 0; i < SCENARIOS; i++) {
        printf("  %-40s", scenarios[i].name);
        print_spread(series[i].total_ns, rounds);
        if (scenarios[i].run == call_hooks) {
            printf(" %8.2f", series[i].records);
            double beyond_ns = print_spread(series[i].beyond_ns, rounds);
            if (!scenarios[i].allocates)
                printf("  %s", beyond_ns <= TARGET_NS ? "met" : "MISSED");
        }
        putchar('\n');
    }
}

struct made {
    uint64_t segments, registrations, events;
};

static struct made made_so_far(const struct rig *rig)
{
    return (struct made){pool_gauge(rig->pool, WEIR_GAUGE_HANDLES, WEIR_ADDED),
                         pool_counter(rig->pool, WEIR_COUNTER_REGISTRATIONS),
                         pool_counter(rig->pool, WEIR_COUNTER_EVENTS_CREATED)};
}

/* Returns whether anything was made. */
static bool print_made(const char *when, struct made before, struct made after)
{
    printf("# %s: %" PRIu64 " ncclMemAlloc, %" PRIu64 " registrations, %" PRIu64 " events created\n", when,
           after.segments - before.segments, after.registrations - before.registrations,
           after.events - before.events);
    return memcmp(&before, &after, sizeof after) != 0;
}

static int measure(struct rig *rig, size_t rounds)
{
    struct series series[SCENARIOS];
    double *values = must_allocate(2 * rounds * SCENARIOS, sizeof *values);
    for (size_t i = 0; i < SCENARIOS; i++)
        series[i] = (struct series){values + 2 * i * rounds, values + (2 * i + 1) * rounds, 0};
    for (size_t round = 0; round < WARMUP_ROUNDS; round++)
        run_round(rig, NULL, round, WARMUP_ROUNDS);
    struct made warm = made_so_far(rig);
    for (size_t round = 0; round < rounds; round++)
        run_round(rig, series, round, rounds);
    print_table(series, rounds);
    free(values);
    print_made("During warm-up", (struct made){0}, warm);
    return print_made("After warm-up", warm, made_so_far(rig)) ? EXIT_WRONG : 0;
}

static void open_rig(struct rig *rig, struct peers *peers, int device)
{
    layer_open(&rig->layer, device);
    rig->group = group_create(peers, true);
    CUDA(cudaStreamCreateWithFlags(&rig->plain_compute, cudaStreamNonBlocking));
    CUDA(cudaStreamCreateWithFlags(&rig->plain_side, cudaStreamNonBlocking));
    for (int i = 0; i < RING; i++)
        CUDA(cudaEventCreateWithFlags(&rig->ring[i], cudaEventDisableTiming));
    WEIR(weir_comm_pool_default(rig->layer.allocator, device, &rig->pool));
    WEIR(weir_comm_attach(rig->pool, rig->group.comm));
    allocate_pair(rig, rig->layer.compute, rig->buffers);
    if (!pool_gauge(rig->pool, WEIR_GAUGE_HANDLES, WEIR_CURRENT))
        fail(EXIT_BAD_INPUT, "the communication pool is off; unset DDP_DISABLE_COMM_MEM");
}

static void close_rig(struct rig *rig)
{
    fail_after(PATIENCE_S, "closing", NULL);
    free_pair(rig, rig->layer.compute, rig->buffers);
    WEIR(weir_comm_detach(rig->pool, rig->group.comm));
    group_destroy(&rig->group);
    layer_close(&rig->layer);
    for (int i = 0; i < RING; i++)
        CUDA(cudaEventDestroy(rig->ring[i]));
    CUDA(cudaStreamDestroy(rig->plain_compute));
    CUDA(cudaStreamDestroy(rig->plain_side));
}

static size_t rounds_asked_for(int argc, char **argv)
{
    uint64_t rounds = DEFAULT_ROUNDS;
    if (argc > 1 && (argc != 3 || strcmp(argv[1], "--rounds") != 0))
        fail(EXIT_BAD_INPUT, "the only option is --rounds N; see --help");
    if (argc > 1 && (!weir_parse_count(weir_text(argv[2]), &rounds) || !rounds || rounds > MAX_ROUNDS))
        fail(EXIT_BAD_INPUT, "--rounds takes a whole number from 1 to %d, not %s", MAX_ROUNDS,
             QUOTED(weir_text(argv[2])));
    return rounds;
}

int main(int argc, char **argv)
{
    if (argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0))
        return fputs(help, stdout) < 0 ? EXIT_FAULT : 0;
    size_t rounds = rounds_asked_for(argc, argv);
    struct peers alone = {.ranks = 1};
    struct seat seat;
    struct rig rig;
    int version;
    fail_after(PATIENCE_S, "starting CUDA and NCCL", NULL);
    setenv("NCCL_RAS_ENABLE", "0", 0); /* one rank has no use for its listener */
    libraries_load(NULL);
    gpu_take_seat(&alone, 0, true, &seat);
    open_rig(&rig, &alone, seat.device);
    NCCL(ncclGetVersion(&version));
    printf("# Weir %s, NCCL %d.%d.%d, %s; %zu rounds of %d collectives, each with two pool buffers\n",
           weir_version(), version / 10000, version / 100 % 100, version % 100, seat.gpu, rounds, BATCH);
    int status = measure(&rig, rounds);
    fflush(stdout);
    close_rig(&rig);
    return status;
}
