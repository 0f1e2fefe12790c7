#include "tools/report/leak.h"

#include "base/bytes.h"

enum {
    PARTS = 6,
    BEATS = 64,
    STARTS = 4,    /* each an eighth of the run later */
    LAST_PART = 8, /* of a run that died: a leak is also sought in its last half, quarter and so on */
    LEAST_ALLOCATIONS = 16,
    MOST_LAYERS = 128,
    LONGEST_LAYER = 256 /* in allocations */
};

#define LEAST_LEAK (64 * KIB)
#define LEAST_REPLACED_GROWTH (16 * MIB)
#define LONGEST_PASS (30 * NS_A_SECOND)

/* The allocations from start to before end. */
struct span {
    uint64_t start, end;
};

/* What a group kept from each part of a span. */
struct intake {
    uint64_t bytes[PARTS], blocks;
    uint64_t places[PLACES]; /* the bytes from each. What a library makes outside a pass counts as its own */
    uint64_t beats;          /* bit n: it kept a block from that one of the span's BEATS slices */
};

/* What a group kept from each span that is tried, what it dropped after a fifth of the run, and what it
 * freed after a shorter part of it. */
struct suspect {
    struct group_key key;
    struct intake intakes[STARTS];
    uint64_t dropped, freed;
    uint64_t dropped_lately; /* in the last part, or after it */
    uint64_t set_up;         /* the blocks that it kept from before the trace, or its first free */
};

struct search {
    struct past *past;
    const struct names *names;
    struct summary *summary;
    struct survivor *survivors;
    struct span spans[STARTS];
    struct suspect everything;
    uint64_t length;       /* of the run, in allocations */
    uint64_t kept_if_past; /* a block that died later counts as kept */
    bool late;             /* the spans cover only the run's end, so only the plainest signs count */
};

/* A span, with its parts taken width at a time. A run of a few steps has none in some single parts. */
struct view {
    size_t attempt, width;
};

/* Ways to group blocks, in the order tried. A stack may leak through a helper whose other callers do not, and
 * the later ways find a leak whose tags or sizes keep changing. */
enum grouping {
    BY_NAME,
    BY_STACK,
    BY_SITE,
    BY_TAG,
    BY_SIZE,
    ALL_TOGETHER,
    GROUPINGS
};

static bool key_by(const struct search *search, enum grouping grouping, const struct block_info *info,
                   struct group_key *key)
{
    struct group_key named = key_of(search->names, info);
    const struct group_key keys[GROUPINGS] = {
        [BY_NAME] = named,
        [BY_STACK] = {.tag = info->site ? info->tag : 0, .site = info->site},
        [BY_SITE] = {.site = named.site},
        [BY_TAG] = {.tag = info->tag},
        [BY_SIZE] = {.size = info->requested}};
    *key = keys[grouping];
    return info->size && (key->size || key->tag || key->site || grouping == ALL_TOGETHER);
}

static bool is_in(const struct search *search, const struct survivor *survivor, enum grouping grouping,
                  struct group_key group)
{
    struct group_key key;
    return key_by(search, grouping, &survivor->info, &key) && same_key(key, group);
}

static size_t slice_of(struct span span, uint64_t allocation, size_t slices)
{
    return (allocation - span.start) * slices / (span.end - span.start);
}

static uint64_t start_of_part(struct span span, size_t part)
{
    return span.start + ((span.end - span.start) * part + PARTS - 1) / PARTS;
}

static bool is_kept(const struct search *search, const struct survivor *survivor)
{
    return survivor->death > search->kept_if_past;
}

static bool kept_from(const struct search *search, const struct survivor *survivor, struct span span)
{
    return is_kept(search, survivor) && survivor->birth >= span.start && survivor->birth < span.end;
}

/* One call of PyTorch's, such as an optimizer's step, loops out of sight as a pass does. Its temporaries have
 * the stack of what it keeps. */
static enum place place_of(const struct search *search, const struct block_info *info)
{
    struct site site = site_of(search->names, info->site);
    if (!site.stack)
        return info->tag ? PLACE_SCRIPT : PLACE_LIBRARY;
    if (site.temporaries > past_window(search->past, search->length - 1)->start.allocated / 3)
        return PLACE_FORWARD;
    return site.stack->place == PLACE_SCRIPT && site.stack->library ? PLACE_LIBRARY : site.stack->place;
}

