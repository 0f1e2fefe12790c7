/* Planted faults. scripts/sanitize sees that each gets a report before it trusts a run that has none. */
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

#include <criterion/criterion.h>

static volatile int number = INT_MAX;
static int *volatile record;

static void *clear_number(void *unused)
{
    number = 0;
    return unused;
}

Test(thread, race)
{
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, clear_number, NULL), 0);
    while (number)
        ;
    pthread_join(thread, NULL);
}

Test(address, use_after_free)
{
    record = malloc(sizeof *record);
    free(record);
    number = *record;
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
