#include "tools/trace/snapshot/lives.h"

struct matcher {
    struct lives *lives;
    const struct device_dump *device;
    struct numbering latest; /* the life at each address, from 1 */
    bool has_requests;
    uint64_t frees_at_own_site, frees_elsewhere;
};

static struct life *life_at(const struct matcher *matcher, uint64_t address)
{
    uint32_t number = numbering_get(&matcher->latest, address);
    return number ? &matcher->lives->all.items[number - 1] : NULL;
}

static weir_status begin_life(struct matcher *matcher, const struct record *record, struct life **life)
{
    struct lives *lives = matcher->lives;
    bool earlier = record->kind != RECORD_ALLOC;
    bool held =
        record->kind == RECORD_PENDING || (record->kind == RECORD_FREE_COMPLETED && matcher->has_requests);
    WEIR_TRY(ARRAY_PUSH(&lives->all, (struct life){.first = record,
                                                   .tag = earlier ? 0 : record->tag,
                                                   .site = earlier ? 0 : record->site,
                                                   .earlier = earlier,
                                                   .held_earlier = held}));
    *life = &lives->all.items[lives->all.count - 1];
    return numbering_set(&matcher->latest, record->address, (uint32_t)lives->all.count);
}

static weir_status find_life(struct matcher *matcher, const struct record *record, struct life **life)
{
    *life = life_at(matcher, record->address);
    return *life ? WEIR_OK : begin_life(matcher, record, life);
}

static weir_status match_allocation(struct matcher *matcher, uint32_t at)
{
    const struct record *entry = &matcher->device->entries.items[at];
    struct life *life = life_at(matcher, entry->address);
    matcher->lives->effects[at] = life && !life->ended && !life->request ? EFFECT_REPLACE : EFFECT_ALLOCATE;
    return begin_life(matcher, entry, &life);
}

static enum effect complete(struct lives *lives, struct life *life, uint32_t at)
{
    life->ended = true;
    if (!life->request)
        return life->held_earlier ? EFFECT_RETURN : EFFECT_FREE;
    if (life->request == at)
        return EFFECT_NONE;
    lives->effects[life->request - 1] = EFFECT_HOLD;
    return EFFECT_RETURN;
}

static weir_status match_free(struct matcher *matcher, uint32_t at)
{
    const struct record *entry = &matcher->device->entries.items[at];
    struct life *life;
    WEIR_TRY(find_life(matcher, entry, &life));
    if (life->ended)
        return WEIR_OK;
    if (life->site)
        ++*(entry->site == life->site ? &matcher->frees_at_own_site : &matcher->frees_elsewhere);
    if (entry->kind == RECORD_FREE_COMPLETED) {
        matcher->lives->effects[at] = (uint8_t)complete(matcher->lives, life, at);
    } else if (!life->request) {
        life->request = at + 1;
        matcher->lives->effects[at] = EFFECT_FREE;
    }
    return WEIR_OK;
}

static weir_status match_annotation(struct matcher *matcher, const struct record *entry)
{
    struct life *life;
    WEIR_TRY(find_life(matcher, entry, &life));
    if (!life->ended && !life->tag)
        life->tag = entry->tag;
    return WEIR_OK;
}

static weir_status match_entry(struct matcher *matcher, uint32_t at)
{
    switch (matcher->device->entries.items[at].kind) {
    case RECORD_ALLOC:
        return match_allocation(matcher, at);
    case RECORD_FREE_REQUESTED:
    case RECORD_FREE_COMPLETED:
        return match_free(matcher, at);
    case RECORD_ANNOTATE:
        return match_annotation(matcher, &matcher->device->entries.items[at]);
    default:
        return WEIR_OK;
    }
}

static weir_status match_final_block(struct matcher *matcher, uint32_t at)
{
    const struct record *block = &matcher->device->blocks.items[at];
    struct life *life;
    WEIR_TRY(find_life(matcher, block, &life));
    if (life->ended || (life->request && block->kind == RECORD_LIVE))
        return WEIR_OK;
    if (life->request)
        matcher->lives->effects[life->request - 1] = EFFECT_HOLD;
    life->final = at + 1;
    life->tag = life->tag ? life->tag : block->tag;
    life->site = life->site ? life->site : block->site;
    return WEIR_OK;
}

/* A free has its own stack under context="all", and its allocation's under context="alloc". The snapshot does
 * not say which, but the blocks that have both entries show it. */
static void take_sites_from_frees(const struct matcher *matcher)
{
    if (matcher->frees_elsewhere || !matcher->frees_at_own_site)
        return;
    for (size_t i = 0; i < matcher->lives->all.count; i++) {
        struct life *life = &matcher->lives->all.items[i];
        if (!life->site && life->first->kind != RECORD_ANNOTATE)
            life->site = life->first->site;
    }
}

static weir_status match_all(struct matcher *matcher)
{
    const struct device_dump *device = matcher->device;
    for (size_t i = 0; i < device->entries.count && !matcher->has_requests; i++)
        matcher->has_requests = device->entries.items[i].kind == RECORD_FREE_REQUESTED;
    for (uint32_t i = 0; i < device->entries.count; i++)
        WEIR_TRY(match_entry(matcher, i));
    for (uint32_t i = 0; i < device->blocks.count; i++)
        WEIR_TRY(match_final_block(matcher, i));
    take_sites_from_frees(matcher);
    return WEIR_OK;
}

weir_status weir_lives_match(struct lives *lives, const struct device_dump *device)
{
    lives->effects = calloc(device->entries.count + 1, sizeof *lives->effects);
    if (!lives->effects)
        return WEIR_FAIL_HOST_MEMORY();
    struct matcher matcher = {.lives = lives, .device = device};
    weir_status status = match_all(&matcher);
    numbering_destroy(&matcher.latest);
    return status;
}

void weir_lives_destroy(struct lives *lives)
{
    free(lives->all.items);
    free(lives->effects);
    *lives = (struct lives){0};
}
