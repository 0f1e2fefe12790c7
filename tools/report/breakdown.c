#include "tools/report/breakdown.h"

#include "base/bytes.h"

enum {
    MOST_SITES = 4 * MOST_SHARES
};

static uint32_t *slot_of(const struct groups *groups, struct group_key key)
{
    size_t mask = groups->capacity - 1;
    size_t at = mix_bits(mix_bits(key.size) ^ ((uint64_t)key.tag << 32 | key.site)) & mask;
    while (groups->slots[at] && !same_key(groups->all.items[groups->slots[at] - 1].key, key))
        at = (at + 1) & mask;
    return &groups->slots[at];
}

static weir_status make_room(struct groups *groups)
{
    WEIR_TRY(ARRAY_ROOM(&groups->all, 1));
    if (2 * groups->all.count < groups->capacity)
        return WEIR_OK;
    free(groups->slots);
    groups->capacity = max_u64(2 * groups->capacity, 64);
    if (!(groups->slots = calloc(groups->capacity, sizeof *groups->slots)))
        return WEIR_FAIL_HOST_MEMORY();
    for (size_t i = 0; i < groups->all.count; i++)
        *slot_of(groups, groups->all.items[i].key) = (uint32_t)i + 1;
    return WEIR_OK;
}

weir_status weir_groups_add(struct groups *groups, struct group_key key, uint64_t bytes)
{
    WEIR_TRY(make_room(groups));
    uint32_t *slot = slot_of(groups, key);
    if (!*slot) {
        groups->all.items[groups->all.count++] = (struct group){.key = key};
        *slot = (uint32_t)groups->all.count;
    }
    struct group *group = &groups->all.items[*slot - 1];
    group->bytes += bytes;
    group->blocks++;
    return WEIR_OK;
}

const struct group *weir_groups_find(const struct groups *groups, struct group_key key)
{
    uint32_t slot = groups->slots ? *slot_of(groups, key) : 0;
    return slot ? &groups->all.items[slot - 1] : NULL;
}

void weir_groups_clear(struct groups *groups)
{
    free(groups->all.items);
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

size_t weir_groups_largest(const struct groups *groups, uint64_t blocks, struct group *largest, size_t most)
{
    size_t count = 0;
    for (size_t i = 0; i < groups->all.count; i++)
        if (groups->all.items[i].blocks >= blocks)
            KEEP_HEAVIEST(largest, count, most, groups->all.items[i], comes_before);
    return count;
}

weir_status weir_share_of(const struct names *names, const struct group *group, struct share *share)
{
    *share = share_at(NULL, site_of(names, group->key.site).stack);
    share->size = group->key.size;
    share->bytes = group->bytes;
    share->blocks = group->blocks;
    return weir_names_keep(names, group->key.tag, &share->tag);
}

struct listing {
    struct moment *moment;
    uint8_t region;
    weir_status status;
};

static void list_block(void *context, struct trace_block *block)
{
    struct listing *listing = context;
    if (block->region == listing->region && !block->held && listing->status == WEIR_OK)
        listing->status = moment_note_free(listing->moment, block);
}

weir_status weir_moment_list_region(const struct names *names, struct moment *moment, uint8_t region)
{
    struct listing listing = {moment, region, WEIR_OK};
    weir_trace_blocks(names->trace, names->device, list_block, &listing);
    moment->listed[region / 64] |= (uint64_t)1 << region % 64;
    return listing.status;
}

/* A moment's blocks are gone through twice: to choose the sites, and then to tell their stacks apart. */
struct count {
    const struct names *names;
    const struct moment *moment;
    enum {
        BY_SITES,
        BY_CHOSEN_STACKS,
        BY_STACKS_AND_SIZES
    } way;
    struct groups groups, chosen;
    struct share all;
    weir_status status;
};

static void count_block(struct count *count, struct block_info info)
{
    struct group_key key = key_of(count->names, &info);
    count->all.bytes += info.size;
    count->all.blocks++;
    if (count->status != WEIR_OK ||
        (count->way == BY_CHOSEN_STACKS && !weir_groups_find(&count->chosen, key)))
        return;
    key.site = count->way == BY_SITES ? key.site : info.site;
    key.size = count->way == BY_STACKS_AND_SIZES ? info.requested : key.size;
    count->status = weir_groups_add(&count->groups, key, info.size);
}

static void count_if_older(void *context, struct trace_block *block)
{
    struct count *count = context;
    if (!block->held && moment_has_unlisted(count->moment, block))
        count_block(count, block_info_of(block));
}

static weir_status count_blocks(struct count *count)
{
    const struct block_info *departed = count->moment->departed.items;
    count->all = (struct share){0};
    for (size_t i = 0; i < count->moment->departed.count; i++)
        count_block(count, departed[i]);
    weir_trace_blocks(count->names->trace, count->names->device, count_if_older, count);
    return count->status;
}

static weir_status choose_sites(struct count *count)
{
    struct group largest[MOST_SITES];
    struct count sites = {count->names, count->moment, .way = BY_SITES};
    weir_status status = count_blocks(&sites);
    size_t found = weir_groups_largest(&sites.groups, 1, largest, MOST_SITES);
    weir_groups_clear(&sites.groups);
    WEIR_TRY(status);
    for (size_t i = 0; i < found; i++)
        WEIR_TRY(weir_groups_add(&count->chosen, largest[i].key, 0));
    return WEIR_OK;
}

static weir_status list_parts(struct count *count, share_array *parts)
{
    if (count->way == BY_CHOSEN_STACKS)
        WEIR_TRY(choose_sites(count));
    WEIR_TRY(count_blocks(count));
    for (size_t i = 0; i < count->groups.all.count; i++) {
        struct group_key site = count->groups.all.items[i].key;
        struct share part;
        WEIR_TRY(weir_share_of(count->names, &count->groups.all.items[i], &part));
        site.site = site_of(count->names, site.site).alike;
        part.order = count->way == BY_CHOSEN_STACKS ? *slot_of(&count->chosen, site) : 0;
        WEIR_TRY(ARRAY_PUSH(parts, part));
    }
    return WEIR_OK;
}

weir_status weir_moment_parts(const struct names *names, const struct moment *moment, bool every_part,
                              share_array *parts, struct share *all)
{
    struct count count = {names, moment, .way = every_part ? BY_STACKS_AND_SIZES : BY_CHOSEN_STACKS};
    weir_status status = list_parts(&count, parts);
    *all = count.all;
    weir_groups_clear(&count.groups);
    weir_groups_clear(&count.chosen);
    return status;
}

weir_status weir_breakdown_make(share_array *parts, struct share all, struct breakdown *breakdown)
{
    share_array rows = {0};
    weir_status status = weir_shares_tabulate(parts, &rows);
    breakdown->count = min_u64(rows.count, MOST_SHARES);
    breakdown->rest = all;
    for (size_t i = 0; i < breakdown->count; i++) {
        breakdown->shares[i] = rows.items[i];
        breakdown->rest.bytes -= breakdown->shares[i].bytes;
        breakdown->rest.blocks -= breakdown->shares[i].blocks;
    }
    free(rows.items);
    return status;
}