static void note_survivor(const struct search *search, const struct survivor *survivor,
                          struct suspect *suspect)
{
    uint64_t size = survivor->info.size;
    if (is_kept(search, survivor)) {
        suspect->set_up += size && survivor->birth < max_u64(search->past->set_up, search->past->earlier);
    } else if (search->late || survivor->death - survivor->birth > search->length / 5) {
        suspect->dropped += size;
        suspect->dropped_lately += survivor->death >= start_of_part(search->spans[0], PARTS - 1) ? size : 0;
    } else {
        suspect->freed += size;
    }
    for (size_t i = 0; i < STARTS; i++) {
        struct span span = search->spans[i];
        struct intake *intake = &suspect->intakes[i];
        if (!kept_from(search, survivor, span))
            continue;
        size_t part = slice_of(span, survivor->birth, PARTS);
        intake->bytes[part] += size;
        intake->places[place_of(search, &survivor->info)] += size;
        intake->beats |= (uint64_t)1 << slice_of(span, survivor->birth, BEATS);
        intake->blocks++;
    }
}

static struct intake intake_of(const struct suspect *suspect, struct view view)
{
    struct intake intake = suspect->intakes[view.attempt];
    for (size_t i = 0; view.width > 1 && i < PARTS; i += 2)
        intake.bytes[i] = intake.bytes[i + 1] = (intake.bytes[i] + intake.bytes[i + 1]) / 2;
    return intake;
}

/* Whether the time since the latest block is about as long as a wait between blocks, or shorter. */
static bool goes_on(uint64_t beats)
{
    unsigned since = BEATS - 1 - log2_floor(beats), longest = 0;
    for (uint64_t waits = ~beats & (UINT64_MAX >> since) & -(beats & -beats); waits; waits &= waits >> 1)
        longest++;
    return since <= longest + longest / 4 + 1;
}

static uint64_t sum_of(const uint64_t *parts)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < PARTS; i++)
        sum += parts[i];
    return sum;
}

