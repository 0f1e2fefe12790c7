/* Has the job's publisher follow the driven clock. Its thread looks at that clock often, and makes a round
 * when the period has passed there or it has been woken. A round lasts until its probes have ended or are
 * stuck. */
#include <stdlib.h>
#include <unistd.h>

#include "live/probe.h"
#include "tests/live/clock.h"
#include "tests/live/job.h"

weir_status real_start(struct ticker *ticker, const char *name, uint64_t period, void (*tick)(void *),
                       void *context) __asm__("__real_weir_ticker_start");
weir_status driven_start(struct ticker *ticker, const char *name, uint64_t period, void (*tick)(void *),
                         void *context) __asm__("__wrap_weir_ticker_start");
void real_wake(struct ticker *ticker) __asm__("__real_weir_ticker_wake");
void noted_wake(struct ticker *ticker) __asm__("__wrap_weir_ticker_wake");
weir_status real_probe(struct live_probe *probe) __asm__("__real_weir_live_probe_start");
weir_status awaited_probe(struct live_probe *probe) __asm__("__wrap_weir_live_probe_start");

/* A job has no other ticker. */
static struct {
    struct follower *follower;
    void (*tick)(void *context);
    uint64_t period, due;
    atomic_bool woken;
    struct live_probe *_Atomic probe; /* the latest */
} publisher;

static void follow_clock(void *context)
{
    uint64_t now = driven_clock()->now;
    publisher.follower->thread = gettid();
    if (atomic_exchange(&publisher.woken, false) || now >= publisher.due) {
        publisher.tick(context);
        publisher.due = now + publisher.period;
    }
    publisher.follower->reached = now;
}

weir_status driven_start(struct ticker *ticker, const char *name, uint64_t period, void (*tick)(void *),
                         void *context)
{
    struct driven_clock *clock = driven_clock();
    if (!clock)
        return real_start(ticker, name, period, tick, context);
    size_t at = clock->follower_count++;
    if (at >= MOST_FOLLOWERS)
        abort();
    publisher.follower = &clock->followers[at];
    publisher.tick = tick;
    publisher.period = period;
    publisher.due = clock->now + period;
    MUST(real_start(ticker, name, 2 * LIVE_MILLISECOND, follow_clock, context));
    while (!publisher.follower->thread)
        usleep(CLOCK_NAP_US);
    return WEIR_OK;
}

void noted_wake(struct ticker *ticker)
{
    publisher.woken = true;
    real_wake(ticker);
}

weir_status awaited_probe(struct live_probe *probe)
{
    publisher.probe = probe;
    MUST(real_probe(probe));
    while (driven_clock() && !(probe->done && publisher.woken) && !question_is_stuck())
        usleep(CLOCK_NAP_US);
    return WEIR_OK;
}

/* A job sleeps to wait for another of its threads. Time passes only if it waits in vain, for a stuck probe.
 */
void driven_sleep(uint64_t nanoseconds)
{
    machine_sleep(nanoseconds);
    if (driven_clock() && question_is_stuck() && publisher.probe->cancelled)
        driven_clock()->now += nanoseconds;
}
