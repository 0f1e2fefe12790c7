#include "sim/runs.h"

#include <stdlib.h>
#include <string.h>

static void free_run(void *run)
{
    free(((struct sim_run *)run)->readers.items);
    free(run);
}

/* Enters a copy of model, with readers of its own. */
static struct sim_run *add_run(weir_sim *sim, struct sim_runs *runs, struct sim_run model)
{
    struct sim_run *run = weir_sim_calloc(sim, sizeof *run);
    if (!run)
        return NULL;
    size_t bytes = model.readers.count * sizeof(struct sim_use);
    *run = model;
    run->readers.items = bytes ? weir_sim_calloc(sim, bytes) : NULL;
    if (run->readers.items)
        memcpy(run->readers.items, model.readers.items, bytes);
    if (sim->starved || !spans_insert(sim, &runs->tree, &run->span)) {
        free_run(run);
        return NULL;
    }
    return run;
}

/* Returns the part from offset on. */
static struct sim_run *split(weir_sim *sim, struct sim_runs *runs, struct sim_run *run, uint64_t offset)
{
    struct sim_run rest = *run;
    rest.span.start = offset;
    run->span.end = offset;
    struct sim_run *added = add_run(sim, runs, rest);
    if (!added)
        run->span.end = rest.span.end;
    return added;
}

static bool same_use(struct sim_use a, struct sim_use b)
{
    return a.lane == b.lane && a.tick == b.tick;
}

static bool same_state(const struct sim_run *a, const struct sim_run *b)
{
    if (a->value != b->value || !same_use(a->writer, b->writer) || a->readers.count != b->readers.count)
        return false;
    for (size_t i = 0; i < a->readers.count; i++)
        if (!same_use(a->readers.items[i], b->readers.items[i]))
            return false;
    return true;
}

/* Returns the run that ends where right did. left may be NULL. */
static struct sim_run *join(struct sim_runs *runs, struct sim_run *left, struct sim_run *right)
{
    if (!left || !same_state(left, right))
        return right;
    spans_remove(&runs->tree, &right->span);
    left->span.end = right->span.end;
    free_run(right);
    return left;
}

/* The run that starts at span's start and ends within it. */
static struct sim_run *isolate_first(weir_sim *sim, struct sim_runs *runs, struct sim_span span)
{
    struct sim_run *run = spans_at(&runs->tree, span.start);
    if (!run)
        run = add_run(sim, runs, (struct sim_run){.span = {0, runs->size}, .value = runs->first_value});
    if (run && run->span.start < span.start)
        run = split(sim, runs, run, span.start);
    if (run && run->span.end > span.end && !split(sim, runs, run, span.end))
        return NULL;
    return run;
}

void weir_sim_runs_update(weir_sim *sim, struct sim_runs *runs, struct sim_span span, sim_run_visitor change,
                          void *context)
{
    struct sim_run *previous = NULL;
    while (span.start < span.end) {
        struct sim_run *run = isolate_first(sim, runs, span);
        if (!run)
            return;
        if (!previous && span.start)
            previous = spans_at(&runs->tree, span.start - 1);
        change(sim, run, context);
        previous = join(runs, previous, run);
        span.start = previous->span.end;
    }
    struct sim_run *next = spans_at(&runs->tree, span.end);
    if (next)
        join(runs, previous, next);
}

uint32_t weir_sim_runs_value(const struct sim_runs *runs, uint64_t offset, uint64_t *end)
{
    const struct sim_run *run = spans_at(&runs->tree, offset);
    *end = run ? run->span.end : runs->size;
    return run ? run->value : runs->first_value;
}

void weir_sim_runs_destroy(struct sim_runs *runs)
{
    tdestroy(runs->tree, free_run);
    runs->tree = NULL;
}