static int compare_numbers(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

/* The median part: the first may hold some warm-up, and the last a step that was under way. */
static uint64_t typical_of(const uint64_t *parts)
{
    uint64_t sorted[PARTS];
    memcpy(sorted, parts, sizeof sorted);
    qsort(sorted, PARTS, sizeof *sorted, compare_numbers);
    return sorted[(PARTS - 1) / 2];
}

static bool fills_every_part(const uint64_t *parts)
{
    uint64_t typical = typical_of(parts);
    for (size_t i = 0; i < PARTS; i++)
        if (!parts[i] || parts[i] < typical / 4)
            return false;
    return true;
}

static bool fades(const uint64_t *parts)
{
    return parts[PARTS - 2] + parts[PARTS - 1] < (parts[1] + parts[2]) / 2;
}

static struct span part_of(struct span span, size_t part, size_t width)
{
    part -= part % width;
    return (struct span){start_of_part(span, part), start_of_part(span, part + width)};
}

static struct window extremes_of(const struct search *search, struct span span)
{
    const struct past *past = search->past;
    const struct window *window = past_window(past, span.start);
    struct window extremes = *window;
    for (; window <= past_window(past, span.end - 1); window++) {
        extremes.floor = min_u64(extremes.floor, window->floor);
        extremes.ceiling = max_u64(extremes.ceiling, window->ceiling);
    }
    return extremes;
}

static struct totals travel_in(const struct past *past, struct span span)
{
    const struct totals *from = &past_window(past, span.start)->start;
    const struct totals *to = &past_window(past, span.end)->start;
    return (struct totals){.time = to->time - from->time,
                           .events = to->events - from->events,
                           .passes = to->passes - from->passes,
                           .turns = to->turns - from->turns,
                           .falls = to->falls - from->falls,
                           .allocated = to->allocated - from->allocated};
}

/* How the parts of a span compare. */
struct rhythm {
    uint64_t drift; /* of the floor, less what is kept */
    uint64_t least_tooth, most_tooth;
    uint64_t typical_time;
    bool passes, turns, falls; /* in every part */
};

static struct rhythm rhythm_of(const struct search *search, struct view view, const uint64_t *kept)
{
    struct rhythm rhythm = {.least_tooth = UINT64_MAX, .passes = true, .turns = true, .falls = true};
    uint64_t lowest = UINT64_MAX, highest = 0, to_come = sum_of(kept), times[PARTS];
    for (size_t part = 0; part < PARTS; to_come -= kept[part++]) {
        struct span span = part_of(search->spans[view.attempt], part, view.width);
        struct window extremes = extremes_of(search, span);
        struct totals travel = travel_in(search->past, span);
        lowest = min_u64(lowest, extremes.floor + to_come);
        highest = max_u64(highest, extremes.floor + to_come);
        rhythm.least_tooth = min_u64(rhythm.least_tooth, extremes.ceiling - extremes.floor);
        rhythm.most_tooth = max_u64(rhythm.most_tooth, extremes.ceiling - extremes.floor);
        rhythm.passes &= travel.passes > 0;
        rhythm.turns &= travel.turns > 0;
        rhythm.falls &= travel.falls > 0;
        times[part] = travel.time;
    }
    rhythm.drift = highest - lowest;
    rhythm.typical_time = typical_of(times);
    return rhythm;
}

static enum place main_place(const struct intake *intake)
{
    enum place most = 0;
    for (enum place place = 0; place < PLACES; place++)
        most = intake->places[place] > intake->places[most] ? place : most;
    return most;
}

/* Each layer has weights, so a pass repeats no more often than the job has those. A step uses all of them,
 * and so makes about as many allocations. */
static bool fits_the_weights(const struct search *search, const struct suspect *suspect, struct view view)
{
    struct span span = search->spans[view.attempt];
    uint64_t weights = search->everything.set_up - suspect->set_up,
             blocks = suspect->intakes[view.attempt].blocks;
    return blocks <= weights && (span.end - span.start) / blocks < weights / 2;
}

/* The layers of one pass repeat as the steps of a job do. Whole stacks tell them apart: a step enters the
 * model anew. Failing that, a pass is over soon, its layers are few and short and have few temporaries, and
 * it keeps a good part of what it allocates. Without any of those signs only a regular run counts, and not if
 * it may begin or end inside a pass. */
static bool looks_like_a_loop(const struct search *search, enum grouping grouping,
                              const struct suspect *suspect, struct view view)
{
    const struct summary *summary = search->summary;
    struct span span = search->spans[view.attempt];
    struct totals travel = travel_in(search->past, span);
    struct intake intake = intake_of(suspect, view), all = intake_of(&search->everything, view);
    struct rhythm rhythm = rhythm_of(search, view, all.bytes);
    uint64_t kept = typical_of(all.bytes);
    double churn = travel.allocated / ((double)kept * (double)PARTS);
    bool stacks = search->names->has_stacks, whole_stacks = stacks || summary->facts.kind == TRACE_SNAPSHOT;
    enum place place = main_place(&intake);
    bool in_pass = place >= PLACE_MODEL, many_steps = view.width == 1;
    bool lasting = churn >= 2 && rhythm.typical_time >= LONGEST_PASS / PARTS;
    bool sparse = many_steps && churn >= 256 && !(in_pass && stacks);
    bool has_steps =
        stacks ? rhythm.passes
               : (rhythm.turns && place != PLACE_BACKWARD) || (rhythm.passes && whole_stacks && !in_pass);
    if (search->late)
        return has_steps && sum_of(intake.bytes) >= summary->oom.state.all.live / 20;
    if (has_steps || (many_steps && lasting) || (sparse && churn >= 1024 && intake.blocks >= 32))
        return true;
    /* Sites that do not each pile up may only follow one another, as a first step's phases do. */
    bool mixes_sites = grouping > BY_SITE && search->names->sites.count;
    if (!sparse && (mixes_sites || (!stacks && fits_the_weights(search, suspect, view))))
        return false;
    if (rhythm.drift > rhythm.least_tooth / 4 + kept * view.width ||
        rhythm.most_tooth / 8 > rhythm.least_tooth)
        return false;
    bool long_steps =
        span.end - span.start > intake.blocks * LONGEST_LAYER && (many_steps || view.attempt == 0);
    bool many_blocks = many_steps && intake.blocks > (in_pass ? 8 * MOST_LAYERS : MOST_LAYERS);
    if (churn >= 8 && (sparse || long_steps || many_blocks))
        return true;
    if (rhythm.most_tooth / 2 > rhythm.least_tooth)
        return false;
    bool from_the_start = !summary->mid_run && !summary->facts.skipped_frees;
    if (rhythm.falls && place <= PLACE_MODEL && suspect->freed < sum_of(intake.bytes) / 4 &&
        (stacks || from_the_start))
        return true;
    if (summary->oom.count)
        return churn >= 3 && place == PLACE_SCRIPT && (whole_stacks || !travel.passes);
    return churn >= 8 && many_steps && view.attempt == 0 && !summary->facts.skipped_frees &&
           (!in_pass || (rhythm.falls && !whole_stacks));
}

static bool outweighs(const struct growth *a, const struct growth *b)
{
    return a->kind != b->kind ? a->kind < b->kind : a->share.bytes > b->share.bytes;
}

/* Of a site's stacks, those that kept blocks from both halves of a span, since the others are of the first
 * step or the last; or, if there are none, all of them. */
static weir_status list_stacks(const struct search *search, enum grouping grouping, struct group_key group,
                               struct span span, struct groups stacks[static 2], share_array *parts)
{
    struct groups *all = &stacks[0], *early = &stacks[1];
    for (size_t i = 0; i < search->past->survivors.count; i++) {
        const struct survivor *survivor = &search->survivors[i];
        struct group_key stack = {group.size, group.tag, group.site ? survivor->info.site : 0};
        if (!kept_from(search, survivor, span) || !is_in(search, survivor, grouping, group))
            continue;
        WEIR_TRY(weir_groups_add(all, stack, survivor->info.size));
        if (slice_of(span, survivor->birth, 2) == 0)
            WEIR_TRY(weir_groups_add(early, stack, survivor->info.size));
    }
    for (int any = 0; any < 2 && !parts->count; any++)
        for (size_t i = 0; i < all->all.count; i++) {
            const struct group *stack = all->all.items + i, *at_first = weir_groups_find(early, stack->key);
            struct share part;
            if (!any && (!at_first || at_first->blocks == stack->blocks))
                continue;
            WEIR_TRY(weir_share_of(search->names, stack, &part));
            WEIR_TRY(ARRAY_PUSH(parts, part));
        }
    return WEIR_OK;
}

/* The rows that make up a group: one for each caller with a quarter of it. */
static weir_status list_rows(const struct search *search, enum grouping grouping, struct group_key group,
                             struct span span, share_array *rows)
{
    struct groups stacks[2] = {0};
    share_array parts = {0};
    weir_status status = list_stacks(search, grouping, group, span, stacks, &parts);
    if (status == WEIR_OK)
        status = weir_shares_fold(&parts, 4, 4, rows);
    weir_groups_clear(&stacks[0]);
    weir_groups_clear(&stacks[1]);
    free(parts.items);
    return status;
}

static void report(struct search *search, enum growth_kind kind, struct share share, struct span span)
{
    struct totals travel = travel_in(search->past, span);
    struct growth growth = {kind, share, travel.time, travel.events};
    KEEP_HEAVIEST(search->summary->growths, search->summary->growth_count, MOST_LEAKS, growth, outweighs);
}

/* A block that has been accounted for has size 0. */
static weir_status account_for(struct search *search, enum grouping grouping, const struct suspect *suspect,
                               size_t attempt, enum growth_kind kind)
{
    share_array rows = {0};
    weir_status status = list_rows(search, grouping, suspect->key, search->spans[attempt], &rows);
    for (size_t i = 0; i < rows.count; i++)
        if (!i || rows.items[i].bytes >= LEAST_LEAK)
            report(search, kind, rows.items[i], search->spans[attempt]);
    free(rows.items);
    for (size_t i = 0; i < search->past->survivors.count; i++)
        if (is_in(search, &search->survivors[i], grouping, suspect->key))
            search->survivors[i].info.size = 0;
    return status;
}

/* Whether blocks from before its first are freed all along, as activations are while gradients take their
 * place. */
static bool takes_the_place_of_others(const struct search *search, struct span span,
                                      const struct intake *intake)
{
    uint64_t freed[PARTS] = {0};
    span.start += (span.end - span.start) * (uint64_t)__builtin_ctzll(intake->beats) / BEATS;
    for (size_t i = 0; i < search->past->survivors.count; i++) {
        const struct survivor *survivor = &search->survivors[i];
        if (survivor->birth < span.start && survivor->death >= span.start && survivor->death < span.end)
            freed[slice_of(span, survivor->death, PARTS)] += survivor->info.size;
    }
    size_t parts = 0;
    for (size_t i = 0; i < PARTS; i++)
        parts += freed[i] > typical_of(intake->bytes) / 128;
    return parts >= PARTS - 1;
}

/* Finds the first span that the group fills, and says whether it piles up there. */
static bool piles_up(const struct search *search, const struct suspect *suspect, struct view *view)
{
    for (; view->attempt < STARTS; view->attempt++) {
        struct intake intake = intake_of(suspect, *view);
        if (!fills_every_part(intake.bytes))
            continue;
        uint64_t steady = typical_of(intake.bytes) * PARTS;
        return !fades(intake.bytes) && steady >= LEAST_LEAK && suspect->dropped < steady / 4 / view->width &&
               suspect->dropped_lately < typical_of(intake.bytes) / 2 &&
               (view->width == 1 || goes_on(intake.beats)) &&
               !takes_the_place_of_others(search, search->spans[view->attempt], &intake);
    }
    return false;
}

static weir_status judge(struct search *search, enum grouping grouping, const struct suspect *suspect)
{
    size_t unclear = STARTS;
    for (size_t width = 1; width <= (grouping <= BY_STACK ? 2 : 1); width++) {
        struct view view = {0, width};
        if (!piles_up(search, suspect, &view))
            continue;
        if (looks_like_a_loop(search, grouping, suspect, view))
            return account_for(search, grouping, suspect, view.attempt, GROWTH_LEAK);
        unclear = width == 1 && !search->late ? view.attempt : unclear;
    }
    return unclear < STARTS ? account_for(search, grouping, suspect, unclear, GROWTH_UNCLEAR) : WEIR_OK;
}

static weir_status find_largest(const struct search *search, enum grouping grouping, struct span span,
                                uint64_t least_blocks, struct group *largest, size_t *count)
{
    struct groups groups = {0};
    weir_status status = WEIR_OK;
    for (size_t i = 0; i < search->past->survivors.count && status == WEIR_OK; i++) {
        const struct survivor *survivor = &search->survivors[i];
        struct group_key key;
        if (kept_from(search, survivor, span) && key_by(search, grouping, &survivor->info, &key))
            status = weir_groups_add(&groups, key, survivor->info.size);
    }
    *count = weir_groups_largest(&groups, least_blocks, largest, MOST_SHARES);
    weir_groups_clear(&groups);
    return status;
}

static weir_status try_grouping(struct search *search, enum grouping grouping)
{
    struct group largest[MOST_SHARES];
    struct suspect suspects[MOST_SHARES];
    size_t count;
    WEIR_TRY(find_largest(search, grouping, search->spans[0], PARTS / 2, largest, &count));
    for (size_t i = 0; i < count; i++)
        suspects[i] = (struct suspect){.key = largest[i].key};
    for (size_t at = 0; count && at < search->past->survivors.count; at++) {
        struct group_key key;
        if (!key_by(search, grouping, &search->survivors[at].info, &key))
            continue;
        for (size_t i = 0; i < count; i++)
            if (same_key(key, suspects[i].key))
                note_survivor(search, &search->survivors[at], &suspects[i]);
    }
    for (size_t i = 0; i < count; i++)
        WEIR_TRY(judge(search, grouping, &suspects[i]));
    return WEIR_OK;
}

static uint64_t kept_bytes(const struct search *search, struct span span, bool still_live)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < search->past->survivors.count; i++) {
        const struct survivor *survivor = &search->survivors[i];
        if (kept_from(search, survivor, span) && (survivor->death == STILL_LIVE) == still_live)
            bytes += survivor->info.size;
    }
    return bytes;
}

