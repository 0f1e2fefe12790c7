/* A lock that is usually held for tens of nanoseconds, and now and then for milliseconds.
 *
 * Taking it is one atomic exchange and leaving it a plain store, where a mutex needs two atomic operations.
 * A waiter spins briefly and then sleeps. Sleepers go before newcomers, and since the store that frees the
 * lock may miss one, they also wake by themselves. Waking is slow, so a sleeper can still be overtaken; after
 * a millisecond it claims the next turn.
 *
 * Handing the lock over moves what it guards between the cores' caches, which costs more than the work done
 * under it. So a thread that does nothing but collide with others stands back for up to a millisecond, and
 * such threads come to take long turns. A zeroed lock is free. */
#ifndef WEIR_BASE_LOCK_H
#define WEIR_BASE_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/hints.h"
#include "base/sanitizers.h"

/* TSan is told that this is a mutex, so that it checks the order in which locks are taken. It then takes the
 * lock's own atomics on trust, except in a file that defines LOCK_UNANNOUNCED, as the lock's test does. */
#ifdef LOCK_UNANNOUNCED
#define ANNOUNCE(call) ((void)0)
#else
#define ANNOUNCE(call) TELL_TSAN(mutex_##call)
#endif

struct lock {
    atomic_uint held, sleepers, claimed;
};

void weir_lock_wait(struct lock *lock);
void weir_lock_wake(struct lock *lock);

static inline bool lock_grab(struct lock *lock)
{
    return !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
}

static inline bool lock_try(struct lock *lock)
{
    ANNOUNCE(pre_lock(lock, __tsan_mutex_try_lock));
    bool taken = lock_grab(lock);
    ANNOUNCE(post_lock(lock, __tsan_mutex_try_lock | (taken ? 0 : __tsan_mutex_try_lock_failed), 0));
    return taken;
}

static inline bool lock_has_sleepers(const struct lock *lock)
{
    return atomic_load_explicit(&lock->sleepers, memory_order_relaxed) != 0;
}

static inline void lock_take(struct lock *lock)
{
    ANNOUNCE(pre_lock(lock, 0));
    if (UNLIKELY(lock_has_sleepers(lock) || !lock_grab(lock)))
        weir_lock_wait(lock);
    ANNOUNCE(post_lock(lock, 0, 0));
}

/* Once it is free, the lock may be destroyed, so it is not read again. */
static inline void lock_leave(struct lock *lock)
{
    ANNOUNCE(pre_unlock(lock, 0));
    bool wanted = lock_has_sleepers(lock);
    atomic_store_explicit(&lock->held, 0, memory_order_release);
    if (UNLIKELY(wanted))
        weir_lock_wake(lock);
    ANNOUNCE(post_unlock(lock, 0));
}

#endif
