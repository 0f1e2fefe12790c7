/* The live view's clock, as a test drives it. The test, its jobs and the weir stats that it runs share one.
 *
 * Time passes only while the test or the command sleeps, and only as fast as every publisher keeps up, so no
 * patience runs out because the machine is slow. It lies in the file that CLOCK_VARIABLE names. A process
 * without that variable has the machine's clock.
 *
 * The linker sends weir_live_now here, and weir_live_sleep to sleeper.c or, in a job, to job_clock.c. */
#ifndef WEIR_TESTS_LIVE_CLOCK_H
#define WEIR_TESTS_LIVE_CLOCK_H

#include <stdatomic.h>
#include <stdint.h>

#define CLOCK_VARIABLE "WEIR_TEST_CLOCK"

enum {
    MOST_FOLLOWERS = 32,
    CLOCK_NAP_US = 500
};

/* A publisher's thread. */
struct follower {
    atomic_int thread;
    _Atomic uint64_t reached; /* it has done all that was due by then */
};

struct driven_clock {
    _Atomic uint64_t now;
    atomic_size_t follower_count;
    struct follower followers[MOST_FOLLOWERS];
};

/* NULL with the machine's clock. */
struct driven_clock *driven_clock(void);

void machine_sleep(uint64_t nanoseconds) __asm__("__real_weir_live_sleep");
void driven_sleep(uint64_t nanoseconds) __asm__("__wrap_weir_live_sleep");

#endif