/* A job that ends frees what it leaked, along with what it began with. A cache is dropped alone; but so is a
 * leak, if cycles keep the model alive, so in a long job that ended the doubt goes the other way. */
static bool ends_in_teardown(const struct search *search)
{
    const struct summary *summary = search->summary;
    bool ended = summary->facts.kind == TRACE_RECORDING && !summary->facts.cut_short;
    if (ended && travel_in(search->past, search->spans[0]).time >= LONGEST_PASS)
        return true;
    struct span warm_up = {0, search->spans[0].start};
    uint64_t freed = kept_bytes(search, warm_up, false), left = kept_bytes(search, warm_up, true);
    uint64_t later = kept_bytes(search, search->spans[0], false);
    /* Steady growth has this much of its own in the warm-up. */
    uint64_t of_growth = later / 5;
    bool had_a_base = freed + left > of_growth;
    return had_a_base ? excess(freed, of_growth) > left / 8 : ended;
}

/* The floor rises although no old block is kept, as when a cache or a history is extended by copying. */
static weir_status find_replacement(struct search *search)
{
    struct span span = search->spans[0];
    uint64_t rises[PARTS], first = extremes_of(search, part_of(span, 0, 1)).floor, floor = first;
    for (size_t part = 1; part < PARTS; part++) {
        uint64_t next = extremes_of(search, part_of(span, part, 1)).floor;
        rises[part] = excess(next, floor);
        floor = next;
    }
    rises[0] = rises[1];
    uint64_t risen = excess(floor, first);
    uint64_t piled_up = typical_of(search->everything.intakes[0].bytes) * PARTS;
    if (!fills_every_part(rises) || fades(rises) || piled_up > risen / 4 ||
        search->everything.dropped > risen / 2 ||
        risen < max_u64(LEAST_REPLACED_GROWTH, search->summary->peak.all.live / 10) ||
        travel_in(search->past, span).allocated < 32 * (double)risen)
        return WEIR_OK;
    struct group largest[MOST_SHARES];
    struct span latest = {start_of_part(span, PARTS - 1), UINT64_MAX};
    size_t count;
    WEIR_TRY(find_largest(search, BY_NAME, latest, 1, largest, &count));
    if (!count || kept_bytes(search, latest, true) + kept_bytes(search, latest, false) < risen)
        return WEIR_OK;
    share_array rows = {0};
    weir_status status = list_rows(search, BY_NAME, largest[0].key,
                                   (struct span){latest.start, search->past->allocations}, &rows);
    if (rows.count) {
        struct share lately = *rows.items;
        lately.bytes = risen;
        report(search, GROWTH_REPLACED, lately, (struct span){span.start, latest.start});
    }
    free(rows.items);
    return status;
}

