#include "training.h"

#include <stdio.h>
#include <string.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define LAYER_NS 2000000
#define STEPS_BETWEEN_SYNCS 3

static const size_t bucket_sizes[BUCKETS] = {MIB, 12 * MIB, 4 * MIB + 12, 8 * MIB, 40 * KIB};

struct bucket {
    size_t size;
    void *gradient;
    void *sum;
    struct collective_request request;
};

/* Says whether the call succeeded and the machine is sound, and reports the cause if not. */
static bool ok(struct rank *rank, weir_status status)
{
    const char *cause = rank->machine->fault(rank->machine);
    if (!cause && status != WEIR_OK)
        cause = weir_last_error();
    if (cause)
        (void)snprintf(rank->report.failure, sizeof rank->report.failure, "%s", cause);
    return !cause;
}

static uint32_t gradient_of(int rank, int step, int bucket)
{
    return (uint32_t)(((step * BUCKETS + bucket) * RANKS) + rank + 1) * 2654435761U;
}

static uint32_t sum_of(int step, int bucket)
{
    uint32_t sum = 0;
    for (int rank = 0; rank < RANKS; rank++)
        sum += gradient_of(rank, step, bucket);
    return sum;
}

static bool start(struct rank *rank, const machine_comm_name *name)
{
    machine *m = rank->machine;
    weir_comm comm = m->comm_join(m, name, rank->number);
    rank->stream = m->stream_create(m, rank->device, false);
    return ok(rank, m->create_allocator(m, NULL, &rank->allocator)) &&
           ok(rank, weir_retain_stream(rank->allocator, rank->device, rank->stream)) &&
           ok(rank, collective_open(&rank->group, m, rank->allocator, rank->device, comm));
}

static bool take_buffers(struct rank *rank, struct bucket *bucket, size_t size)
{
    bucket->size = size;
    return ok(rank, collective_buffer(&rank->group, size, rank->stream, &bucket->gradient)) &&
           ok(rank, collective_buffer(&rank->group, size, rank->stream, &bucket->sum));
}

/* The workspace's size differs between ranks, which must not change where their buckets lie. */
static bool compute_gradient(struct rank *rank, struct bucket *bucket, uint32_t value)
{
    machine *m = rank->machine;
    size_t size = bucket->size * (size_t)(rank->number + 2);
    void *workspace = NULL;
    if (!ok(rank, weir_alloc(rank->allocator, rank->device, size, rank->stream, &workspace)))
        return false;
    m->fill(m, rank->stream, workspace, size, value);
    m->delay(m, rank->stream, LAYER_NS);
    m->copy(m, rank->stream, bucket->gradient, workspace, bucket->size);
    return ok(rank, weir_free(rank->allocator, workspace, rank->stream));
}

/* The gradient is freed while the all-reduce has yet to read it. Weir holds it until that is safe. */
static bool reduce(struct rank *rank, struct bucket *bucket)
{
    return ok(rank, collective_all_reduce(&rank->group, bucket->gradient, bucket->sum, bucket->size,
                                          rank->stream, &bucket->request)) &&
           ok(rank, weir_free(rank->allocator, bucket->gradient, rank->stream));
}

static bool check_sum(struct rank *rank, struct bucket *bucket, uint32_t sum)
{
    if (!ok(rank, collective_wait(&rank->group, bucket->request, rank->stream)))
        return false;
    rank->machine->expect(rank->machine, rank->stream, bucket->sum, bucket->size, sum);
    rank->report.sums_checked++;
    return ok(rank, weir_free(rank->allocator, bucket->sum, rank->stream));
}

static bool enqueue_step(struct rank *rank, int step)
{
    struct bucket buckets[BUCKETS];
    bool sound = ok(rank, collective_poll(&rank->group));
    for (int i = 0; sound && i < BUCKETS; i++)
        sound = take_buffers(rank, &buckets[i], bucket_sizes[i]);
    for (int i = 0; sound && i < BUCKETS; i++)
        sound = compute_gradient(rank, &buckets[i], gradient_of(rank->number, step, i)) &&
                reduce(rank, &buckets[i]);
    for (int i = 0; sound && i < BUCKETS; i++)
        sound = check_sum(rank, &buckets[i], sum_of(step, i));
    return sound;
}

static bool synchronize(struct rank *rank)
{
    rank->machine->synchronize(rank->machine);
    return ok(rank, WEIR_OK);
}

static bool read_pool(struct rank *rank, weir_pool pool, struct pool_report *report)
{
    weir_stats *stats = NULL;
    if (!ok(rank, weir_stats_read(rank->allocator, rank->device, pool, &stats)))
        return false;
    report->allocations = weir_stats_gauge(stats, WEIR_GAUGE_LIVE_BLOCKS, WEIR_SIZES_ALL, WEIR_ADDED);
    report->peak_live_bytes = weir_stats_gauge(stats, WEIR_GAUGE_LIVE_BYTES, WEIR_SIZES_ALL, WEIR_PEAK);
    report->peak_reserved_bytes =
        weir_stats_gauge(stats, WEIR_GAUGE_RESERVED_BYTES, WEIR_SIZES_ALL, WEIR_PEAK);
    for (int i = 0; i < WEIR_COUNTER_COUNT; i++)
        report->counters[i] = weir_stats_counter(stats, (weir_counter)i);
    weir_stats_free(stats);
    return true;
}

static bool write_report(struct rank *rank)
{
    struct rank_report *report = &rank->report;
    char pool[8] = "";
    if (!ok(rank, weir_get_option(rank->allocator, "comm_pool", pool, sizeof pool)))
        return false;
    report->pool_on = strcmp(pool, "on") == 0;
    return ok(rank, weir_comm_digest(rank->group.pool, &report->digest)) &&
           read_pool(rank, WEIR_POOL_COMPUTE, &report->compute) &&
           read_pool(rank, WEIR_POOL_COMM, &report->comm);
}

/* NCCL's order: the work ends, buffers are deregistered, the communicator goes, and then the memory. */
static bool finish(struct rank *rank)
{
    machine *m = rank->machine;
    if (!synchronize(rank) || !ok(rank, collective_close(&rank->group)) || !write_report(rank) ||
        !ok(rank, weir_check(rank->allocator, rank->device)) ||
        !ok(rank, weir_release_stream(rank->allocator, rank->device, rank->stream)))
        return false;
    m->comm_destroy(m, rank->group.comm);
    m->stream_destroy(m, rank->stream);
    return ok(rank, weir_destroy(rank->allocator));
}

bool train(struct rank *ranks, int count, const machine_comm_name *name)
{
    bool sound = true;
    for (int i = 0; sound && i < count; i++)
        sound = start(&ranks[i], name);
    for (int step = 0; sound && step < STEPS; step++) {
        for (int i = 0; sound && i < count; i++)
            sound = enqueue_step(&ranks[i], step);
        /* The host runs some steps ahead of the device, and then waits, as a job does to log its loss. */
        for (int i = 0; sound && i < count && (step + 1) % STEPS_BETWEEN_SYNCS == 0; i++)
            sound = synchronize(&ranks[i]);
    }
    for (int i = 0; sound && i < count; i++)
        sound = finish(&ranks[i]);
    return sound;
}
