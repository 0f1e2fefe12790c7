#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include <criterion/criterion.h>

#define LOCK_UNANNOUNCED
#include "base/lock.h"

enum {
    THREADS = 4,
    TURNS = 200000,
    TURNS_A_SLEEP = 20000
};

static struct lock lock;
static volatile size_t counted;

static void *count(void *errno_changed)
{
    for (size_t turn = 0; turn < TURNS; turn++) {
        errno = EDOM;
        lock_take(&lock);
        *(bool *)errno_changed |= errno != EDOM;
        size_t before = counted;
        if (turn % TURNS_A_SLEEP == 0)
            usleep(1000);
        counted = before + 1;
        lock_leave(&lock);
    }
    return NULL;
}

Test(lock, excludes_through_short_and_long_holds_and_keeps_errno, .timeout = 120)
{
    pthread_t threads[THREADS];
    bool errno_changed = false;
    for (size_t i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, count, &errno_changed), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(counted, (size_t)THREADS * TURNS);
    cr_assert(!errno_changed && !lock_has_sleepers(&lock) && lock_try(&lock) && !lock_try(&lock));
}

static void *count_once(void *unused)
{
    lock_take(&lock);
    counted++;
    lock_leave(&lock);
    return unused;
}

static void *count_once_cancelled(void *unused)
{
    pthread_cancel(pthread_self());
    return count_once(unused);
}

Test(lock, a_sleeper_that_is_cancelled_still_takes_its_turn, .timeout = 120)
{
    pthread_t sleeper;
    lock_take(&lock);
    cr_assert_eq(pthread_create(&sleeper, NULL, count_once_cancelled, NULL), 0);
    while (!lock.claimed) /* which it does only after it has slept */
        usleep(100);
    lock_leave(&lock);
    pthread_join(sleeper, NULL);
    cr_assert(counted == 1 && !lock_has_sleepers(&lock));
}

/* As when one thread maps page after page, and another has a block to free. */
Test(lock, a_thread_that_comes_straight_back_does_not_overtake_a_long_sleeper, .timeout = 120)
{
    lock_take(&lock);
    for (size_t round = 1; round <= 200; round++) {
        pthread_t sleeper;
        cr_assert_eq(pthread_create(&sleeper, NULL, count_once, NULL), 0);
        while (!lock.claimed)
            usleep(100);
        lock_leave(&lock);
        lock_take(&lock);
        cr_assert_eq(counted, round);
        pthread_join(sleeper, NULL);
    }
}
