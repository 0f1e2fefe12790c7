#include "base/ticker.h"

#include <time.h>

#define SECOND ((uint64_t)1000000000)

/* Gives whether to go on. */
static bool sleep_once(struct ticker *ticker)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    uint64_t nanoseconds = (uint64_t)until.tv_nsec + ticker->period;
    until.tv_sec += (time_t)(nanoseconds / SECOND);
    until.tv_nsec = (long)(nanoseconds % SECOND);
    pthread_mutex_lock(&ticker->lock);
    while (!ticker->woken && !ticker->stopping &&
           pthread_cond_timedwait(&ticker->changed, &ticker->lock, &until) == 0)
        ;
    bool stopping = ticker->stopping;
    ticker->woken = false;
    pthread_mutex_unlock(&ticker->lock);
    return !stopping;
}

static bool sleep_and_tick(void *context)
{
    struct ticker *ticker = context;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL); /* or its lock could be left held */
    bool goes_on = sleep_once(ticker);
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    if (!goes_on)
        return false;
    ticker->tick(ticker->context);
    return true;
}

static void destroy(struct ticker *ticker)
{
    pthread_cond_destroy(&ticker->changed);
    pthread_mutex_destroy(&ticker->lock);
}

weir_status weir_ticker_start(struct ticker *ticker, const char *name, uint64_t period,
                              void (*tick)(void *context), void *context)
{
    *ticker = (struct ticker){.period = period, .tick = tick, .context = context};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&ticker->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&ticker->lock, NULL);
    ticker->thread = (struct lasting_thread){.name = name, .step = sleep_and_tick, .context = ticker};
    weir_status status = weir_lasting_thread_start(&ticker->thread);
    if (status != WEIR_OK)
        destroy(ticker);
    return status;
}

static void raise_flag(struct ticker *ticker, bool *flag)
{
    pthread_mutex_lock(&ticker->lock);
    *flag = true;
    pthread_cond_signal(&ticker->changed);
    pthread_mutex_unlock(&ticker->lock);
}

void weir_ticker_wake(struct ticker *ticker)
{
    raise_flag(ticker, &ticker->woken);
}

void weir_ticker_nudge(struct ticker *ticker)
{
    if (pthread_mutex_trylock(&ticker->lock) != 0)
        return;
    ticker->woken = true;
    pthread_cond_signal(&ticker->changed);
    pthread_mutex_unlock(&ticker->lock);
}

void weir_ticker_stop(struct ticker *ticker)
{
    raise_flag(ticker, &ticker->stopping);
    weir_lasting_thread_join(&ticker->thread);
    destroy(ticker);
}
