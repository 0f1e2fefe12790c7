/* Breaks down by tag and site what was live at a moment that is known only afterwards, such as the peak.
 *
 * Blocks are numbered as they are allocated. A moment keeps the count at its time, and a list of the older
 * blocks that have been freed since; moving it empties the list. Its blocks are then that list and the older
 * ones that are still live. So an event costs a constant, and blocks are grouped only once, at the end.
 *
 * A region's next sleep or wake puts all that it had live at the moment on that list. */
#ifndef WEIR_TOOLS_REPORT_BREAKDOWN_H
#define WEIR_TOOLS_REPORT_BREAKDOWN_H

#include "tools/report/summary.h"
#include "tools/report/texts.h"

/* A block's user.number is the count of allocations before it, and this bit once it has other users. */
#define BLOCK_HAS_USERS ((uint64_t)1 << 63)

static inline uint64_t birth_of(const struct trace_block *block)
{
    return block->user.number & ~BLOCK_HAS_USERS;
}

struct block_info {
    uint64_t requested, size;
    uint32_t tag, site;
};

static inline struct block_info block_info_of(const struct trace_block *block)
{
    return (struct block_info){block->requested, block->size, block->tag, block->site};
}

struct group_key {
    uint64_t size;
    uint32_t tag, site;
};

/* Takes all the stacks of a site together. */
static inline struct group_key key_of(const struct names *names, const struct block_info *info)
{
    bool named = info->tag || info->site;
    return (struct group_key){named ? 0 : info->requested, info->tag, site_of(names, info->site).alike};
}

static inline bool same_key(struct group_key a, struct group_key b)
{
    return a.size == b.size && a.tag == b.tag && a.site == b.site;
}

struct group {
    struct group_key key;
    uint64_t bytes, blocks;
};

/* Groups in order of arrival, and a hash table of their places. Zeroed, there are none. */
struct groups {
    ARRAY_OF(struct group) all;
    uint32_t *slots; /* a place plus 1 */
    size_t capacity;
};

weir_status weir_groups_add(struct groups *groups, struct group_key key, uint64_t bytes);
void weir_groups_clear(struct groups *groups);

/* NULL if there is none. */
const struct group *weir_groups_find(const struct groups *groups, struct group_key key);

/* Gives the count of the largest groups with at least that many blocks, up to most. */
size_t weir_groups_largest(const struct groups *groups, uint64_t blocks, struct group *largest, size_t most);

/* The group's site stands for its whole stack. */
weir_status weir_share_of(const struct names *names, const struct group *group, struct share *share);

struct moment {
    uint64_t allocations;
    ARRAY_OF(struct block_info) departed;
    uint64_t listed[TRACE_REGION_LIMIT / 64]; /* a bit for each region that is wholly on the list */
};

static inline void moment_move(struct moment *moment, uint64_t allocations)
{
    *moment = (struct moment){allocations, .departed = moment->departed};
    moment->departed.count = 0;
}

static inline void moment_clear(struct moment *moment)
{
    free(moment->departed.items);
    *moment = (struct moment){0};
}

/* For a block that is not held. */
static inline bool moment_has_unlisted(const struct moment *moment, const struct trace_block *block)
{
    return birth_of(block) < moment->allocations && !block->asleep &&
           !(moment->listed[block->region / 64] >> block->region % 64 & 1);
}

static inline weir_status moment_note_free(struct moment *moment, const struct trace_block *block)
{
    return moment_has_unlisted(moment, block) ? ARRAY_PUSH(&moment->departed, block_info_of(block)) : WEIR_OK;
}

/* Before its blocks change. */
weir_status weir_moment_list_region(const struct names *names, struct moment *moment, uint8_t region);

/* Appends a share for each stack of the moment's largest sites. With every_part set, that is one for each
 * stack and size of all its sites. */
weir_status weir_moment_parts(const struct names *names, const struct moment *moment, bool every_part,
                              share_array *parts, struct share *all);

/* Reorders the parts. */
weir_status weir_breakdown_make(share_array *parts, struct share all, struct breakdown *breakdown);

#endif
