/* What the benchmark advises, from made-up figures. */
#include <string.h>

#include <criterion/criterion.h>

#include "tools/bench/advice.h"

static struct results results = {.iterations = 20};

static struct comparison *add(enum operation operation, size_t mib, double registered, double window)
{
    struct comparison *added = &results.comparisons[results.count++];
    *added = (struct comparison){.pattern = {operation, mib << 18, .ranks = 1},
                                 .cost = {1, 1 / registered, window > 0 ? 1 / window : 0}};
    return added;
}

static void expect_advice(enum job job, const char *verdict, const char *setting)
{
    struct advice advice = advise(&results, job);
    cr_expect_str_eq(advice.verdict, verdict, "%s, not %s: %s", advice.verdict, verdict, advice.reason);
    cr_expect_str_eq(advice.setting ? advice.setting : "", setting);
}

Test(bench_advice, ddp_follows_its_all_reduce_and_the_product_beside_it)
{
    static const struct {
        double small, large, product;
        const char *verdict, *setting;
    } cases[] = {
        {1.2, 1.1, 1.0, "faster", "DDP_DISABLE_COMM_MEM=0"},
        {1.0, 0.98, 1.1, "faster", "DDP_DISABLE_COMM_MEM=0"},
        {0.9, 0.95, 1.0, "slower", "DDP_DISABLE_COMM_MEM=1"},
        {1.04, 1.03, 0.97, "same", ""},
        {1.3, 1.3, 0.93, "mixed", ""},
        {0.8, 1.9, 1.0, "mixed", ""},
        {0.8, 1.25, 1.0, "mixed", ""},
        {0.5, 1.2, 1.0, "mixed", ""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        results.count = 0;
        add(ALL_REDUCE, 1, 9, 9); /* too small to count, as are other kinds and collectives */
        add(ALL_GATHER, 64, 9, 9);
        add(ALL_REDUCE, 4, cases[i].small, 9);
        add(ALL_REDUCE, 64, cases[i].large, 9);
        add(ALL_REDUCE, 28, cases[i].product, 9)->overlap = true;
        expect_advice(DDP, cases[i].verdict, cases[i].setting);
    }
}

Test(bench_advice, fsdp2_needs_both_of_its_collectives_on_windows)
{
    add(ALL_REDUCE, 64, 2, 2);
    add(ALL_GATHER, 64, 2, 1.5);
    expect_advice(FSDP2, "unknown", "");
    add(REDUCE_SCATTER, 64, 2, 0);
    expect_advice(FSDP2, "unknown", "");
    add(REDUCE_SCATTER, 32, 2, 1);
    expect_advice(FSDP2, "faster", "WEIR_CONF=auto_comm:all");
    add(REDUCE_SCATTER, 16, 2, 0.7);
    expect_advice(FSDP2, "mixed", "");
}

Test(bench_advice, what_was_measured_badly_is_no_evidence)
{
    add(ALL_REDUCE, 64, 1, 1);
    struct comparison *beside = add(ALL_REDUCE, 28, 2, 2);
    beside->overlap = beside->uncovered = true;
    expect_advice(DDP, "same", "");
    beside->uncovered = false;
    results.iterations = 9;
    expect_advice(DDP, "unknown", "");
}
