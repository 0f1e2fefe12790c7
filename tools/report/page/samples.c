#include "tools/report/page/samples.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"

enum pick {
    PICK_NONE,
    PICK_SAMPLE,
    PICK_VITAL
};

enum {
    PICKS_A_STRETCH = 5
};

struct sampler {
    const struct history *history;
    size_t moments, stretch;
    uint64_t *values; /* one a moment, and one more for what never ends */
    uint8_t *picks;
};

static size_t ending(const struct sampler *sampler, const struct span *span)
{
    return min_u64(span->ended, sampler->moments);
}

/* states has a bit for each that counts. */
static void measure_bytes(struct sampler *sampler, unsigned states)
{
    const struct history *history = sampler->history;
    memset(sampler->values, 0, (sampler->moments + 1) * sizeof *sampler->values);
    for (size_t i = 0; i < history->spans.count; i++) {
        const struct span *span = &history->spans.items[i];
        if (states >> history->groups.items[span->group].state & 1) {
            sampler->values[span->born] += span->size;
            sampler->values[ending(sampler, span)] -= span->size;
        }
    }
    for (size_t i = 1; i < sampler->moments; i++)
        sampler->values[i] += sampler->values[i - 1];
}

static void measure_durations(struct sampler *sampler)
{
    const uint8_t *at = sampler->history->times.bytes;
    for (size_t i = 0; i + 1 < sampler->moments; i++)
        sampler->values[i] = weir_buffer_take(&at);
    sampler->values[sampler->moments - 1] = 0;
}

static void pick_extremes(struct sampler *sampler, bool least_too)
{
    for (size_t start = 0; start < sampler->moments; start += sampler->stretch) {
        size_t most = start, least = start, end = min_u64(start + sampler->stretch, sampler->moments);
        for (size_t i = start; i < end; i++) {
            if (sampler->values[i] > sampler->values[most])
                most = i;
            if (sampler->values[i] < sampler->values[least])
                least = i;
        }
        sampler->picks[most] = sampler->picks[least_too ? least : most] = PICK_SAMPLE;
    }
}

static void pick_vital(struct sampler *sampler)
{
    const struct history *history = sampler->history;
    sampler->picks[history->peak] = sampler->picks[history->steps] = PICK_VITAL;
    for (size_t kind = 0; kind < MARK_WAIT; kind++) {
        const struct marks *marks = &history->marks[kind];
        if (marks->count)
            sampler->picks[marks->items[0].step] = sampler->picks[marks->items[marks->count - 1].step] =
                PICK_VITAL;
    }
}

static void pick(struct sampler *sampler)
{
    const struct history *history = sampler->history;
    sampler->picks[0] = PICK_SAMPLE;
    measure_bytes(sampler, 1U << SPAN_LIVE);
    pick_extremes(sampler, true);
    if (history->has_state[SPAN_HELD]) {
        measure_bytes(sampler, 1U << SPAN_LIVE | 1U << SPAN_HELD);
        pick_extremes(sampler, false);
    }
    if (history->has_state[SPAN_MAPPED]) {
        measure_bytes(sampler, 1U << SPAN_MAPPED);
        pick_extremes(sampler, false);
    }
    if (history->duration) {
        measure_durations(sampler);
        pick_extremes(sampler, false);
    }
    pick_vital(sampler);
}

/* Makes each moment's value the first sample that is not before it, and gives their count. */
static size_t number_picks(struct sampler *sampler)
{
    size_t count = 0;
    for (size_t i = 0; i < sampler->moments; i++) {
        sampler->values[i] = count;
        count += sampler->picks[i] != PICK_NONE;
    }
    return sampler->values[sampler->moments] = count;
}

static void fill_times(const struct sampler *sampler, struct sample *items)
{
    const uint8_t *at = sampler->history->times.bytes;
    uint64_t time = 0;
    for (uint32_t i = 0; i < sampler->moments; i++) {
        time += i ? weir_buffer_take(&at) : 0;
        if (sampler->picks[i])
            *items++ = (struct sample){.moment = i, .vital = sampler->picks[i] == PICK_VITAL, .time = time};
    }
}

static void fill_bytes(const struct sampler *sampler, struct sample *items, size_t count)
{
    const struct history *history = sampler->history;
    for (size_t i = 0; i < history->spans.count; i++) {
        const struct span *span = &history->spans.items[i];
        unsigned series = series_of(&history->groups.items[span->group]);
        items[sampler->values[span->born]].bytes[series] += span->size;
        items[sampler->values[ending(sampler, span)]].bytes[series] -= span->size;
    }
    for (size_t i = 1; i < count; i++) {
        for (size_t series = 0; series < SERIES_LIMIT; series++)
            items[i].bytes[series] += items[i - 1].bytes[series];
        for (size_t series = SPAN_LIVE; series < SERIES_LIMIT; series += SPAN_STATES)
            items[i].live += items[i].bytes[series];
    }
}

static weir_status sample(struct sampler *sampler, struct samples *samples)
{
    pick(sampler);
    samples->count = number_picks(sampler);
    samples->items = calloc(samples->count + 1, sizeof *samples->items);
    if (!samples->items)
        return WEIR_FAIL_HOST_MEMORY();
    fill_times(sampler, samples->items);
    fill_bytes(sampler, samples->items, samples->count);
    return WEIR_OK;
}

weir_status weir_samples_take(const struct history *history, size_t limit, struct samples *samples)
{
    size_t moments = (size_t)history->steps + 1;
    struct sampler sampler = {.history = history,
                              .moments = moments,
                              .stretch = moments / max_u64(limit / PICKS_A_STRETCH, 1) + 1,
                              .values = calloc(moments + 1, sizeof(uint64_t)),
                              .picks = calloc(moments, 1)};
    weir_status status = sampler.values && sampler.picks ? sample(&sampler, samples) : no_memory();
    free(sampler.values);
    free(sampler.picks);
    return status;
}

static size_t most_live(const struct samples *samples, size_t start, size_t end)
{
    size_t most = start;
    for (size_t i = start; i < end; i++)
        if (samples->items[i].live > samples->items[most].live)
            most = i;
    return most;
}

weir_status weir_samples_choose(const struct samples *samples, size_t count, struct moments *moments)
{
    size_t stretch = count ? (samples->count + count - 1) / count : samples->count;
    moments->count = 0;
    for (size_t start = 0; start < samples->count; start += stretch) {
        size_t end = min_u64(start + stretch, samples->count);
        size_t most = count ? most_live(samples, start, end) : end;
        for (size_t i = start; i < end; i++) {
            if (i != most && !samples->items[i].vital)
                continue;
            WEIR_TRY(ARRAY_ROOM(moments, 1));
            moments->items[moments->count++] = samples->items[i].moment;
        }
    }
    return WEIR_OK;
}
