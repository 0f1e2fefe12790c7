/* The communication pool across ranks: the same calls give the same placement, whatever else differs. */
#include "behaviour.h"
#include "dice.h"

#define RANKS 3
#define SLOTS 6

struct rank {
    int device;
    weir_allocator *allocator;
    weir_comm_pool *pool;
    weir_comm comm;
    weir_stream compute, side;
    machine_event *event;
    struct dice luck; /* for all that differs between ranks */
    void *clutter[4];
    struct block slots[SLOTS];
    weir_work latest;
};

/* Only rank 1 is short of memory, and only rank 2 has retained its streams. */
static void start_ranks(struct rank *ranks, uint64_t seed)
{
    start_simulated((weir_sim_config){.seed = seed, .devices = RANKS}, NULL);
    machine_comm_name name = m->comm_name(m, RANKS);
    for (int i = 0; i < RANKS; i++) {
        struct rank *rank = &ranks[i];
        *rank = (struct rank){.device = i, .luck = dice_from(seed * RANKS + (uint64_t)i)};
        rank->allocator = another_allocator(i == 1 ? "limit:3GiB,slack:100%,max_slack:100%" : NULL);
        rank->pool = pool_of(rank->allocator, i);
        rank->comm = m->comm_join(m, &name, i);
        rank->compute = stream_on(i, false);
        rank->side = stream_on(i, false);
        rank->event = m->event_create(m, i);
        OK(weir_comm_attach(rank->pool, rank->comm));
    }
    OK(weir_retain_stream(ranks[2].allocator, 2, ranks[2].compute));
    OK(weir_retain_stream(ranks[2].allocator, 2, ranks[2].side));
}

static void finish_ranks(struct rank *ranks)
{
    settle();
    for (int i = 0; i < RANKS; i++) {
        OK(weir_comm_detach(ranks[i].pool, ranks[i].comm));
        m->comm_destroy(m, ranks[i].comm);
    }
    finish();
}

static void order(struct rank *rank, weir_stream waiter, weir_stream other)
{
    m->event_record(m, rank->event, other);
    m->event_wait(m, waiter, rank->event);
}

/* Compute traffic, delays and trims that no other rank shares. */
static void go_own_way(struct rank *rank)
{
    void **clutter = &rank->clutter[roll(&rank->luck, LENGTH(rank->clutter))];
    OK(weir_free(rank->allocator, *clutter, rank->compute));
    OK(weir_alloc(rank->allocator, rank->device, roll_size(&rank->luck, 18, 29), rank->compute, clutter));
    m->delay(m, one_in(&rank->luck, 2) ? rank->compute : rank->side, roll(&rank->luck, 5 * MS));
    if (one_in(&rank->luck, 10))
        OK(weir_trim(rank->allocator, rank->device, WEIR_TRIM_IDLE));
}

struct step {
    size_t slot, size;
    weir_work_kind kind;
    bool wait, free_in_flight;
};

static struct step roll_step(struct dice *script)
{
    struct step step = {.slot = roll(script, SLOTS)};
    step.size = roll_size(script, 8, 26) / 4 * 4;
    step.kind = one_in(script, 5) ? WEIR_WORK_POINT_TO_POINT : WEIR_WORK_COLLECTIVE;
    step.wait = step.kind == WEIR_WORK_POINT_TO_POINT || one_in(script, 2);
    step.free_in_flight = one_in(script, 3);
    return step;
}

static void replace_buffer(struct rank *rank, struct step step)
{
    struct block *block = &rank->slots[step.slot];
    OK(weir_free(rank->allocator, block->pointer, rank->compute));
    OK(weir_comm_alloc(rank->pool, step.size, rank->compute, &block->pointer));
    *block = paint(block->pointer, step.size, rank->compute);
}

static void reduce(struct rank *rank, struct step step, uint32_t sum)
{
    struct block *block = &rank->slots[step.slot];
    weir_work_info info = {.struct_size = sizeof info,
                           .device = rank->device,
                           .kind = step.kind,
                           .stream = rank->side,
                           .comm = rank->comm,
                           .buffers = &block->pointer,
                           .buffer_count = 1};
    OK(weir_work_begin(rank->allocator, &info, &rank->latest));
    order(rank, rank->side, rank->compute);
    m->all_reduce(m, rank->comm, rank->side, block->pointer, block->pointer, block->size);
    m->expect(m, rank->side, block->pointer, block->size, sum);
    OK(weir_work_enqueued(rank->allocator, rank->latest));
    if (step.free_in_flight) {
        OK(weir_free(rank->allocator, block->pointer, rank->compute));
        block->pointer = NULL;
    }
}