/* Lays the spans over the allocations from first to before length, if they are enough. */
static bool lay_out(struct search *search, uint64_t first, uint64_t length)
{
    const struct past *past = search->past;
    if (length < first + LEAST_ALLOCATIONS)
        return false;
    uint64_t window = (uint64_t)1 << past->shift,
             margin = (search->late ? length - first : length) / SURVIVOR_PART,
             end = round_down(length - 1 - margin, window);
    for (size_t i = 0; i < STARTS; i++) {
        uint64_t start = first + (length - first) * (i + 1) / 8;
        /* The weights of a short job may be most of its allocations. */
        if (i == STARTS - 1 && past->set_up + LEAST_ALLOCATIONS < length)
            start = max_u64(start, past->set_up);
        search->spans[i] = (struct span){round_up(start, window), end};
    }
    search->length = length;
    return search->spans[STARTS - 1].start + PARTS <= end;
}

static weir_status search_spans(struct search *search)
{
    WEIR_TRY(weir_past_spread_sites(search->past, search->spans[0].start));
    search->everything = (struct suspect){0};
    for (size_t i = 0; i < search->past->survivors.count; i++)
        note_survivor(search, &search->survivors[i], &search->everything);
    for (enum grouping grouping = 0; grouping < (search->late ? BY_SITE : GROUPINGS); grouping++)
        if (grouping != BY_STACK || search->names->has_stacks)
            WEIR_TRY(try_grouping(search, grouping));
    return search->summary->growth_count || search->late ? WEIR_OK : find_replacement(search);
}

