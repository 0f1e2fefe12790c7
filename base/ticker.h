/* One of Weir's own threads (own_thread.h) that calls a function every so often, with no lock held. It does
 * not outlive a fork. */
#ifndef WEIR_BASE_TICKER_H
#define WEIR_BASE_TICKER_H

#include <pthread.h>

#include <weir/status.h>
#include <weir/types.h>

#include "base/own_thread.h"

struct ticker {
    struct lasting_thread thread;
    pthread_mutex_t lock; /* guards the two flags */
    pthread_cond_t changed;
    bool woken, stopping;
    uint64_t period; /* nanoseconds between calls */
    void (*tick)(void *context);
    void *context;
};

weir_status weir_ticker_start(struct ticker *ticker, const char *name, uint64_t period,
                              void (*tick)(void *context), void *context);

/* Brings the next call forward. */
void weir_ticker_wake(struct ticker *ticker);

/* The same, but it never waits for the lock, so it may do nothing. */
void weir_ticker_nudge(struct ticker *ticker);

/* Waits for a call that is running. */
void weir_ticker_stop(struct ticker *ticker);

#endif
