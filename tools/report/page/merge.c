#include "tools/report/page/merge.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/error.h"
#include "tools/report/page/buffer.h"
#include "tools/report/page/ranking.h"

static weir_status add_run(const struct merging *merging, struct runs *runs, struct run run)
{
    if (!run.count)
        return WEIR_OK;
    WEIR_TRY(ARRAY_ROOM(runs, 1));
    run.ended = merging->moment + 1;
    runs->items[runs->count++] = run;
    return WEIR_OK;
}

static void absorb(struct run *into, struct run run)
{
    into->size += run.size;
    into->padding += run.padding;
    into->count += run.count;
}

static unsigned series_of_group(const struct merging *merging, uint32_t group)
{
    return series_of(&merging->groups->items[group]);
}

static weir_status add_heaviest(const struct merging *merging, const struct run *sums, const uint32_t *order,
                                size_t count, struct runs *runs)
{
    struct run rest[SERIES_LIMIT] = {0};
    for (size_t i = 0; i < count; i++) {
        struct run run = sums[order[i]];
        run.group = order[i];
        run.born = merging->moment;
        if (i < merging->limit)
            WEIR_TRY(add_run(merging, runs, run));
        else
            absorb(&rest[series_of_group(merging, run.group)], run);
    }
    for (size_t series = 0; series < SERIES_LIMIT; series++) {
        rest[series].group = merging->various[series];
        rest[series].born = merging->moment;
        WEIR_TRY(add_run(merging, runs, rest[series]));
    }
    return WEIR_OK;
}

static weir_status add_sums(const struct merging *merging, struct run *sums, float *weights,
                            struct runs *runs)
{
    for (size_t i = 0; i < merging->spans->count; i++) {
        const struct span *span = &merging->spans->items[i];
        if (span_exists_at(span, merging->moment))
            absorb(&sums[span->group], run_of(span));
    }
    for (size_t i = 0; i < merging->groups->count; i++)
        weights[i] = (float)(sums[i].size + sums[i].count);
    uint32_t *order;
    size_t count;
    WEIR_TRY(weir_rank_by_weight(weights, merging->groups->count, &order, &count));
    weir_status status = add_heaviest(merging, sums, order, count, runs);
    free(order);
    return status;
}

weir_status weir_merge_for_table(const struct merging *merging, struct runs *runs)
{
    struct run *sums = calloc(merging->groups->count, sizeof *sums);
    float *weights = calloc(merging->groups->count, sizeof *weights);
    weir_status status = sums && weights ? add_sums(merging, sums, weights, runs) : no_memory();
    free(sums);
    free(weights);
    return status;
}

static bool join(const struct merging *merging, struct run *run, const struct span *span, uint64_t reach)
{
    unsigned series = series_of_group(merging, span->group);
    uint64_t extent = max_u64(run->extent, end_of(span->address, span->size) - run->address);
    bool one_mapping = series % SPAN_STATES == SPAN_MAPPED && extent == run->size + span->size;
    if (!run->count || (extent > reach && !one_mapping))
        return false;
    absorb(run, run_of(span));
    run->extent = extent;
    run->born = (uint32_t)max_u64(run->born, span->born);
    if (run->group != span->group)
        run->group = merging->various[series];
    return true;
}

/* Stops once runs has more than most. */
static weir_status add_neighbours(const struct merging *merging, uint64_t reach, size_t most,
                                  struct runs *runs)
{
    struct run open[SERIES_LIMIT] = {0};
    for (size_t i = 0; i < merging->spans->count && runs->count <= most; i++) {
        const struct span *span = &merging->spans->items[i];
        if (!span_exists_at(span, merging->moment))
            continue;
        struct run *run = &open[series_of_group(merging, span->group)];
        if (join(merging, run, span, reach))
            continue;
        WEIR_TRY(add_run(merging, runs, *run));
        *run = run_of(span);
    }
    for (size_t series = 0; series < SERIES_LIMIT; series++)
        WEIR_TRY(add_run(merging, runs, open[series]));
    return WEIR_OK;
}

weir_status weir_merge_for_map(const struct merging *merging, struct runs *runs)
{
    size_t before = runs->count, most = before + merging->limit + SERIES_LIMIT;
    for (uint64_t reach = 512;; reach = reach > UINT64_MAX / 4 ? UINT64_MAX : reach * 4) {
        WEIR_TRY(add_neighbours(merging, reach, most, runs));
        if (runs->count <= most)
            return WEIR_OK;
        runs->count = before;
    }
}

static int compare_addresses(const void *first, const void *second)
{
    const struct run *a = first, *b = second;
    return (a->address > b->address) - (a->address < b->address);
}

void weir_runs_sort_by_address(struct runs *runs)
{
    if (runs->count)
        qsort(runs->items, runs->count, sizeof *runs->items, compare_addresses);
}
