/* Ranks that make the same calls on their pools, and share nothing else: not addresses, timing, completion
 * hooks, compute traffic or free memory. */
#include "tests/ranks/layer.h"

#define CARD (2 * GIB)

enum {
    DEPTH = 3, /* collectives in flight */
    COMPUTE_BLOCKS = 4,
    ROUNDS_A_STEP = 16,
    WARM_UP = 4 /* steps */
};

struct slot {
    struct call call;
    struct pending pending;
    uint32_t expected;
    bool open, freed;
};

struct state {
    struct slot slots[DEPTH];
    void *compute[COMPUTE_BLOCKS];
};

/* What all ranks do in a round. */
struct round {
    enum operation operation;
    size_t share;
    uint32_t flags, value;
    bool frees_in_flight;
};

static struct state states[MOST_RANKS];
static bool frees_when_a_poll_sees_the_end;

static struct {
    uint64_t rounds, misplaced, same_addresses, completions, polls_pending;
    uint64_t roomy_growths, tight_growths; /* a tight one needed the compute pool's memory */
} seen;

static void churn_compute(struct rank *rank)
{
    void **block = &states[rank->index].compute[roll(&rank->dice, COMPUTE_BLOCKS)];
    size_t size = 4 * (1 + roll(&rank->dice, roll(&rank->dice, 2) ? 64 * KIB : 4 * MIB));
    OK(weir_free(rank->allocator, *block, rank->compute));
    OK(weir_alloc(rank->allocator, rank->index, size, rank->compute, block));
    OK(weir_sim_fill(sim, rank->compute, *block, size, 0));
}

/* Leaves the card full of the compute pool's cache, behind work that has not run. */
static void fill_the_card(const struct rank *rank)
{
    size_t size = CARD - weir_sim_used_bytes(sim, rank->index);
    void *block;
    OK(weir_alloc(rank->allocator, rank->index, size, rank->compute, &block));
    OK(weir_sim_fill(sim, rank->compute, block, size, 0));
    OK(weir_free(rank->allocator, block, rank->compute));
}

static void free_buffers(const struct rank *rank, struct slot *slot)
{
    if (slot->freed)
        return;
    give(rank, slot->call.from);
    give(rank, slot->call.to);
    slot->freed = true;
}

static void finish(const struct rank *rank, struct slot *slot)
{
    if (!slot->open)
        return;
    wait_for(rank, slot->pending);
    size_t size = slot->call.size * (slot->call.operation == ALL_GATHER ? (size_t)rank_count : 1);
    if (!slot->freed)
        OK(weir_sim_expect(sim, rank->compute, slot->call.to ? slot->call.to : slot->call.from, size,
                           slot->expected));
    free_buffers(rank, slot);
    slot->open = false;
}

static void watch(const struct rank *rank, struct slot *slot)
{
    if (!slot->open)
        return;
    if (!has_ended(slot->pending)) {
        seen.polls_pending++;
        return;
    }
    seen.completions++;
    OK(weir_work_completed(rank->allocator, slot->pending.work));
    if (frees_when_a_poll_sees_the_end)
        finish(rank, slot);
}

/* About every other round, some rank's device straggles, and likewise some rank's host. */
static uint64_t draw_delay(struct rank *rank, uint64_t usual)
{
    return roll(&rank->dice, 2 * (uint64_t)rank_count) ? roll(&rank->dice, usual) : 3 * MILLISECOND;
}

static void experience(struct rank *rank)
{
    if (rank->index % 4 == 1 && !roll(&rank->dice, 3))
        fill_the_card(rank);
    for (uint64_t i = roll(&rank->dice, 1 + (uint64_t)rank->index % 3); i; i--)
        churn_compute(rank);
    weir_stream slow = roll(&rank->dice, 2) ? rank->compute : rank->network;
    OK(weir_sim_delay(sim, slow, draw_delay(rank, 100 * MICROSECOND)));
    weir_sim_advance(sim, draw_delay(rank, 300 * MICROSECOND / (uint64_t)rank_count));
    if (rank->index % 2)
        OK(weir_work_poll(rank->allocator, rank->index));
    for (int i = 0; i < DEPTH && rank->index % 3; i++)
        watch(rank, &states[rank->index].slots[i]);
}

