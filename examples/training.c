#include "training.h"

#include <stdio.h>
#include <string.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define LAYER_NS 2000000
#define STEPS_BETWEEN_SYNCS 3
#define TIMEOUT_S 60
#define LOST_PEER_TIMEOUT_S 1
#define LOSS_SIZE sizeof(uint32_t)

static const size_t bucket_sizes[BUCKETS] = {MIB, 12 * MIB, 4 * MIB + 12, 8 * MIB, 40 * KIB};

struct bucket {
    size_t size;
    void *gradient;
    void *sum;
    struct collective_request request;
};

static bool fail(struct rank *rank, const char *cause)
{
    (void)snprintf(rank->report.failure, sizeof rank->report.failure, "%s", cause);
    return false;
}

/* Says whether the call succeeded and the machine is sound, and reports the cause if not. */
static bool ok(struct rank *rank, weir_status status)
{
    const char *fault = rank->machine->fault(rank->machine);
    if (fault)
        return fail(rank, fault);
    if (status == WEIR_ERROR_WORK_FAILED)
        return fail(rank, "a collective failed or timed out");
    return status == WEIR_OK || fail(rank, weir_last_error());
}

static uint32_t gradient_of(int rank, int step, int bucket)
{
    return (uint32_t)(((step * (BUCKETS + 1) + bucket) * RANKS) + rank + 1) * 2654435761U;
}

static uint32_t sum_of(int step, int bucket)
{
    uint32_t sum = 0;
    for (int rank = 0; rank < RANKS; rank++)
        sum += gradient_of(rank, step, bucket);
    return sum;
}

static bool join(struct rank *rank, weir_comm *comm)
{
    machine *m = rank->machine;
    machine_comm_name mine = rank->number == 0 ? m->comm_name(m, RANKS) : (machine_comm_name){0};
    machine_comm_name names[RANKS];
    if (!ok(rank, WEIR_OK))
        return false;
    if (!peer_all_gather(&rank->peer, &mine, names, sizeof mine))
        return fail(rank, "the other rank has gone");
    *comm = m->comm_join(m, &names[0], rank->number);
    return ok(rank, WEIR_OK);
}

static bool start(struct rank *rank)
{
    machine *m = rank->machine;
    if (!ok(rank, m->create_allocator(m, NULL, &rank->allocator)))
        return false;
    rank->stream = m->stream_create(m, rank->device, false);
    rank->group = (struct collective_group){
        .machine = m, .allocator = rank->allocator, .device = rank->device, .timeout_seconds = TIMEOUT_S};
    return ok(rank, weir_retain_stream(rank->allocator, rank->device, rank->stream)) &&
           join(rank, &rank->group.comm) && ok(rank, collective_open(&rank->group));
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
static bool reduce(struct rank *rank, struct bucket *bucket, const char *name)
{
    struct collective_sum sum = {name, bucket->gradient, bucket->sum, bucket->size};
    return ok(rank, collective_start_all_reduce(&rank->group, sum, rank->stream, &bucket->request)) &&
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

/* The step needs the loss at once, so it is summed on the compute stream. */
static bool sum_loss(struct rank *rank, int step)
{
    machine *m = rank->machine;
    void *loss = NULL;
    if (!ok(rank, collective_buffer(&rank->group, LOSS_SIZE, rank->stream, &loss)))
        return false;
    m->fill(m, rank->stream, loss, LOSS_SIZE, gradient_of(rank->number, step, BUCKETS));
    struct collective_sum sum = {"all_reduce loss", loss, loss, LOSS_SIZE};
    if (!ok(rank, collective_all_reduce(&rank->group, sum, rank->stream)))
        return false;
    m->expect(m, rank->stream, loss, LOSS_SIZE, sum_of(step, BUCKETS));
    rank->report.sums_checked++;
    return ok(rank, weir_free(rank->allocator, loss, rank->stream));
}

static bool enqueue_step(struct rank *rank, int step)
{
    struct bucket buckets[BUCKETS];
    bool sound = sum_loss(rank, step);
    for (int i = 0; sound && i < BUCKETS; i++)
        sound = take_buffers(rank, &buckets[i], bucket_sizes[i]);
    for (int i = 0; sound && i < BUCKETS; i++)
        sound = compute_gradient(rank, &buckets[i], gradient_of(rank->number, step, i)) &&
                reduce(rank, &buckets[i], "all_reduce gradients");
    for (int i = 0; sound && i < BUCKETS; i++)
        sound = check_sum(rank, &buckets[i], sum_of(step, i));
    return sound;
}

/* The flush comes first, because it ends even if a collective never does. */
static bool synchronize(struct rank *rank)
{
    if (!ok(rank, collective_flush(&rank->group)))
        return false;
    rank->machine->stream_synchronize(rank->machine, rank->stream);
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

static bool miss_the_peer(struct rank *rank)
{
    struct bucket bucket;
    rank->group.timeout_seconds = LOST_PEER_TIMEOUT_S;
    if (!take_buffers(rank, &bucket, bucket_sizes[0]) || !compute_gradient(rank, &bucket, 1) ||
        !reduce(rank, &bucket, "all_reduce unanswered"))
        return false;
    if (collective_flush(&rank->group) != WEIR_ERROR_WORK_FAILED)
        return fail(rank, "a collective that the other rank never called did not fail");
    return ok(rank, weir_free(rank->allocator, bucket.sum, rank->stream));
}

/* A job would go on from here with a new communicator and a new group. */
static bool go_on_alone(struct rank *rank)
{
    machine *m = rank->machine;
    void *block = NULL;
    if (!ok(rank, collective_abandon(&rank->group)) ||
        !ok(rank, weir_alloc(rank->allocator, rank->device, MIB, rank->stream, &block)))
        return false;
    m->fill(m, rank->stream, block, MIB, 1);
    m->expect(m, rank->stream, block, MIB, 1);
    m->stream_synchronize(m, rank->stream);
    return ok(rank, weir_free(rank->allocator, block, rank->stream));
}

static bool lose_peer(struct rank *rank)
{
    if (rank->number == 0 && !miss_the_peer(rank))
        return false;
    return (peer_meet(&rank->peer) || fail(rank, "the other rank has gone")) && go_on_alone(rank);
}

static bool finish(struct rank *rank)
{
    if (!ok(rank, weir_check(rank->allocator, rank->device)) ||
        !ok(rank, weir_release_stream(rank->allocator, rank->device, rank->stream)))
        return false;
    rank->machine->stream_destroy(rank->machine, rank->stream);
    return ok(rank, weir_destroy(rank->allocator));
}

bool train(struct rank *rank)
{
    bool sound = start(rank);
    for (int step = 0; sound && step < STEPS; step++) {
        sound = enqueue_step(rank, step);
        /* The host runs some steps ahead of the device, and then waits, as a job does to log its loss. */
        if (sound && (step + 1) % STEPS_BETWEEN_SYNCS == 0)
            sound = synchronize(rank);
    }
    return sound && synchronize(rank) &&
           ok(rank, weir_comm_verify(rank->group.pool, RANKS, peer_all_gather, &rank->peer)) &&
           write_report(rank) &&
           (rank->lose_peer ? lose_peer(rank) : ok(rank, collective_close(&rank->group))) && finish(rank);
}