/* A leak can fill the card soon after it begins, as when an evaluation keeps its outputs. */
static weir_status search_the_end(struct search *search)
{
    uint64_t end = search->past->last_oom, length = end - search->past->earlier;
    search->late = true;
    for (uint64_t part = 2; part <= LAST_PART && lay_out(search, end - length / part, end); part *= 2)
        WEIR_TRY(search_spans(search));
    return WEIR_OK;
}

/* A job that ran out of memory near its end died of that, so what was live then is what it kept. One that
 * caught the error and went on may have had no room to leak any further. */
weir_status weir_leaks_find(struct past *past, const struct names *names, struct summary *summary)
{
    uint64_t count = past->allocations, last_oom = past->last_oom;
    bool died = last_oom > count - (count - past->earlier) / 4;
    struct search search = {past, names, summary, past->survivors.items,
                            .kept_if_past = died ? last_oom - 1 : count - 1 - count / (2 * SURVIVOR_PART)};
    if (!lay_out(&search, past->earlier, died ? last_oom : count))
        return WEIR_OK;
    if (!died && !ends_in_teardown(&search))
        search.kept_if_past = count;
    WEIR_TRY(search_spans(&search));
    bool again = !summary->growth_count && past->first_oom < search.length;
    if (again && lay_out(&search, past->earlier, past->first_oom))
        WEIR_TRY(search_spans(&search));
    return died ? search_the_end(&search) : WEIR_OK;
}
