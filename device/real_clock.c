/* The real driver: time, and the pauses of a polling loop. */
#include "device/real.h"

#include <sched.h>
#include <time.h>

#include "base/bytes.h"

/* The kernel adds about 50 us to a sleep, so a wait only yields until that is a small part of it. Sleeps then
 * grow with the wait, which overshoots by a few percent at most. */
enum {
    YIELDING_NS = 1000000,
    SLEEPS_A_WAIT = 64,
    LONGEST_SLEEP_NS = 500000
};

static uint64_t now(weir_driver *driver)
{
    (void)driver;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static weir_status pause_polling(weir_driver *driver, uint64_t waited, bool bounded)
{
    (void)driver;
    (void)bounded;
    if (waited < YIELDING_NS)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = (long)min_u64(waited / SLEEPS_A_WAIT, LONGEST_SLEEP_NS)},
                  NULL);
    return WEIR_OK;
}

void weir_real_add_clock(weir_driver *table)
{
    table->now = now;
    table->pause = pause_polling;
}
