/* Planted faults. scripts/sanitize sees that each gets a report before it trusts a run that has none. */
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

#include <criterion/criterion.h>
#include <weir/sim.h>

#include "base/lock.h"
#include "base/slab.h"

static volatile int number = INT_MAX;
static int *volatile record;

static atomic_bool cleared;

static void *clear_number(void *sim)
{
    number = 0;
    weir_sim_now(sim);
    atomic_store_explicit(&cleared, true, memory_order_relaxed);
    return NULL;
}

/* Only the simulator's mutex lies between the two writes. */
Test(thread, race)
{
    pthread_t thread;
    weir_sim *sim;
    cr_assert_eq(weir_sim_create(&(weir_sim_config){.struct_size = sizeof(weir_sim_config)}, &sim), WEIR_OK);
    cr_assert_eq(pthread_create(&thread, NULL, clear_number, sim), 0);
    while (!atomic_load_explicit(&cleared, memory_order_relaxed))
        ;
    weir_sim_now(sim);
    number = 1;
    pthread_join(thread, NULL);
}

Test(thread, lock_order)
{
    static struct lock locks[2];
    for (int first = 0; first < 2; first++) {
        lock_take(&locks[first]);
        lock_take(&locks[!first]);
        lock_leave(&locks[!first]);
        lock_leave(&locks[first]);
    }
}

Test(address, use_of_a_spare_record)
{
    struct slab slab = SLAB_OF(int[16]);
    cr_assert_eq(slab_ensure(&slab, 1), WEIR_OK);
    record = slab_take(&slab);
    slab_give(&slab, record);
    number = record[8];
}

Test(address, use_after_free)
{
    record = malloc(sizeof *record);
    free(record);
    number = *record; /* NOLINT(clang-analyzer-unix.Malloc): the planted fault */
}

Test(address, overflow)
{
    number++;
}

Test(address, leak)
{
    for (int i = 0; i < 100; i++)
        record = malloc(sizeof *record);
}
