#include "base/lock.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    SPIN_NS = 20000,
    SLEEP_NS = 200000,
    PATIENCE_NS = 1000000,
    /* Collisions are in a row if less than ROW_NS lies between them. ROW of those make a thread stand back.
     */
    ROW_NS = 3000,
    ROW = 8,
    SHORTEST_REST_NS = 20000,
    LONGEST_REST_NS = 1000000,
    /* Rests double for as long as they follow each other this closely. */
    FORGET_NS = 4 * LONGEST_REST_NS
};

static _Thread_local struct {
    uint64_t collided_at, rested_at, rest;
    unsigned row;
} habit;

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Unlike the C library's sleeps, this is no cancellation point, and keeps errno. */
static void futex(atomic_uint *word, int operation, unsigned value, uint64_t nanoseconds)
{
    int kept = errno;
    syscall(SYS_futex, word, operation, value, &(struct timespec){.tv_nsec = (long)nanoseconds});
    errno = kept;
}

static void rest(uint64_t start)
{
    uint64_t longer = start - habit.rested_at < FORGET_NS ? 2 * habit.rest : 0;
    habit.rest = min_u64(max_u64(longer, SHORTEST_REST_NS), LONGEST_REST_NS);
    habit.row = 0;
    atomic_uint never_woken = 0;
    futex(&never_woken, FUTEX_WAIT_PRIVATE, 0, habit.rest);
    habit.rested_at = now();
}

static bool spin(struct lock *lock)
{
    for (uint64_t start = now(); now() - start < SPIN_NS; relax())
        if (!atomic_load_explicit(&lock->held, memory_order_relaxed) && !lock_has_sleepers(lock) &&
            lock_grab(lock))
            return true;
    return false;
}

static void take_next_turn(struct lock *lock)
{
    while (!lock_grab(lock))
        futex(&lock->held, FUTEX_WAIT_PRIVATE, 1, SLEEP_NS);
    lock->claimed = 0;
    futex(&lock->claimed, FUTEX_WAKE_PRIVATE, INT_MAX, 0);
}

static void sleep_for(struct lock *lock)
{
    atomic_fetch_add(&lock->sleepers, 1);
    for (uint64_t start = now(); lock->claimed || !lock_grab(lock);) {
        if (now() - start >= PATIENCE_NS && !atomic_exchange(&lock->claimed, 1)) {
            take_next_turn(lock);
            break;
        }
        futex(lock->claimed ? &lock->claimed : &lock->held, FUTEX_WAIT_PRIVATE, 1, SLEEP_NS);
    }
    atomic_fetch_sub(&lock->sleepers, 1);
}

SLOW_PATH void weir_lock_wait(struct lock *lock)
{
    uint64_t start = now();
    habit.row = start - habit.collided_at < ROW_NS ? habit.row + 1 : 0;
    if (habit.row == ROW)
        rest(start);
    if (!spin(lock))
        sleep_for(lock);
    habit.collided_at = now();
}

SLOW_PATH void weir_lock_wake(struct lock *lock)
{
    futex(&lock->held, FUTEX_WAKE_PRIVATE, 1, 0);
}