static char *take_and_note(const struct rank *rank, size_t size)
{
    size_t room = CARD - weir_sim_used_bytes(sim, rank->index);
    uint64_t before = gauge_of(rank->pool, WEIR_GAUGE_RESERVED_BYTES);
    char *block = take(rank, rank->pool, size);
    uint64_t growth = gauge_of(rank->pool, WEIR_GAUGE_RESERVED_BYTES) - before;
    seen.tight_growths += growth > room;
    seen.roomy_growths += growth && growth <= room;
    return block;
}

static void allocate(const struct rank *rank, struct slot *slot, struct round round)
{
    uint32_t count = (uint32_t)rank_count;
    size_t whole = round.share * count;
    size_t from_size = round.operation == ALL_GATHER ? round.share : whole;
    *slot = (struct slot){.call = {.operation = round.operation,
                                   .from = take_and_note(rank, from_size),
                                   .size = round.operation == ALL_REDUCE ? whole : round.share,
                                   .flags = round.flags},
                          .expected = round.value};
    if (round.operation != ALL_REDUCE)
        slot->call.to = take_and_note(rank, round.operation == ALL_GATHER ? whole : round.share);
    bool sums = round.operation != ALL_GATHER;
    if (sums)
        slot->expected = round.value * count + count * (count - 1) / 2;
    OK(weir_sim_fill(sim, rank->compute, slot->call.from, from_size,
                     round.value + (sums ? (uint32_t)rank->index : 0)));
}

static void compare(const struct rank *rank, const char *block, const char *on_rank_0)
{
    if (!block || rank == ranks)
        return;
    seen.misplaced += !same_place(place_of(rank, block), place_of(ranks, on_rank_0));
    seen.same_addresses += block == on_rank_0;
}

static struct round draw_round(uint64_t *program)
{
    struct round round = {.operation = (enum operation)roll(program, 3)};
    size_t largest = roll(program, 4) ? 96 * MIB : 512 * KIB;
    round.share = 4 * (1 + roll(program, largest / 4 / (size_t)rank_count));
    round.flags = roll(program, 5) ? 0 : WEIR_WORK_ON_CURRENT_STREAM;
    round.frees_in_flight = !roll(program, 4);
    round.value = (uint32_t)seen.rounds;
    return round;
}

static void play(struct round round)
{
    size_t at = seen.rounds++ % DEPTH;
    const struct call *first = &states[0].slots[at].call;
    EACH_RANK (rank) {
        struct slot *slot = &states[rank->index].slots[at];
        experience(rank);
        finish(rank, slot);
        allocate(rank, slot, round);
        compare(rank, slot->call.from, first->from);
        compare(rank, slot->call.to, first->to);
    }
    EACH_RANK (rank) {
        struct slot *slot = &states[rank->index].slots[at];
        slot->pending = launch(rank, slot->call);
        slot->open = true;
        if (round.frees_in_flight)
            free_buffers(rank, slot);
    }
}

static void step(uint64_t program)
{
    for (int i = 0; i < ROUNDS_A_STEP; i++)
        play(draw_round(&program));
    EACH_RANK (rank)
        for (uint64_t i = 0; i < DEPTH; i++)
            finish(rank, &states[rank->index].slots[(seen.rounds + i) % DEPTH]);
}

static void start(int count, uint64_t seed, uint32_t comm_flags)
{
    memset(states, 0, sizeof states);
    memset(&seen, 0, sizeof seen);
    world_start((struct world){.ranks = count, .seed = seed, .device_bytes = CARD, .comm_flags = comm_flags});
    EACH_RANK (rank)
        OK(weir_sim_set_ballast(sim, rank->index, roll(&rank->dice, 128) * 2 * MIB));
}

