#include "tools/report/past.h"

#include "base/bytes.h"

static void merge_windows(struct past *past)
{
    for (size_t i = 0; i < PAST_WINDOWS / 2; i++) {
        struct window first = past->windows[2 * i], second = past->windows[2 * i + 1];
        past->windows[i] = (struct window){first.start, min_u64(first.floor, second.floor),
                                           max_u64(first.ceiling, second.ceiling)};
    }
    past->shift++;
}

void weir_past_note_allocation(struct past *past, const struct totals *now, uint64_t live, uint64_t size)
{
    if (past->allocations >> past->shift == PAST_WINDOWS)
        merge_windows(past);
    struct window *window = &past->windows[past->allocations >> past->shift];
    if (past->allocations == round_down(past->allocations, (uint64_t)1 << past->shift))
        *window = (struct window){*now, live, live};
    window->floor = min_u64(window->floor, live);
    window->ceiling = max_u64(window->ceiling, live + size);
    past->allocations++;
    past->fallen = excess(past->fallen, 1);
}

void weir_past_note_site(struct past *past, struct totals *now, const struct frame *stack)
{
    if (!stack || stack->place == PLACE_LIBRARY)
        return;
    enum place place = stack->place == PLACE_LAYER ? PLACE_MODEL : stack->place;
    now->passes += place != past->place && (past->place == PLACE_SCRIPT || place == PLACE_MODEL);
    now->turns += past->backward && place == PLACE_FORWARD;
    past->backward = place == PLACE_SCRIPT ? past->backward : place == PLACE_BACKWARD;
    past->place = place;
}

static bool survives(const struct past *past, const struct survivor *survivor)
{
    return survivor->death - survivor->birth >= past->allocations / SURVIVOR_PART ||
           (survivor->birth < past->last_oom && survivor->death >= past->last_oom);
}

static void prune(struct past *past)
{
    struct survivor *survivors = past->survivors.items;
    size_t kept = 0;
    for (size_t i = 0; i < past->survivors.count; i++)
        if (survives(past, &survivors[i]))
            survivors[kept++] = survivors[i];
    past->survivors.count = past->survivors_after_pruning = kept;
}

weir_status weir_past_note_free(struct past *past, struct totals *now, const struct trace_block *block)
{
    past->set_up = past->set_up ? past->set_up : past->allocations;
    past->fallen = (past->fallen + 1) % DEEP_FALL;
    now->falls += !past->fallen;
    struct survivor survivor = {block_info_of(block), birth_of(block), past->allocations};
    if (!survives(past, &survivor))
        return WEIR_OK;
    if (past->survivors.count > 2 * past->survivors_after_pruning)
        prune(past);
    return ARRAY_PUSH(&past->survivors, survivor);
}

struct closing {
    struct past *past;
    weir_status status;
};

static void add_if_live(void *context, struct trace_block *block)
{
    struct closing *closing = context;
    struct survivor survivor = {block_info_of(block), birth_of(block), STILL_LIVE};
    if (!block->held && closing->status == WEIR_OK)
        closing->status = ARRAY_PUSH(&closing->past->survivors, survivor);
}

weir_status weir_past_close(struct past *past, const struct names *names)
{
    struct closing closing = {past, WEIR_OK};
    prune(past);
    weir_trace_blocks(names->trace, names->device, add_if_live, &closing);
    return closing.status;
}

/* Sizes that are not small have none, which is 0. */
static uint64_t likeness_of(const struct block_info *info)
{
    return info->requested < MIB ? (uint64_t)info->tag << 32 | info->requested : 0;
}

/* samples maps a likeness to a sampled block, or to disputed. */
static weir_status note_sample(struct table *samples, struct block_info *sample, struct block_info *disputed)
{
    uint64_t likeness = likeness_of(sample);
    const struct block_info *known = weir_table_remove(samples, likeness);
    WEIR_TRY(weir_table_make_room(samples));
    weir_table_put(samples, likeness, known && known->site != sample->site ? disputed : sample);
    return WEIR_OK;
}

weir_status weir_past_spread_sites(struct past *past, uint64_t since)
{
    struct survivor *survivors = past->survivors.items;
    struct table samples = {0};
    struct block_info disputed = {0};
    weir_status status = WEIR_OK;
    for (size_t i = 0; i < past->survivors.count && status == WEIR_OK; i++)
        if (survivors[i].info.site && survivors[i].birth >= since && likeness_of(&survivors[i].info))
            status = note_sample(&samples, &survivors[i].info, &disputed);
    for (size_t i = 0; i < past->survivors.count && samples.count; i++) {
        const struct block_info *sample = weir_table_get(&samples, likeness_of(&survivors[i].info));
        if (sample && !survivors[i].info.site)
            survivors[i].info.site = sample->site;
    }
    weir_table_destroy(&samples);
    return status;
}
