/* weir_comm_verify, with a thread a rank and an exchange through shared memory. */
#include <pthread.h>
#include <stdio.h>

#include "tests/ranks/layer.h"

enum {
    RANKS = 8,
    MOST_BYTES = 256
};

static struct {
    pthread_barrier_t barrier;
    char board[RANKS][MOST_BYTES];
    int calls[RANKS];
    int failing_call; /* from 1 */
} exchange;

static struct outcome outcomes[RANKS];

static bool all_gather(void *context, const void *mine, void *all, size_t size)
{
    int index = ((const struct rank *)context)->index;
    if (++exchange.calls[index] == exchange.failing_call || size > MOST_BYTES)
        return false;
    memcpy(exchange.board[index], mine, size);
    pthread_barrier_wait(&exchange.barrier);
    for (size_t i = 0; i < RANKS; i++)
        memcpy((char *)all + i * size, exchange.board[i], size);
    pthread_barrier_wait(&exchange.barrier);
    return true;
}

static weir_status verify_one(struct rank *rank)
{
    return weir_comm_verify(rank->pool, RANKS, all_gather, rank);
}

/* Asserts that every rank got the same answer, and gives the number of exchanges. */
static int verify(weir_status expected)
{
    memset(exchange.calls, 0, sizeof exchange.calls);
    pthread_barrier_init(&exchange.barrier, NULL, RANKS);
    on_threads(verify_one, outcomes);
    pthread_barrier_destroy(&exchange.barrier);
    for (int i = 0; i < RANKS; i++) {
        cr_assert_eq(outcomes[i].status, expected, "rank %d: %s", i, outcomes[i].text);
        cr_assert_str_eq(outcomes[i].text, outcomes[0].text);
        cr_assert_eq(exchange.calls[i], exchange.calls[0]);
    }
    return exchange.calls[0];
}

/* Allocations 1 to count, of which one has another size on one rank. */
static void allocate(int count, int odd_allocation, int odd_rank)
{
    EACH_RANK (rank)
        for (int i = 1; i <= count; i++)
            give(rank, take(rank, rank->pool, i == odd_allocation && rank->index == odd_rank ? 7000 : 5000));
}

static void assert_names_allocation(int allocation)
{
    char words[32];
    snprintf(words, sizeof words, "at allocation %d:", allocation);
    SAYS(outcomes[0].text, words);
}

static void start(const char *conf)
{
    world_start((struct world){.ranks = RANKS, .conf = conf});
}

/* A rank that leaves the exchange early would hang the others. */
TestSuite(verify, .timeout = 600);

Test(verify, agreement_costs_one_exchange)
{
    start(NULL);
    cr_assert_eq(verify(WEIR_OK), 1);
    allocate(5000, 0, 0);
    sum_everywhere(40 * MIB);
    cr_assert_eq(verify(WEIR_OK), 1);
    world_finish();
}

Test(verify, it_names_the_first_allocation_that_differs_and_the_ranks)
{
    static const int allocations[] = {1, 2, 437, 999, 1000};
    for (size_t i = 0; i < LENGTH(allocations); i++) {
        start(NULL);
        allocate(1000, allocations[i], 5);
        allocate(10, 3, 2);
        cr_assert_leq(verify(WEIR_ERROR_RANKS_DIFFER), 14);
        assert_names_allocation(allocations[i]);
        SAYS(outcomes[0].text, "rank 0 has 5000 bytes");
        SAYS(outcomes[0].text, "rank 5 has 7000 bytes");
        world_finish();
    }
}

Test(verify, the_same_sizes_freed_in_another_order_are_caught_where_the_offsets_part)
{
    start(NULL);
    EACH_RANK (rank) {
        OK(weir_comm_reserve(rank->pool, 8 * MIB, NULL));
        char *blocks[] = {take(rank, rank->pool, 4 * MIB), take(rank, rank->pool, 4 * MIB)};
        give(rank, blocks[rank->index == 6]);
        take(rank, rank->pool, 4 * MIB);
    }
    verify(WEIR_ERROR_RANKS_DIFFER);
    assert_names_allocation(3);
    SAYS(outcomes[0].text, "rank 6");
    SAYS(outcomes[0].text, "offset 4194304");
    world_finish();
}

