#include "tools/report/breakdown.h"

#include "base/bytes.h"

static struct group *group_at(const struct groups *groups, size_t place)
{
    return (struct group *)groups->all.items + place;
}

static uint32_t *slot_of(const struct groups *groups, struct group_key key)
{
    size_t mask = groups->capacity - 1;
    size_t at = mix_bits(mix_bits(key.size) ^ ((uint64_t)key.tag << 32 | key.site)) & mask;
    while (groups->slots[at] && !same_key(group_at(groups, groups->slots[at] - 1)->key, key))
        at = (at + 1) & mask;
    return &groups->slots[at];
}

static weir_status make_room(struct groups *groups)
{
    if (2 * groups->all.count < groups->capacity)
        return WEIR_OK;
    free(groups->slots);
    groups->capacity = max_u64(2 * groups->capacity, 64);
    if (!(groups->slots = calloc(groups->capacity, sizeof *groups->slots)))
        return WEIR_FAIL_HOST_MEMORY();
    for (size_t i = 0; i < groups->all.count; i++)
        *slot_of(groups, group_at(groups, i)->key) = (uint32_t)i + 1;
    return WEIR_OK;
}

weir_status weir_groups_add(struct groups *groups, struct group_key key, uint64_t bytes)
{
    WEIR_TRY(make_room(groups));
    uint32_t *slot = slot_of(groups, key);
    if (!*slot) {
        struct group fresh = {.key = key};
        WEIR_TRY(VECTOR_APPEND(&groups->all, fresh));
        *slot = (uint32_t)groups->all.count;
    }
    struct group *group = group_at(groups, *slot - 1);
    group->bytes += bytes;
    group->blocks++;
    return WEIR_OK;
}

void weir_groups_clear(struct groups *groups)
{
    vector_clear(&groups->all);
    free(groups->slots);
    *groups = (struct groups){0};
}

/* Ties are broken by key, since blocks arrive in an order that depends on their ids. */
static bool comes_before(const struct group *a, const struct group *b)
{
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes;
    if (a->key.tag != b->key.tag)
        return a->key.tag < b->key.tag;
    return a->key.site != b->key.site ? a->key.site < b->key.site : a->key.size > b->key.size;
}

size_t weir_groups_largest(const struct groups *groups, uint64_t blocks, struct group *largest)
{
    size_t count = 0;
    for (size_t i = 0; i < groups->all.count; i++) {
        const struct group *group = group_at(groups, i);
        if (group->blocks < blocks || (count == MOST_SHARES && !comes_before(group, &largest[count - 1])))
            continue;
        size_t at = count < MOST_SHARES ? count++ : count - 1;
        for (; at && comes_before(group, &largest[at - 1]); at--)
            largest[at] = largest[at - 1];
        largest[at] = *group;
    }
    return count;
}

weir_status weir_share_of(const struct names *names, const struct group *group, struct share *share)
{
    *share = (struct share){.size = group->key.size, .bytes = group->bytes, .blocks = group->blocks};
    WEIR_TRY(weir_names_keep(names, group->key.tag, &share->tag));
    return weir_names_keep(names, group->key.site, &share->site);
}

struct count {
    struct groups groups;
    uint64_t allocations, bytes, blocks;
    weir_status status;
};

static void count_block_info(struct count *count, struct block_info info)
{
    if (count->status == WEIR_OK)
        count->status = weir_groups_add(&count->groups, key_of(&info), info.size);
    count->bytes += info.size;
    count->blocks++;
}

static void count_if_older(void *context, struct trace_block *block)
{
    struct count *count = context;
    if (!block->held && birth_of(block) < count->allocations)
        count_block_info(count, block_info_of(block));
}

static weir_status fill(const struct names *names, const struct count *count, struct breakdown *breakdown)
{
    struct group largest[MOST_SHARES];
    WEIR_TRY(count->status);
    breakdown->count = weir_groups_largest(&count->groups, 1, largest);
    breakdown->rest = (struct share){.bytes = count->bytes, .blocks = count->blocks};
    for (size_t i = 0; i < breakdown->count; i++) {
        WEIR_TRY(weir_share_of(names, &largest[i], &breakdown->shares[i]));
        breakdown->rest.bytes -= largest[i].bytes;
        breakdown->rest.blocks -= largest[i].blocks;
    }
    return WEIR_OK;
}

weir_status weir_moment_breakdown(const struct names *names, struct moment *moment,
                                  struct breakdown *breakdown)
{
    struct count count = {.allocations = moment->allocations};
    const struct block_info *departed = moment->departed.items;
    for (size_t i = 0; i < moment->departed.count; i++)
        count_block_info(&count, departed[i]);
    vector_clear(&moment->departed);
    weir_trace_blocks(names->trace, names->device, count_if_older, &count);
    weir_status status = fill(names, &count, breakdown);
    weir_groups_clear(&count.groups);
    return status;
}
