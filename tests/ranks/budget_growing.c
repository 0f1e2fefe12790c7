/* The pool's size when a buffer is a little larger in every step, as under a sequence length that ramps up.
 */
#include "tests/ranks/ledger.h"

enum {
    STEPS = 200
};

/* Segments double, and one more is made exactly to size before each doubling. With the last just made, that
 * is 2 + 1 + 1 times the last size, and as much again for all the earlier ones. */
enum {
    MOST_TIMES_THE_LAST = 8
};

static void grow(size_t first, size_t last)
{
    ledger_open(0, "from %zu to %zu MiB", first / MIB, last / MIB);
    for (size_t i = 1; i <= STEPS; i++) {
        struct buffer buffer = buffer_new(first + (last - first) / STEPS * i);
        buffer_launch(&buffer, NULL);
        buffer_wait(&buffer);
        buffer_free(&buffer);
    }
    size_t reserved = weir_sim_peak_bytes(sim, 0);
    cr_log_info("from %zu to %zu MiB: %.2f times the last size in %" PRIu64 " segments", first / MIB,
                last / MIB, (double)reserved / (double)last, gauge_of(ranks->pool, WEIR_GAUGE_HANDLES));
    cr_expect_leq(reserved, MOST_TIMES_THE_LAST * last);
    ledger_close();
}

Test(budget_growing, a_buffer_that_keeps_growing_takes_a_few_times_its_last_size)
{
    for (size_t first = 16 * MIB; first <= 256 * MIB; first *= 4)
        for (size_t times = 2; times <= 14; times += 3)
            grow(first, times * first);
}