Test(verify, an_allocation_that_only_rank_0_made_is_reported_and_was_not_collective)
{
    start(NULL);
    give(ranks, take(ranks, ranks->pool, 64 * MIB));
    cr_assert_eq(weir_sim_calls(sim, "ncclCommWindowRegister") + weir_sim_now(sim), 0);
    verify(WEIR_ERROR_RANKS_DIFFER);
    assert_names_allocation(1);
    SAYS(outcomes[0].text, "rank 0 has made it");
    world_finish();
}

Test(verify, a_rank_that_is_behind_is_named_with_the_allocation_that_it_lacks)
{
    start(NULL);
    allocate(20, 0, 0);
    EACH_RANK (rank)
        if (rank->index != 3)
            take(rank, rank->pool, 5000);
    verify(WEIR_ERROR_RANKS_DIFFER);
    assert_names_allocation(21);
    SAYS(outcomes[0].text, "rank 3 has not");
    take(&ranks[3], ranks[3].pool, 5000);
    verify(WEIR_OK);
    world_finish();
}

Test(verify, an_earlier_difference_comes_before_unequal_counts)
{
    start(NULL);
    allocate(20, 9, 7);
    take(&ranks[1], ranks[1].pool, 5000);
    verify(WEIR_ERROR_RANKS_DIFFER);
    assert_names_allocation(9);
    world_finish();
}

Test(verify, a_segment_that_one_rank_reserved_or_trimmed_is_a_difference)
{
    start(NULL);
    allocate(4, 0, 0);
    OK(weir_comm_reserve(ranks[4].pool, 8 * MIB, NULL));
    verify(WEIR_ERROR_RANKS_DIFFER);
    SAYS(outcomes[0].text, "rank 4");
    world_finish();
    start(NULL);
    allocate(4, 0, 0);
    OK(weir_comm_trim(ranks[2].pool));
    verify(WEIR_ERROR_RANKS_DIFFER);
    SAYS(outcomes[0].text, "rank 2");
    world_finish();
}

Test(verify, the_history_reaches_exactly_as_far_as_its_option_says)
{
    start("comm_history:16");
    allocate(100, 85, 1);
    verify(WEIR_ERROR_RANKS_DIFFER);
    assert_names_allocation(85);
    allocate(1, 0, 0);
    verify(WEIR_ERROR_RANKS_DIFFER);
    SAYS(outcomes[0].text, "comm_history");
    cr_assert_null(strstr(outcomes[0].text, "diverged at allocation"), "%s", outcomes[0].text);
    world_finish();
}

Test(verify, an_exchange_that_fails_is_an_error_and_changes_nothing)
{
    start(NULL);
    allocate(100, 50, 1);
    uint64_t digest = digest_of(ranks->pool);
    for (exchange.failing_call = 1; exchange.failing_call <= 3; exchange.failing_call++) {
        cr_assert_eq(verify(WEIR_ERROR_INVALID_STATE), exchange.failing_call);
        SAYS(outcomes[0].text, "all_gather");
    }
    exchange.failing_call = 0;
    verify(WEIR_ERROR_RANKS_DIFFER);
    assert_names_allocation(50);
    cr_assert_eq(digest_of(ranks->pool), digest);
    world_finish();
}

Test(verify, ranks_agree_again_after_a_reset_and_a_trim)
{
    start(NULL);
    allocate(10, 4, 2);
    give(&ranks[5], take(&ranks[5], ranks[5].pool, 100 * MIB));
    verify(WEIR_ERROR_RANKS_DIFFER);
    EACH_RANK (rank) {
        OK(weir_comm_reset(rank->pool));
        OK(weir_comm_trim(rank->pool));
    }
    sum_everywhere(10 * MIB);
    assert_zero_copy(ranks->comm, 1);
    verify(WEIR_OK);
    world_finish();
}

Test(verify, bad_arguments_are_refused_before_any_exchange)
{
    start(NULL);
    GIVES(weir_comm_verify(ranks->pool, 0, all_gather, ranks), WEIR_ERROR_INVALID_ARGUMENT);
    GIVES(weir_comm_verify(ranks->pool, RANKS, NULL, ranks), WEIR_ERROR_INVALID_ARGUMENT);
    GIVES(weir_comm_verify(NULL, RANKS, all_gather, ranks), WEIR_ERROR_INVALID_ARGUMENT);
    cr_assert_eq(exchange.calls[0], 0);
    world_finish();
}
