/* Communication pools, with a rank on each device. */
#include "fixture.h"

static const int devices[] = {0, 1};

struct rank {
    weir_comm_pool *pool;
    void *block;
    uint64_t segment, digest;
};

static void join(struct rank *rank, int device, weir_comm_kind kind, weir_comm comm)
{
    uint64_t segment;
    size_t offset, registered, count;
    weir_stats *stats;
    OK(weir_comm_pool_create(allocator, device, kind, &rank->pool));
    OK(weir_comm_attach(rank->pool, comm));
    OK(weir_comm_reserve(rank->pool, 4 * MIB, &rank->segment));
    OK(weir_comm_alloc(rank->pool, MIB, NULL, &rank->block));
    OK(weir_comm_locate(allocator, rank->block, &segment, &offset));
    CHECK(segment == rank->segment && offset <= 3 * MIB);
    OK(weir_comm_digest(rank->pool, &rank->digest));
    OK(weir_comm_stats_read(rank->pool, &stats));
    CHECK(take_gauge(stats, WEIR_GAUGE_LIVE_BYTES, WEIR_CURRENT) == MIB);

    weir_work work;
    weir_work_info info = {.struct_size = sizeof info, .device = device, .comm = comm};
    OK(weir_work_begin(allocator, &info, &work));
    OK(weir_work_enqueued(allocator, work));
    OK(weir_sim_comm_registrations(sim, comm, &registered, 1, &count));
    CHECK(count == 1 && registered == 4 * MIB);
}

static void leave(struct rank *rank, weir_comm comm)
{
    OK(weir_free(allocator, rank->block, NULL));
    OK(weir_comm_release(rank->pool, rank->segment));
    OK(weir_comm_detach(rank->pool, comm));
    OK(weir_comm_pool_destroy(rank->pool));
    OK(weir_sim_comm_destroy(sim, comm));
}

static void reduce_in(weir_comm_kind kind)
{
    struct rank ranks[2];
    weir_comm comms[2];
    weir_sim_counts counts;
    OK(weir_sim_comm_create(sim, devices, 2, comms));
    for (int i = 0; i < 2; i++)
        join(&ranks[i], i, kind, comms[i]);
    CHECK(ranks[0].digest == ranks[1].digest && current(WEIR_POOL_COMM, WEIR_GAUGE_HANDLES) == 1);
    for (int i = 0; i < 2; i++) {
        weir_stream own = weir_sim_legacy_stream(sim, i);
        OK(weir_sim_fill(sim, own, ranks[i].block, MIB, 21));
        OK(weir_sim_all_reduce(sim, comms[i], own, ranks[i].block, ranks[i].block, MIB));
        OK(weir_sim_expect(sim, own, ranks[i].block, MIB, 42));
    }
    OK(weir_sim_synchronize(sim));
    OK(weir_sim_comm_counts(sim, comms[0], &counts));
    CHECK(counts.collectives == 1 && counts.eligible == 1 &&
          counts.symmetric == (kind == WEIR_COMM_SYMMETRIC));
    for (int i = 0; i < 2; i++)
        leave(&ranks[i], comms[i]);
}

static void both_kinds_of_pool_allow_zero_copy(void)
{
    OK(weir_sim_set_nccl(sim, 22700, true));
    reduce_in(WEIR_COMM_REGISTERED);
    reduce_in(WEIR_COMM_SYMMETRIC);
}

static bool gather_alone(void *context, const void *mine, void *all, size_t size)
{
    ++*(int *)context;
    memcpy(all, mine, size);
    return true;
}

static bool holds_all(void *context, const void *segment)
{
    return context && segment;
}

static void outsiders_take_part(void)
{
    weir_comm_pool *pool;
    int gathers = 0;
    char name[WEIR_PARTY_NAME_SIZE] = "";
    memset(name, 'x', sizeof name - 1);
    OK(weir_comm_pool_default(allocator, 0, &pool));
    OK(weir_comm_note_party(pool, name, holds_all, pool));
    OK(weir_comm_verify(pool, 1, gather_alone, &gathers));
    CHECK(gathers == 1);
    OK(weir_comm_note_party(pool, name, NULL, NULL));
}

void run_comm_scenes(void)
{
    run_scene(both_kinds_of_pool_allow_zero_copy);
    run_scene(outsiders_take_part);
}
