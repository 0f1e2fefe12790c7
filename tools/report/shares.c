#include "tools/report/shares.h"

#include "base/bytes.h"

static int compare_texts(const char *a, const char *b)
{
    return a == b ? 0 : strcmp(a ? a : "", b ? b : "");
}

int weir_shares_compare_sites(const struct share *a, const struct share *b)
{
    int order = compare_texts(a->tag, b->tag);
    order = order ? order : compare_texts(text_of(a->stack), text_of(b->stack));
    return order ? order : (a->size < b->size) - (a->size > b->size);
}

/* The count of innermost frames that agree, and how the next ones compare. Equal stacks agree throughout. */
static uint32_t common_depth(const struct frame *a, const struct frame *b, int *order)
{
    uint32_t depth = 0;
    for (; a != b && text_of(a) == text_of(b) && depth < MOST_FRAMES; depth++)
        a = a->caller, b = b->caller;
    *order = depth < MOST_FRAMES ? compare_texts(text_of(a), text_of(b)) : 0;
    return *order ? depth : MOST_FRAMES;
}

static int compare_origins(const void *left, const void *right)
{
    const struct share *a = left, *b = right;
    int order = weir_shares_compare_sites(a, b);
    order = order ? order : compare_texts(a->own, b->own);
    if (!order)
        common_depth(a->stack, b->stack, &order);
    return order;
}

static int compare_weights(const void *left, const void *right)
{
    const struct share *a = left, *b = right;
    if (weight_of_share(a) != weight_of_share(b))
        return weight_of_share(a) > weight_of_share(b) ? -1 : 1;
    return a->order != b->order ? (a->order > b->order) - (a->order < b->order) : compare_origins(a, b);
}

/* A zeroed sum is empty. */
static void add(struct share *sum, const struct share *part)
{
    if (!sum->stacks || !part->stacks) {
        *sum = sum->stacks ? *sum : *part;
        return;
    }
    int order;
    sum->depth =
        (uint32_t)min_u64(min_u64(sum->depth, part->depth), common_depth(sum->stack, part->stack, &order));
    sum->own = sum->own == part->own ? sum->own : NULL;
    sum->forks &= part->forks;
    sum->stacks += part->stacks;
    sum->bytes += part->bytes;
    sum->blocks += part->blocks;
    sum->bytes_before += part->bytes_before;
    sum->blocks_before += part->blocks_before;
}

/* Parts that are next to each other in the order of their origins. */
struct run {
    const struct share *first, *end;
};

static uint64_t weight_of_run(struct run run)
{
    uint64_t weight = 0;
    for (const struct share *part = run.first; part < run.end; part++)
        weight += weight_of_share(part);
    return weight;
}

/* Where two parts of a site first differ: 0 for the user's line, and otherwise at that frame. */
static uint32_t fork_between(const struct share *a, const struct share *b)
{
    int order;
    return a->own != b->own ? 0 : common_depth(a->stack, b->stack, &order);
}

/* Makes rows of what matters in a run, and gives the rest. Each call goes at least one frame further out. */
// NOLINTNEXTLINE(misc-no-recursion)
static weir_status split(struct run run, uint64_t forks, uint64_t least, share_array *rows,
                         struct share *rest)
{
    uint32_t fork = fork_between(run.first, run.end - 1);
    bool divides = fork < MOST_FRAMES && weight_of_run(run) >= least;
    *rest = (struct share){0};
    for (struct run branch = {run.first, run.first}; branch.end < run.end; branch.first = branch.end) {
        struct share small = *branch.end++;
        small.forks = forks;
        while (divides && branch.end < run.end && fork_between(branch.first, branch.end) > fork)
            branch.end++;
        if (divides)
            WEIR_TRY(split(branch, forks | (uint64_t)1 << fork, least, rows, &small));
        add(rest, &small);
    }
    if (weight_of_share(rest) < least)
        return WEIR_OK;
    WEIR_TRY(ARRAY_PUSH(rows, *rest));
    *rest = (struct share){0};
    return WEIR_OK;
}

/* Sorts the parts, and joins those of one origin. */
static struct run line_up(share_array *parts)
{
    struct share *items = parts->items;
    size_t last = 0;
    qsort(items, parts->count, sizeof *items, compare_origins);
    for (size_t i = 1; i < parts->count; i++) {
        if (compare_origins(&items[last], &items[i])) {
            items[++last] = items[i];
        } else {
            add(&items[last], &items[i]);
            items[last].stacks = 1;
        }
    }
    parts->count = last + 1;
    return (struct run){items, items + parts->count};
}

weir_status weir_shares_fold(share_array *parts, unsigned of_site, unsigned of_all, share_array *rows)
{
    if (!parts->count)
        return WEIR_OK;
    struct run all = line_up(parts);
    uint64_t least_of_all = weight_of_run(all) / of_all;
    for (struct run site = {all.first, all.first}; site.end < all.end; site.first = site.end) {
        while (site.end < all.end && !weir_shares_compare_sites(site.first, site.end))
            site.end++;
        struct share rest;
        WEIR_TRY(
            split(site, 0, max_u64(min_u64(weight_of_run(site) / of_site, least_of_all), 1), rows, &rest));
        if (weight_of_share(&rest))
            WEIR_TRY(ARRAY_PUSH(rows, rest));
    }
    if (rows->count)
        qsort(rows->items, rows->count, sizeof(struct share), compare_weights);
    return WEIR_OK;
}

weir_status weir_shares_tabulate(share_array *parts, share_array *rows)
{
    return weir_shares_fold(parts, 10, 50, rows);
}

static weir_status join(const share_array *before, const share_array *after, share_array *both)
{
    for (size_t i = 0; i < before->count; i++) {
        struct share part = before->items[i];
        part.bytes_before = part.bytes;
        part.blocks_before = part.blocks;
        part.bytes = part.blocks = 0;
        WEIR_TRY(ARRAY_PUSH(both, part));
    }
    for (size_t i = 0; i < after->count; i++)
        WEIR_TRY(ARRAY_PUSH(both, after->items[i]));
    return WEIR_OK;
}

weir_status weir_shares_compare(const share_array *before, const share_array *after, share_array *rows)
{
    share_array both = {0};
    weir_status status = join(before, after, &both);
    if (status == WEIR_OK)
        status = weir_shares_tabulate(&both, rows);
    free(both.items);
    return status;
}