static void follow_up(struct rank *rank, struct step step)
{
    if (one_in(&rank->luck, 4)) {
        m->stream_synchronize(m, rank->side);
        OK(weir_work_completed(rank->allocator, rank->latest));
    }
    go_own_way(rank);
    if (step.wait) {
        order(rank, rank->compute, rank->side);
        OK(weir_work_waited(rank->allocator, rank->latest, rank->compute));
    }
}

struct placement {
    uint64_t segment, digest;
    size_t offset;
};

static struct placement placement_of(const struct rank *rank, size_t slot)
{
    struct placement placement;
    OK(weir_comm_locate(rank->allocator, rank->slots[slot].pointer, &placement.segment, &placement.offset));
    OK(weir_comm_digest(rank->pool, &placement.digest));
    return placement;
}

static void check_same_placement(const struct rank *ranks, size_t slot)
{
    struct placement first = placement_of(&ranks[0], slot);
    for (int i = 1; i < RANKS; i++) {
        struct placement other = placement_of(&ranks[i], slot);
        CHECK_EQ(other.segment, first.segment);
        CHECK_EQ(other.offset, first.offset);
        CHECK_EQ(other.digest, first.digest);
    }
}

static void take_step(struct rank *ranks, struct step step)
{
    uint32_t sum = 0;
    for (int i = 0; i < RANKS; i++) {
        replace_buffer(&ranks[i], step);
        sum += ranks[i].slots[step.slot].value;
    }
    check_same_placement(ranks, step.slot);
    for (int i = 0; i < RANKS; i++)
        reduce(&ranks[i], step, sum);
    for (int i = 0; i < RANKS; i++)
        follow_up(&ranks[i], step);
}

/* The script is the same under every seed, so its digest must be too. */
static uint64_t digest_of_script(uint64_t seed)
{
    struct rank ranks[RANKS];
    start_ranks(ranks, seed);
    struct dice script = dice_from(0);
    for (int step = 1; step <= 300; step++) {
        take_step(ranks, roll_step(&script));
        for (int i = 0; i < RANKS && step % 70 == 0; i++)
            OK(weir_comm_trim(ranks[i].pool));
    }
    uint64_t digest = 0;
    OK(weir_comm_digest(ranks[0].pool, &digest));
    finish_ranks(ranks);
    return digest;
}

LONG_SIM_BEHAVIOUR(ranks, other_addresses_timing_and_compute_traffic_leave_placement_the_same)
{
    uint64_t digest = digest_of_script(1);
    for (uint64_t seed = 2; seed <= 6; seed++)
        CHECK_EQ(digest_of_script(seed), digest);
}

SIM_BEHAVIOUR(ranks, one_rank_can_allocate_alone_and_the_digests_then_differ)
{
    struct rank ranks[RANKS];
    start_ranks(ranks, 0);
    replace_buffer(&ranks[0], (struct step){.size = MIB});
    m->stream_synchronize(m, ranks[0].compute);
    uint64_t digests[RANKS];
    for (int i = 0; i < RANKS; i++)
        OK(weir_comm_digest(ranks[i].pool, &digests[i]));
    CHECK(digests[0] != digests[1] && digests[1] == digests[2]);
    finish_ranks(ranks);
}

SIM_BEHAVIOUR(ranks, a_rank_without_room_gets_an_error_and_is_back_in_step_after_a_retry)
{
    struct rank ranks[RANKS];
    start_ranks(ranks, 0);
    take_step(ranks, (struct step){.size = 64 * MIB, .free_in_flight = true});
    settle();
    OK(weir_trim(ranks[0].allocator, 0, WEIR_TRIM_WAIT));
    leave_room(BIG - 32 * MIB);
    void *pointer = NULL;
    REFUSED(weir_comm_alloc(ranks[0].pool, BIG, ranks[0].compute, &pointer), WEIR_ERROR_OUT_OF_MEMORY,
            "out of memory");
    m->set_ballast(m, 0, 0);
    take_step(ranks, (struct step){.slot = 1, .size = BIG});
    take_step(ranks, (struct step){.slot = 2, .size = 64 * MIB});
    finish_ranks(ranks);
}
