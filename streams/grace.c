#include "streams/grace.h"

#include <string.h>

/* One call may make many temporaries, and makes them on its own stream. */
enum {
    ALLOCATIONS_ON_STREAM = 16,
    ALLOCATIONS_ELSEWHERE = 4
};
#define GRACE_NS UINT64_C(1000000000)

SLOW_PATH struct caller *weir_caller_find(struct callers *callers, pthread_t thread)
{
    for (struct caller *caller = callers->all; caller < callers->all + CALLERS; caller++)
        if (caller->serial && pthread_equal(caller->thread, thread))
            return callers->latest = caller;
    callers->latest = &callers->all[callers->serial++ % CALLERS];
    *callers->latest = (struct caller){thread, callers->serial, 0};
    return callers->latest;
}

void weir_grace_note_graph(struct grace *grace, uint64_t tick, struct lifetime lifetime)
{
    if (!grace->graph_tick) {
        grace->graph_tick = tick;
        grace->for_graphs = lifetime;
    }
    grace->for_graphs.born = min_u64(grace->for_graphs.born, lifetime.born);
    grace->for_graphs.freed = max_u64(grace->for_graphs.freed, lifetime.freed);
}

/* Any thread's allocations on the stream count, since a per-stream cache would have given it the memory. */
static bool is_over(const struct grace *grace, struct batch *batch, weir_driver *driver)
{
    uint64_t on_stream = grace->allocations - batch->on_stream;
    bool one_caller = !batch->mixed && batch->caller->serial == batch->serial;
    uint64_t by_caller = one_caller ? batch->caller->allocations - batch->by_caller : 0;
    if (on_stream >= (grace->nobodys ? ALLOCATIONS_ELSEWHERE : ALLOCATIONS_ON_STREAM) ||
        excess(by_caller, on_stream) >= ALLOCATIONS_ELSEWHERE)
        return true;
    uint64_t now = driver->now(driver);
    if (!batch->seen)
        batch->seen_at = now;
    batch->seen = true;
    return now - batch->seen_at >= GRACE_NS;
}

static void ripen(struct grace *grace, struct batch *batch)
{
    grace->ripe = max_u64(grace->ripe, batch->tick);
    *batch = (struct batch){0};
}

/* Later frees must not share the batch's tick. */
static void close_young(const struct grace *grace, struct clock *clock)
{
    clock->tick += grace->young.tick == clock->tick;
}

static uint64_t coverable(const struct grace *grace)
{
    return grace->graph_tick ? min_u64(grace->ripe, grace->graph_tick - 1) : grace->ripe;
}

bool weir_grace_age(struct grace *grace, struct clock *clock)
{
    if (grace->graph_tick && !weir_graphs_may_use(clock->driver->graphs, grace->for_graphs))
        grace->graph_tick = 0;
    if (grace->old.tick && is_over(grace, &grace->old, clock->driver))
        ripen(grace, &grace->old);
    bool young_is_over = grace->young.tick && is_over(grace, &grace->young, clock->driver);
    if (grace->young.tick && !grace->old.tick) {
        close_young(grace, clock);
        grace->old = grace->young;
        grace->young = (struct batch){0};
        if (young_is_over)
            ripen(grace, &grace->old);
    }
    return coverable(grace) > grace->covered;
}

bool weir_grace_end(struct grace *grace, struct clock *clock)
{
    close_young(grace, clock);
    ripen(grace, &grace->old);
    ripen(grace, &grace->young);
    grace->graph_tick = 0;
    return grace->ripe > grace->covered;
}

/* With no room for another, the newest slides forward, as marks do. */
void weir_grace_cover(struct grace *grace, uint64_t everywhere)
{
    if (coverable(grace) <= grace->covered)
        return;
    grace->covered = coverable(grace);
    grace->cover_count += grace->cover_count < GRACE_COVERS;
    grace->covers[grace->cover_count - 1] = (struct cover){grace->covered, everywhere};
}

void weir_grace_clear(struct grace *grace, struct clock *clock, uint64_t everywhere)
{
    size_t passed = 0;
    while (passed < grace->cover_count && grace->covers[passed].everywhere <= everywhere)
        grace->cleared = grace->covers[passed++].ripe;
    if (!passed)
        return;
    grace->cover_count -= passed;
    memmove(grace->covers, grace->covers + passed, grace->cover_count * sizeof *grace->covers);
    clock->advances++;
}
