#include "sim/tuning.h"

#include <float.h>

/* Times are in microseconds, and bandwidths in GB/s. */
#define NVLINK_BANDWIDTH 370.8
#define NIC_BANDWIDTH 48.0
#define NVLS_EFFICIENCY 0.85
#define NVLS_LATENCY 25.0
#define NVLS_NETWORK_LATENCY 20.9

enum protocol {
    LL,
    LL128,
    SIMPLE,
    PROTOCOLS
};

struct latencies {
    double launch, nvlink, network;
};

static const struct latencies ring_latencies[] = {{6.6, 0.6, 2.7}, {14, 1.9, 4}, {8.4, 3.4, 14}};
static const struct latencies tree_latencies[] = {{6.8, 0.6, 5}, {14, 1.25, 8.5}, {8.4, 4, 14}};

/* On one node, on two and on more. All but the first are for one channel. */
static const struct ceilings {
    double ll, ring_ll128, tree, tree_ll128, nvls_tree;
} ceilings_by_nodes[] = {
    {141, 36.7, 38.7, 36.7, 0}, {39, 36.7, 41.4, 36.7, 57.7}, {20.4, 36.7, 36, 29, 45.5}};

/* The tenths of its bandwidth that a tree reaches at 64 bytes, 128 and so on. Beyond these it reaches all. */
static const uint8_t tree_tenths[PROTOCOLS][23] = {
    {10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10},
    {10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10},
    {9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9}};

struct job {
    struct sim_tuning_case asked;
    const struct ceilings *ceilings;
    int local, steps;           /* the ranks of a node, and a ring's hops */
    double channels, bandwidth; /* of the rings or the trees, all together */
};

static double least(double a, double b)
{
    return a < b ? a : b;
}

static int log2_of(uint64_t value)
{
    return 63 - __builtin_clzll(value);
}

static struct job job_of(struct sim_tuning_case asked)
{
    struct job job = {.asked = asked,
                      .ceilings = &ceilings_by_nodes[asked.nodes > 2 ? 2 : asked.nodes - 1],
                      .local = asked.ranks / asked.nodes,
                      .steps = (asked.all_reduce ? 2 : 1) * (asked.ranks - 1),
                      .channels = 12,
                      .bandwidth = 12 * 30};
    if (asked.nodes > 1) {
        job.channels = job.local > 4 ? job.local : 2 * job.local;
        job.bandwidth = job.local * NIC_BANDWIDTH;
    }
    return job;
}

static double time_at(const struct job *job, double latency, double bandwidth)
{
    return latency + (double)job->asked.bytes / (1000 * bandwidth);
}

static double ring_latency(const struct job *job, enum protocol protocol)
{
    struct latencies of = ring_latencies[protocol];
    if (job->asked.nodes == 1)
        return of.launch + job->steps * of.nvlink;
    int far_steps = (job->asked.all_reduce ? 2 : 1) * (job->asked.nodes - 1);
    double near = protocol == LL ? 1 : of.nvlink; /* no hop is quicker than a post to the network */
    double latency = of.launch + (job->steps - far_steps) * near + far_steps * of.network;
    bool plateau = protocol == SIMPLE && job->asked.all_reduce &&
                   (double)job->asked.bytes >= 128 * job->channels * job->asked.ranks;
    return plateau ? 1.4 * latency : latency;
}

static double ring_time(const struct job *job, enum protocol protocol)
{
    double bus = job->bandwidth;
    if (protocol == LL)
        bus = least(bus / 2, job->ceilings->ll);
    else if (protocol == LL128)
        bus = least(bus * 0.92, job->channels * job->ceilings->ring_ll128);
    return time_at(job, ring_latency(job, protocol), bus * job->asked.ranks / job->steps);
}

static double tree_time(const struct job *job, enum protocol protocol)
{
    double bus = least(job->bandwidth * 0.92, job->channels * job->ceilings->tree);
    if (protocol == LL)
        bus = least(bus / 3.8, job->ceilings->ll);
    else if (protocol == LL128)
        bus = least(bus * (job->asked.nodes == 1 ? 7.0 / 9 : 15.0 / 16),
                    job->channels * job->ceilings->tree_ll128);
    size_t doublings = job->asked.bytes < 64 ? 0 : (size_t)log2_of(job->asked.bytes / 64);
    if (doublings < sizeof tree_tenths[0])
        bus *= tree_tenths[protocol][doublings] / 10.0;
    struct latencies of = tree_latencies[protocol];
    double climb = (job->local - 1) * of.nvlink + log2_of((uint64_t)job->asked.nodes) * of.network;
    return time_at(job, of.launch + 2 * climb, bus / 2);
}

/* Each rank of a node heads one channel, and its link carries all of them and its own once more. NCCL's
 * search tries speeds in steps of ten, from 60 down. */
static double nvls_bus_bandwidth(const struct job *job)
{
    double link = least(60, 10 * (int)(NVLINK_BANDWIDTH / 10 / (job->local + 1)));
    double others = (job->local - 1.0) / job->local;
    double channel = link * NVLS_EFFICIENCY * others * (job->asked.all_reduce ? 2 : others);
    if (job->asked.nodes == 1)
        return job->local * least(channel, 60);
    double network = job->asked.nodes == 2 ? 2 * NIC_BANDWIDTH : NIC_BANDWIDTH;
    return job->local * least(channel, least(network, job->ceilings->nvls_tree));
}

static double nvls_time(const struct job *job)
{
    double latency = NVLS_LATENCY + 2 * log2_of((uint64_t)job->asked.nodes) * NVLS_NETWORK_LATENCY;
    double bus = nvls_bus_bandwidth(job);
    return time_at(job, latency, job->asked.all_reduce ? bus * job->asked.ranks / job->steps : bus);
}

struct contest {
    double time;
    struct sim_choice winner;
};

static void enter(struct contest *contest, double time, weir_sim_algorithm algorithm, enum protocol protocol)
{
    if (time < contest->time)
        *contest = (struct contest){time, {algorithm, protocol != SIMPLE}};
}

struct sim_choice weir_sim_tune(struct sim_tuning_case asked)
{
    struct job job = job_of(asked);
    struct contest contest = {.time = DBL_MAX};
    for (enum protocol protocol = LL; protocol < PROTOCOLS; protocol++) {
        if (asked.all_reduce)
            enter(&contest, tree_time(&job, protocol), WEIR_SIM_TREE, protocol);
        enter(&contest, ring_time(&job, protocol), WEIR_SIM_RING, protocol);
    }
    if (asked.nvls && (asked.nodes == 1 || asked.all_reduce))
        enter(&contest, nvls_time(&job), asked.nodes == 1 ? WEIR_SIM_NVLS : WEIR_SIM_NVLS_TREE, SIMPLE);
    return contest.winner;
}
