#include "tests/ranks/world.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "sim/sim_driver.h"

enum {
    MOST_REGISTRATIONS = 1024
};

weir_sim *sim;
struct rank ranks[MOST_RANKS];
int rank_count;

void new_comm(int first, int stride, int count, uint32_t flags, weir_comm *comms)
{
    int devices[MOST_RANKS] = {0};
    weir_comm made[MOST_RANKS];
    for (int i = 0; i < count; i++)
        devices[i] = first + i * stride;
    OK(weir_sim_comm_create_with(sim, devices, count, flags, made));
    for (int i = 0; i < count; i++)
        comms[devices[i]] = made[i];
}

static void start_rank(struct rank *rank, const struct world *world)
{
    OK(weir_create_simulated(sim, world->conf, &rank->allocator));
    OK(weir_sim_stream_create(sim, rank->index, false, &rank->compute));
    OK(weir_sim_stream_create(sim, rank->index, false, &rank->network));
    if (world->symmetric)
        OK(weir_comm_pool_create(rank->allocator, rank->index, WEIR_COMM_SYMMETRIC, &rank->pool));
    else
        OK(weir_comm_pool_default(rank->allocator, rank->index, &rank->pool));
    if (!world->unattached)
        OK(weir_comm_attach(rank->pool, rank->comm));
}

void world_start(struct world world)
{
    unsetenv("WEIR_CONF");
    unsetenv("DDP_DISABLE_COMM_MEM");
    weir_sim_config config = {.struct_size = sizeof config,
                              .seed = world.seed,
                              .devices = world.ranks,
                              .device_bytes = world.device_bytes,
                              .no_context_fence = world.no_context_fence};
    weir_comm comms[MOST_RANKS];
    OK(weir_sim_create(&config, &sim));
    rank_count = world.ranks;
    new_comm(0, 1, rank_count, world.comm_flags, comms);
    for (int i = 0; i < rank_count; i++) {
        ranks[i] = (struct rank){.index = i, .comm = comms[i], .dice = world.seed << 16 | (uint64_t)i};
        start_rank(&ranks[i], &world);
    }
}

static void assert_no_findings(void)
{
    cr_assert_eq(weir_sim_findings(sim, WEIR_SIM_ANY_FINDING), 0, "%s", weir_sim_finding_text(sim, 0));
}

void world_check(void)
{
    OK(weir_sim_synchronize(sim));
    EACH_RANK (rank)
        OK(weir_check(rank->allocator, rank->index));
    assert_no_findings();
}

void world_finish(void)
{
    world_check();
    EACH_RANK (rank) {
        if (rank->comm) {
            OK(weir_comm_detach(rank->pool, rank->comm));
            CHECK(!registrations_of(rank->comm), "rank %d is still registered", rank->index);
        }
        OK(weir_destroy(rank->allocator));
    }
    assert_no_findings();
    cr_assert_eq(weir_sim_resources(sim), 0);
    weir_sim_destroy(sim);
}

void world_abandon(void)
{
    EACH_RANK (rank) {
        OK(weir_sim_comm_abort(sim, rank->comm));
        OK(weir_comm_aborted(rank->allocator, rank->index, rank->comm));
    }
    OK(weir_sim_synchronize(sim));
    EACH_RANK (rank)
        OK(weir_destroy(rank->allocator));
    weir_sim_destroy(sim);
}

struct errand {
    pthread_t thread;
    weir_status (*body)(struct rank *rank);
    struct rank *rank;
    struct outcome *outcome;
};

static void *run_errand(void *argument)
{
    const struct errand *errand = argument;
    struct outcome *outcome = errand->outcome;
    outcome->status = errand->body(errand->rank);
    snprintf(outcome->text, sizeof outcome->text, "%s", outcome->status == WEIR_OK ? "" : weir_last_error());
    return NULL;
}

void on_threads(weir_status (*body)(struct rank *rank), struct outcome *outcomes)
{
    struct errand errands[MOST_RANKS];
    int count = rank_count;
    weir_sim_set_patient(sim, true);
    for (int i = 0; i < count; i++) {
        errands[i] = (struct errand){.body = body, .rank = &ranks[i], .outcome = &outcomes[i]};
        CHECK(!pthread_create(&errands[i].thread, NULL, run_errand, &errands[i]), "no thread for rank %d", i);
    }
    for (int i = 0; i < count; i++)
        pthread_join(errands[i].thread, NULL);
    weir_sim_set_patient(sim, false);
}

/* SplitMix64. */
uint64_t roll(uint64_t *dice, uint64_t bound)
{
    uint64_t mixed = *dice += 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebU;
    return (mixed ^ (mixed >> 31)) % bound;
}

char *take(const struct rank *rank, weir_comm_pool *pool, size_t size)
{
    void *block;
    OK(weir_comm_alloc(pool, size, rank->compute, &block));
    return block;
}

void give(const struct rank *rank, void *block)
{
    OK(weir_free(rank->allocator, block, rank->compute));
}

struct place place_of(const struct rank *rank, const void *block)
{
    struct place place;
    OK(weir_comm_locate(rank->allocator, block, &place.segment, &place.offset));
    return place;
}

bool same_place(struct place a, struct place b)
{
    return a.segment == b.segment && a.offset == b.offset;
}

bool overlap(const char *a, size_t a_size, const char *b, size_t b_size)
{
    return (uintptr_t)a < (uintptr_t)b + b_size && (uintptr_t)b < (uintptr_t)a + a_size;
}

uint64_t digest_of(weir_comm_pool *pool)
{
    uint64_t digest;
    OK(weir_comm_digest(pool, &digest));
    return digest;
}

uint64_t gauge_of(weir_comm_pool *pool, weir_gauge gauge)
{
    weir_stats *stats;
    OK(weir_comm_stats_read(pool, &stats));
    uint64_t value = weir_stats_gauge(stats, gauge, WEIR_SIZES_ALL, WEIR_CURRENT);
    weir_stats_free(stats);
    return value;
}

uint64_t counter_of(weir_comm_pool *pool, weir_counter counter)
{
    weir_stats *stats;
    OK(weir_comm_stats_read(pool, &stats));
    uint64_t value = weir_stats_counter(stats, counter);
    weir_stats_free(stats);
    return value;
}

size_t registrations_of(weir_comm comm)
{
    size_t count;
    OK(weir_sim_comm_registrations(sim, comm, NULL, 0, &count));
    return count;
}

bool same_registrations(weir_comm a, weir_comm b)
{
    size_t sizes[2][MOST_REGISTRATIONS];
    size_t counts[2];
    OK(weir_sim_comm_registrations(sim, a, sizes[0], MOST_REGISTRATIONS, &counts[0]));
    OK(weir_sim_comm_registrations(sim, b, sizes[1], MOST_REGISTRATIONS, &counts[1]));
    CHECK(counts[0] <= MOST_REGISTRATIONS, "%zu registrations are too many to compare", counts[0]);
    return counts[0] == counts[1] && !memcmp(sizes[0], sizes[1], counts[0] * sizeof sizes[0][0]);
}

weir_sim_counts counts_of(weir_comm comm)
{
    weir_sim_counts counts;
    OK(weir_sim_comm_counts(sim, comm, &counts));
    return counts;
}

void assert_zero_copy(weir_comm comm, uint64_t collectives)
{
    weir_sim_counts counts = counts_of(comm);
    cr_assert(counts.collectives == collectives && counts.eligible == collectives,
              "%" PRIu64 " of %" PRIu64 " collectives were eligible, and all of %" PRIu64 " should be",
              counts.eligible, counts.collectives, collectives);
}