static void assert_ranks_lived_differently(void)
{
    cr_assert(seen.roomy_growths && seen.tight_growths, "every new segment met the same card");
    cr_assert(seen.completions && seen.polls_pending, "every poll had the same answer");
    cr_assert_eq(seen.same_addresses, 0);
}

static void train_alike(int count, uint64_t seed, uint32_t comm_flags)
{
    start(count, seed, comm_flags);
    for (uint64_t i = 0; i < 3; i++)
        step(seed + 1000 * i);
    world_check();
    cr_assert_eq(seen.misplaced, 0);
    EACH_RANK (rank) {
        CHECK(digest_of(rank->pool) == digest_of(ranks->pool), "rank %d has another digest", rank->index);
        CHECK(same_registrations(rank->comm, ranks->comm), "rank %d has other registrations", rank->index);
    }
    cr_assert_eq(registrations_of(ranks->comm), gauge_of(ranks->pool, WEIR_GAUGE_HANDLES));
    assert_zero_copy(ranks->comm, seen.rounds);
    assert_ranks_lived_differently();
    world_finish();
}

static void train_by_timing(int count, uint64_t seed)
{
    frees_when_a_poll_sees_the_end = true;
    start(count, seed, 0);
    for (uint64_t i = 0; i < 3; i++)
        step(seed + 1000 * i);
    OK(weir_sim_synchronize(sim));
    weir_sim_counts counts = counts_of(ranks->comm);
    size_t differences = weir_sim_findings(sim, WEIR_SIM_RANKS_DIFFER);
    cr_assert(seen.misplaced && differences);
    cr_assert_eq(counts.collectives, seen.rounds);
    cr_assert_eq(counts.eligible, seen.rounds - differences);
    cr_assert_eq(weir_sim_findings(sim, WEIR_SIM_ANY_FINDING), differences, "the data should still be right");
    world_abandon();
}

Test(training, eight_ranks_place_alike_and_every_collective_is_zero_copy)
{
    for (uint64_t seed = 0; seed < 20; seed++)
        train_alike(8, seed, 0);
}

Test(training, eight_ranks_place_alike_on_a_non_blocking_communicator)
{
    for (uint64_t seed = 0; seed < 10; seed++)
        train_alike(8, seed, WEIR_SIM_COMM_NON_BLOCKING);
}

Test(training, five_hundred_and_twelve_ranks_place_alike_and_every_collective_is_zero_copy)
{
    train_alike(512, 1, 0);
}

Test(training, eight_ranks_that_free_when_a_poll_sees_the_end_lose_zero_copy)
{
    for (uint64_t seed = 0; seed < 20; seed++)
        train_by_timing(8, seed);
}

Test(training, five_hundred_and_twelve_ranks_that_free_when_a_poll_sees_the_end_lose_zero_copy)
{
    train_by_timing(512, 1);
}

static uint64_t costly_calls(void)
{
    return weir_sim_calls(sim, "ncclMemAlloc") + weir_sim_calls(sim, "ncclCommRegister") +
           weir_sim_calls(sim, "ncclCommDeregister") + weir_sim_calls(sim, "ncclMemFree");
}

Test(training, a_repeated_step_needs_no_segment_or_registration_after_warm_up)
{
    for (uint64_t seed = 0; seed < 40; seed++) {
        start(8, seed, 0);
        for (int i = 0; i < WARM_UP; i++)
            step(seed);
        for (int i = WARM_UP; i < 40; i++) {
            uint64_t before = costly_calls();
            step(seed);
            cr_expect_eq(costly_calls(), before, "seed %" PRIu64 " grew in step %d", seed, i + 1);
        }
        world_finish();
    }
}
