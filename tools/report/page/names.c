#include "tools/report/page/names.h"

#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/error.h"
#include "tools/report/page/history.h"
#include "tools/report/page/ranking.h"

static uint32_t highest_name(const struct history *history)
{
    uint64_t highest = 0;
    for (size_t i = 0; i < history->groups.count; i++)
        highest = max_u64(highest, max_u64(history->groups.items[i].tag, history->groups.items[i].site));
    for (size_t kind = 0; kind < MARK_KINDS; kind++)
        for (size_t i = 0; i < history->marks[kind].count; i++)
            highest = max_u64(highest, history->marks[kind].items[i].name);
    return (uint32_t)highest;
}

static float weight_of(const struct history *history, const struct span *span)
{
    float weight = (float)(span->size + 1);
    if (span_exists_at(span, history->peak))
        return weight * 0x1p40F;
    return span->ended == NEVER ? weight : weight * 0x1p-40F;
}

static void weigh(const struct history *history, float *weights)
{
    for (size_t i = 0; i < history->spans.count; i++) {
        const struct span *span = &history->spans.items[i];
        const struct group *group = &history->groups.items[span->group];
        float weight = weight_of(history, span);
        weights[group->tag] += weight;
        weights[group->site] += weight;
    }
    for (size_t kind = 0; kind < MARK_KINDS; kind++) {
        const struct marks *marks = &history->marks[kind];
        for (size_t i = 0; i < marks->count; i++)
            weights[marks->items[i].name] += i == 0 || i == marks->count - 1 ? INFINITY : 1;
    }
    weights[0] = 0;
}

static weir_status rank(const struct history *history, size_t count, uint32_t **order, size_t *ranked)
{
    float *weights = calloc(count, sizeof *weights);
    if (!weights)
        return WEIR_FAIL_HOST_MEMORY();
    weigh(history, weights);
    weir_status status = weir_rank_by_weight(weights, count, order, ranked);
    free(weights);
    return status;
}

static size_t shortened_length(size_t room)
{
    return min_u64(max_u64(room / 64, 64), 256);
}

static bool keep(struct names *names, struct text text, size_t limit, size_t room)
{
    size_t size = names->texts.size;
    weir_buffer_put_text(&names->texts, text, limit);
    if (names->texts.size > room) {
        names->texts.size = size;
        return false;
    }
    names->shortened |= text.length > limit;
    names->count++;
    return true;
}

static void copy_texts(struct history *history, const struct trace *trace, const uint32_t *order,
                       size_t count, size_t limit, size_t room)
{
    struct names *names = &history->names;
    names->texts.size = names->count = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (!keep(names, weir_text(weir_trace_name(trace, history->device, order[i])), limit, room))
            return;
        names->codes[order[i]] = NAME_FIRST + i;
    }
}

weir_status weir_names_collect(struct history *history, const struct trace *trace, size_t room)
{
    struct names *names = &history->names;
    size_t count = (size_t)highest_name(history) + 1, ranked;
    uint32_t *order;
    names->codes = calloc(count, sizeof *names->codes);
    if (!names->codes)
        return WEIR_FAIL_HOST_MEMORY();
    WEIR_TRY(rank(history, count, &order, &ranked));
    copy_texts(history, trace, order, ranked, EVENT_TEXT_LIMIT, room);
    if (names->count < ranked)
        copy_texts(history, trace, order, ranked, shortened_length(room), room);
    free(order);
    return weir_buffer_status(&names->texts);
}

weir_status weir_names_shrink(struct names *names, size_t room)
{
    if (names->texts.size <= room)
        return WEIR_OK;
    struct names fewer = {.codes = names->codes, .shortened = names->shortened};
    const uint8_t *at = names->texts.bytes;
    while (fewer.count < names->count)
        if (!keep(&fewer, weir_buffer_take_text(&at), shortened_length(room), room))
            break;
    weir_buffer_destroy(&names->texts);
    *names = fewer;
    return weir_buffer_status(&names->texts);
}

uint32_t weir_names_code(const struct names *names, uint32_t name)
{
    if (!name)
        return NAME_NONE;
    uint32_t code = names->codes[name];
    return code && code < NAME_FIRST + names->count ? code : NAME_LEFT_OUT;
}

void weir_names_destroy(struct names *names)
{
    weir_buffer_destroy(&names->texts);
    free(names->codes);
    *names = (struct names){0};
}
