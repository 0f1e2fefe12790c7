/* An actor's steps on private pools. */
#include "actor.h"
#include "private_steps.h"

weir_private_pool *actor_new_private_pool(int device, uint32_t flags)
{
    FEAT(weir_private_create)++;
    return private_pool_on(device, flags);
}

static uint32_t pick_flags(struct actor *actor)
{
    return (uint32_t)roll(&actor->dice, 4);
}

void actor_make_private_pool(struct actor *actor, struct site *site, size_t index)
{
    site->private_pools[index] = actor_new_private_pool(site->device, pick_flags(actor));
}

/* The old pool's live blocks stay in the actor's hands. */
void act_replace_private_pool(struct actor *actor)
{
    size_t index = roll(&actor->dice, PRIVATE_POOLS);
    if (one_in(&actor->dice, 4)) {
        DO(weir_private_set_flags, actor->site->private_pools[index], pick_flags(actor));
        return;
    }
    DO(weir_private_release, actor->site->private_pools[index]);
    actor_make_private_pool(actor, actor->site, index);
}

/* Frees a block and makes it again, as a checkpoint does. It must keep its words. Another actor could trim
 * the segment in between. */
void act_restore_private_block(struct actor *actor)
{
    struct site *site = actor->site;
    struct holding *holding = actor_pick_holding(actor);
    if (!actor_alone(actor) || !holding || holding->pool != WEIR_POOL_PRIVATE || !holding->at_home ||
        holding->lent)
        return;
    struct block block = holding->block;
    weir_extent extent = block_at(describe(block.pointer), block.pointer)->extent;
    for (size_t i = 0; i < PRIVATE_POOLS; i++) {
        if (site->private_pools[i] != extent.owner)
            continue;
        program_free(actor->program, site->device, WEIR_POOL_PRIVATE, block,
                     actor_stream(actor, holding->owner));
        DO(weir_private_alloc_at, site->private_pools[i], block.pointer, extent.size, extent.requested);
        model_add(&actor->program->model, site->device, WEIR_POOL_PRIVATE, block);
    }
}
