#include "tools/report/diff.h"

#include "tools/report/edits.h"

/* What a run's blocks are known by. Two runs are compared on what both know. */
enum {
    TAGS = 1,
    SITES = 2,
    CALLERS = 4,
    NODES = 8 /* autograd's, which a snapshot names in another way than a recording, or not at all */
};

static unsigned knowledge_of(const share_array *parts)
{
    unsigned known = 0;
    for (size_t i = 0; i < parts->count; i++) {
        const struct share *part = parts->items + i;
        known |= (part->tag ? TAGS : 0) | (part->stack ? SITES : 0) |
                 (part->stack && part->stack->caller ? CALLERS : 0);
    }
    return known;
}

static weir_status forget(struct version version, unsigned known)
{
    for (size_t i = 0; i < version.parts->count; i++) {
        struct share *part = version.parts->items + i;
        part->tag = known & TAGS ? part->tag : NULL;
        if (!(known & SITES) || (!(known & NODES) && part->stack && is_autograd_node(part->stack->text)))
            part->stack = NULL;
        if (part->stack && !(known & CALLERS)) {
            WEIR_TRY(weir_texts_keep_frame(version.texts, part->stack->text, false, NULL, &part->stack));
            part->own = part->stack->text;
        }
        part->own = part->stack ? part->own : NULL;
        part->size = part->tag || part->stack ? 0 : part->size;
    }
    return WEIR_OK;
}

static bool have_same_ranks(const rank_array *before, const rank_array *after)
{
    bool same = before->count == after->count;
    for (size_t i = 0; same && i < before->count; i++) {
        int64_t old = before->items[i]->facts.process.rank, new = after->items[i]->facts.process.rank;
        same = old == new || old < 0 || new < 0;
    }
    return same;
}

weir_status weir_diff_make(struct diff *diff)
{
    struct version versions[SIDES];
    unsigned both = TAGS | SITES | CALLERS, either = 0;
    for (size_t side = 0; side < SIDES; side++) {
        struct summary *highest = weir_highest_rank(&diff->runs[side]);
        diff->highest[side] = highest;
        versions[side] = (struct version){&diff->runs[side].texts, &highest->parts};
        both &= highest->parts.count ? knowledge_of(&highest->parts) : both;
        either |= knowledge_of(&highest->parts);
    }
    bool moved;
    WEIR_TRY(weir_edits_follow(versions[BEFORE], versions[AFTER], &moved));
    versions[BEFORE].texts = versions[AFTER].texts;
    bool same_kind = diff->highest[BEFORE]->facts.kind == diff->highest[AFTER]->facts.kind;
    for (size_t side = 0; side < SIDES; side++)
        WEIR_TRY(forget(versions[side], same_kind ? both | NODES : both));
    diff->same_ranks = have_same_ranks(&diff->runs[BEFORE].ranks, &diff->runs[AFTER].ranks);
    struct remark *note = diff->remarks;
    if (moved)
        *note++ = (struct remark){
            "lines_moved", "Some lines seem to have moved. Sites are given as they are after the change."};
    if (either & ~both)
        *note++ = (struct remark){
            "unlike_names",
            "The runs differ in having tags, sites or callers, so blocks are matched by what both have."};
    if (!(both & either))
        *note++ = (struct remark){
            "by_size",
            "Blocks are matched by size, so one that grew shows twice. Call sites would name the code."};
    if (!diff->same_ranks)
        *note = (struct remark){"other_ranks", "The runs have different ranks."};
    return weir_shares_compare(versions[BEFORE].parts, versions[AFTER].parts, &diff->rows);
}
