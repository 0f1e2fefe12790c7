/* What a job asks of the driver at its start, and once it is warm. */
#include "tests/ranks/layer.h"

enum {
    RANKS = 4,
    BUCKETS = 6
};

static uint64_t calls(const char *name)
{
    return weir_sim_calls(sim, name);
}

/* The host sees each step end, as one that reads the loss does. */
static void step(uint32_t flags)
{
    static const size_t sizes[BUCKETS] = {4 * KIB, MIB + 4, 26 * MIB, 4218900, 29388800, 300 * KIB};
    EACH_RANK (rank) {
        struct pending pending[BUCKETS];
        for (int i = 0; i < BUCKETS; i++) {
            char *block = take(rank, rank->pool, sizes[i]);
            OK(weir_sim_fill(sim, rank->compute, block, sizes[i], 1));
            pending[i] = launch(rank, (struct call){.from = block, .size = sizes[i], .flags = flags});
            give(rank, block);
        }
        for (int i = 0; i < BUCKETS; i++)
            wait_for(rank, pending[i]);
    }
    OK(weir_sim_synchronize(sim));
}

static void stay_warm(uint32_t flags, bool retained)
{
    static const char *const names[] = {"ncclMemAlloc",       "ncclMemFree",   "ncclCommRegister",
                                        "ncclCommDeregister", "cuEventCreate", "cuEventDestroy"};
    enum {
        WARM_UP = 20,
        STEPS = 500
    };
    world_start((struct world){.ranks = RANKS, .seed = 3});
    for (int i = 0; retained && i < RANKS; i++) {
        OK(weir_retain_stream(ranks[i].allocator, i, ranks[i].compute));
        OK(weir_retain_stream(ranks[i].allocator, i, ranks[i].network));
    }
    for (int i = 0; i < WARM_UP; i++)
        step(flags);
    uint64_t warm[LENGTH(names)];
    for (size_t i = 0; i < LENGTH(names); i++)
        warm[i] = calls(names[i]);
    for (int i = 0; i < STEPS; i++)
        step(flags);
    for (size_t i = 0; i < LENGTH(names); i++)
        cr_expect_eq(calls(names[i]), warm[i], "%s went from %" PRIu64 " calls to %" PRIu64, names[i],
                     warm[i], calls(names[i]));
    assert_zero_copy(ranks->comm, (WARM_UP + STEPS) * BUCKETS);
    world_finish();
}

Test(steady, asynchronous_work_needs_no_segment_registration_or_event_once_warm)
{
    stay_warm(0, false);
    stay_warm(0, true);
}

Test(steady, work_on_the_current_stream_needs_no_segment_registration_or_event_once_warm)
{
    stay_warm(WEIR_WORK_ON_CURRENT_STREAM, false);
    stay_warm(WEIR_WORK_ON_CURRENT_STREAM, true);
}

Test(steady, timed_work_needs_no_segment_registration_or_event_once_warm)
{
    stay_warm(WEIR_WORK_TIMED, false);
}

Test(steady, ten_thousand_cycles_register_each_segment_once_with_each_communicator)
{
    weir_comm others[2];
    uint64_t dice = 0;
    world_start((struct world){.ranks = 2});
    new_comm(0, 1, 2, 0, others);
    EACH_RANK (rank)
        OK(weir_comm_attach(rank->pool, others[rank->index]));
    for (int cycle = 0; cycle < 10000; cycle++) {
        sum_among(0, 1, 2, cycle % 2 ? others : NULL, NULL, 4 * (1 + roll(&dice, 4 * MIB)));
        if (cycle % 100 == 0)
            OK(weir_sim_synchronize(sim));
    }
    cr_assert_eq(calls("ncclCommRegister"), 2 * calls("ncclMemAlloc"));
    cr_assert_eq(calls("ncclCommDeregister") + calls("ncclMemFree"), 0);
    cr_assert_leq(gauge_of(ranks->pool, WEIR_GAUGE_HANDLES), 16);
    assert_zero_copy(ranks->comm, 5000);
    assert_zero_copy(others[0], 5000);
    EACH_RANK (rank)
        OK(weir_comm_detach(rank->pool, others[rank->index]));
    world_finish();
}

/* The other ranks make no call at all, so anything collective would be a deadlock. */
Test(steady, one_rank_attaches_allocates_frees_and_trims_without_the_others)
{
    world_start((struct world){.ranks = 8, .comm_flags = WEIR_SIM_COMM_THREADED, .unattached = true});
    char *early = take(ranks, ranks->pool, 64 * MIB);
    OK(weir_comm_attach(ranks->pool, ranks->comm));
    give(ranks, take(ranks, ranks->pool, 4 * KIB));
    give(ranks, take(ranks, ranks->pool, 200 * MIB));
    give(ranks, early);
    cr_assert_gt(registrations_of(ranks->comm), 0);
    OK(weir_comm_trim(ranks->pool));
    cr_assert_eq(weir_sim_now(sim), 0, "nothing should have waited");
    cr_assert_eq(calls("ncclCommWindowRegister"), 0);
    for (int i = 1; i < rank_count; i++)
        OK(weir_comm_attach(ranks[i].pool, ranks[i].comm));
    assert_zero_copy(ranks->comm, 0);
    world_finish();
}
