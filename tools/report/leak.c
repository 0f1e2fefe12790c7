#include "tools/report/leak.h"

#include "base/bytes.h"

enum {
    PARTS = 6,
    LATEST_START = 4, /* in eighths of the run */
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
};

/* What a group kept from each span that is tried, and what it freed after a long life. */
struct suspect {
    struct group_key key;
    struct intake intakes[LATEST_START];
    uint64_t dropped;
};

struct search {
    struct past *past;
    const struct names *names;
    struct summary *summary;
    struct survivor *survivors;
    struct span spans[LATEST_START];
    struct suspect everything;
    size_t width;          /* parts are taken this many together */
    uint64_t kept_if_past; /* a block that died later counts as kept */
};

/* Ways to group blocks, in the order tried. The later ones find a leak whose tags or sizes keep changing. */
enum grouping {
    BY_NAME,
    BY_SITE,
    BY_TAG,
    BY_SIZE,
    ALL_TOGETHER,
    GROUPINGS
};

static bool key_by(enum grouping grouping, const struct block_info *info, struct group_key *key)
{
    *key = grouping == BY_NAME ? key_of(info)
                               : (struct group_key){.site = grouping == BY_SITE ? info->site : 0,
                                                    .tag = grouping == BY_TAG ? info->tag : 0,
                                                    .size = grouping == BY_SIZE ? info->requested : 0};
    return info->size && (key->size || key->tag || key->site || grouping == ALL_TOGETHER);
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

static void note_survivor(const struct search *search, const struct survivor *survivor,
                          struct suspect *suspect)
{
    if (!is_kept(search, survivor) && survivor->death - survivor->birth > search->past->allocations / 5)
        suspect->dropped += survivor->info.size;
    for (size_t i = 0; i < LATEST_START && kept_from(search, survivor, search->spans[i]); i++) {
        struct span span = search->spans[i];
        struct intake *intake = &suspect->intakes[i];
        size_t part = (survivor->birth - span.start) * PARTS / (span.end - span.start);
        for (size_t j = 0; j < search->width; j++)
            intake->bytes[part - part % search->width + j] += survivor->info.size / search->width;
        intake->blocks++;
    }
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

static struct window extremes_of(const struct search *search, struct span span, size_t part)
{
    const struct past *past = search->past;
    part -= part % search->width;
    const struct window *window = past_window(past, start_of_part(span, part));
    struct window extremes = *window;
    for (; window <= past_window(past, start_of_part(span, part + search->width) - 1); window++) {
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
                           .allocated = to->allocated - from->allocated};
}

/* How the parts of a span compare. */
struct rhythm {
    uint64_t drift; /* of the floor, less what is kept */
    uint64_t least_tooth, most_tooth;
    uint64_t typical_time;
};

static struct rhythm rhythm_of(const struct search *search, size_t attempt)
{
    const uint64_t *kept = search->everything.intakes[attempt].bytes;
    struct span span = search->spans[attempt];
    struct rhythm rhythm = {.least_tooth = UINT64_MAX};
    uint64_t lowest = UINT64_MAX, highest = 0, to_come = sum_of(kept), times[PARTS];
    for (size_t part = 0; part < PARTS; to_come -= kept[part++]) {
        struct window extremes = extremes_of(search, span, part);
        struct span of_part = {start_of_part(span, part), start_of_part(span, part + 1)};
        lowest = min_u64(lowest, extremes.floor + to_come);
        highest = max_u64(highest, extremes.floor + to_come);
        rhythm.least_tooth = min_u64(rhythm.least_tooth, extremes.ceiling - extremes.floor);
        rhythm.most_tooth = max_u64(rhythm.most_tooth, extremes.ceiling - extremes.floor);
        times[part] = travel_in(search->past, of_part).time;
    }
    rhythm.drift = highest - lowest;
    rhythm.typical_time = typical_of(times);
    return rhythm;
}

/* The layers of one pass repeat as the steps of a job do. But a pass is over soon, its layers are few and
 * short, and it keeps a good part of what it allocates. Without any of those signs, only a very regular run
 * counts, and not if it may begin or end inside a step. */
static bool looks_like_a_loop(const struct search *search, size_t attempt, uint64_t blocks)
{
    const struct summary *summary = search->summary;
    struct span span = search->spans[attempt];
    struct rhythm rhythm = rhythm_of(search, attempt);
    uint64_t kept = typical_of(search->everything.intakes[attempt].bytes);
    double churn = travel_in(search->past, span).allocated / ((double)kept * (double)PARTS);
    bool lasting = churn >= 2 && rhythm.typical_time >= LONGEST_PASS / PARTS;
    bool long_steps = span.end - span.start > blocks * LONGEST_LAYER;
    if (search->width == 1 && (lasting || (churn >= 1024 && blocks >= 32)))
        return true;
    if (churn < 8 || rhythm.drift > rhythm.least_tooth / 4 + kept ||
        rhythm.most_tooth / 8 > rhythm.least_tooth)
        return false;
    if (search->width > 1)
        return attempt == 0 && long_steps;
    if (churn >= 256 || blocks > MOST_LAYERS || long_steps)
        return true;
    return attempt == 0 && rhythm.most_tooth / 2 <= rhythm.least_tooth && !summary->facts.skipped_frees &&
           !summary->oom.count;
}

static bool outweighs(const struct growth *a, const struct growth *b)
{
    return a->kind != b->kind ? a->kind < b->kind : a->share.bytes > b->share.bytes;
}

/* Keeps the weightiest growths, in order. */
static weir_status report(struct search *search, enum growth_kind kind, struct group group, struct span span)
{
    struct summary *summary = search->summary;
    struct totals travel = travel_in(search->past, span);
    struct growth *growths = summary->growths, growth = {kind, .time = travel.time, .events = travel.events};
    WEIR_TRY(weir_share_of(search->names, &group, &growth.share));
    if (summary->growth_count == MOST_LEAKS && !outweighs(&growth, &growths[MOST_LEAKS - 1]))
        return WEIR_OK;
    size_t at = summary->growth_count < MOST_LEAKS ? summary->growth_count++ : MOST_LEAKS - 1;
    for (; at && outweighs(&growth, &growths[at - 1]); at--)
        growths[at] = growths[at - 1];
    growths[at] = growth;
    return WEIR_OK;
}

/* The first span that the group fills, or LATEST_START if it does not leak. */
static size_t span_of_leak(const struct suspect *suspect)
{
    for (size_t attempt = 0; attempt < LATEST_START; attempt++) {
        const uint64_t *parts = suspect->intakes[attempt].bytes;
        if (!fills_every_part(parts))
            continue;
        uint64_t steady = typical_of(parts) * PARTS;
        bool leaks = !fades(parts) && steady >= LEAST_LEAK && suspect->dropped < steady / 4;
        return leaks ? attempt : LATEST_START;
    }
    return LATEST_START;
}

/* A block that has been accounted for has size 0. */
static void account_for(struct search *search, enum grouping grouping, struct group_key leaking)
{
    for (size_t i = 0; i < search->past->survivors.count; i++) {
        struct group_key key;
        if (key_by(grouping, &search->survivors[i].info, &key) && same_key(key, leaking))
            search->survivors[i].info.size = 0;
    }
}

static weir_status judge(struct search *search, enum grouping grouping, const struct suspect *suspect)
{
    size_t attempt = span_of_leak(suspect);
    if (attempt == LATEST_START)
        return WEIR_OK;
    const struct intake *intake = &suspect->intakes[attempt];
    bool leaks = looks_like_a_loop(search, attempt, intake->blocks);
    if (!leaks && search->width > 1)
        return WEIR_OK;
    account_for(search, grouping, suspect->key);
    return report(search, leaks ? GROWTH_LEAK : GROWTH_UNCLEAR,
                  (struct group){suspect->key, sum_of(intake->bytes), intake->blocks},
                  search->spans[attempt]);
}

static weir_status find_largest(const struct search *search, enum grouping grouping, struct span span,
                                uint64_t least_blocks, struct group *largest, size_t *count)
{
    struct groups groups = {0};
    weir_status status = WEIR_OK;
    for (size_t i = 0; i < search->past->survivors.count && status == WEIR_OK; i++) {
        const struct survivor *survivor = &search->survivors[i];
        struct group_key key;
        if (kept_from(search, survivor, span) && key_by(grouping, &survivor->info, &key))
            status = weir_groups_add(&groups, key, survivor->info.size);
    }
    *count = weir_groups_largest(&groups, least_blocks, largest);
    weir_groups_clear(&groups);
    return status;
}

static weir_status try_grouping(struct search *search, enum grouping grouping)
{
    struct group largest[MOST_SHARES];
    struct suspect suspects[MOST_SHARES];
    size_t count;
    WEIR_TRY(find_largest(search, grouping, search->spans[0], PARTS / search->width, largest, &count));
    for (size_t i = 0; i < count; i++)
        suspects[i] = (struct suspect){.key = largest[i].key};
    for (size_t at = 0; count && at < search->past->survivors.count; at++) {
        struct group_key key;
        if (!key_by(grouping, &search->survivors[at].info, &key))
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
    uint64_t rises[PARTS], first = extremes_of(search, span, 0).floor, floor = first;
    for (size_t part = 1; part < PARTS; part++) {
        uint64_t next = extremes_of(search, span, part).floor;
        rises[part] = excess(next, floor);
        floor = next;
    }
    rises[0] = rises[1];
    uint64_t risen = excess(floor, first);
    uint64_t piled_up = typical_of(search->everything.intakes[0].bytes) * PARTS;
    if (!fills_every_part(rises) || fades(rises) || piled_up > risen / 4 ||
        risen < max_u64(LEAST_REPLACED_GROWTH, search->summary->peak.all.live / 10) ||
        travel_in(search->past, span).allocated < 32 * (double)risen)
        return WEIR_OK;
    struct group largest[MOST_SHARES];
    struct span latest = {start_of_part(span, PARTS - 1), UINT64_MAX};
    size_t count;
    WEIR_TRY(find_largest(search, BY_NAME, latest, 1, largest, &count));
    if (!count || kept_bytes(search, latest, true) + kept_bytes(search, latest, false) < risen)
        return WEIR_OK;
    largest[0].bytes = risen;
    span.end = latest.start;
    return report(search, GROWTH_REPLACED, largest[0], span);
}

static void set_width(struct search *search, size_t width)
{
    search->width = width;
    search->everything = (struct suspect){0};
    for (size_t i = 0; i < search->past->survivors.count; i++)
        note_survivor(search, &search->survivors[i], &search->everything);
}

weir_status weir_leaks_find(struct past *past, const struct names *names, struct summary *summary)
{
    uint64_t count = past->allocations, window = (uint64_t)1 << past->shift;
    if (count < LEAST_ALLOCATIONS || summary->facts.ring)
        return WEIR_OK;
    uint64_t end = round_down(count - 1 - count / SURVIVOR_PART, window);
    struct search search = {past, names, summary, past->survivors.items,
                            .kept_if_past = count - 1 - count / (2 * SURVIVOR_PART)};
    uint64_t earlier = past->earlier;
    for (size_t i = 0; i < LATEST_START; i++)
        search.spans[i] = (struct span){round_up(earlier + (count - earlier) * (i + 1) / 8, window), end};
    if (search.spans[LATEST_START - 1].start + PARTS > end)
        return WEIR_OK;
    if (!ends_in_teardown(&search))
        search.kept_if_past = count;

    WEIR_TRY(weir_past_spread_sites(past, search.spans[0].start));
    set_width(&search, 1);
    for (enum grouping grouping = 0; grouping < GROUPINGS; grouping++)
        WEIR_TRY(try_grouping(&search, grouping));
    if (!summary->growth_count)
        WEIR_TRY(find_replacement(&search));
    if (summary->growth_count)
        return WEIR_OK;
    /* A snapshot often has only four or five steps. */
    set_width(&search, 2);
    return try_grouping(&search, BY_NAME);
}
