/* An actor's steps on the pinned host pool. The host writes to a buffer as soon as it has it, so reuse under
 * a kernel that is still reading is a race. */
#include "actor.h"
#include "host_steps.h"

static weir_stream read_on_a_lane(struct actor *actor, struct block block, size_t lane)
{
    actor_dawdle(actor, lane);
    verify(block, actor_stream(actor, lane));
    return actor_stream(actor, lane);
}

static void read_and_record(struct actor *actor, struct block block)
{
    actor->site = &actor->sites[roll(&actor->dice, (size_t)actor->program->devices)];
    weir_stream stream = read_on_a_lane(actor, block, actor_pick_lane(actor));
    DO(weir_host_record_stream, weir, block.pointer, actor->site->device, stream);
}

static void use_and_free(struct actor *actor, struct block *slot)
{
    struct block block = *slot;
    *slot = (struct block){0};
    verify_on_host(block);
    model_remove_pinned(&actor->program->model, block);
    while (one_in(&actor->dice, 3))
        read_and_record(actor, block);
    size_t lane = actor_pick_lane(actor), choice = roll(&actor->dice, 3);
    if (choice == 0) {
        DO(weir_host_free_recorded, weir, block.pointer);
        return;
    }
    weir_stream stream = read_on_a_lane(actor, block, lane);
    if (choice == 1)
        DO(weir_host_free_unjoined, weir, block.pointer);
    else
        DO(weir_host_free, weir, block.pointer, actor->site->device, stream);
}

static size_t pick_words(struct actor *actor)
{
    if (one_in(&actor->dice, 8))
        return roll_size(&actor->dice, 21, 24);
    return one_in(&actor->dice, 2) ? PICK(&actor->dice, actor->program->hot_sizes) / 4
                                   : roll_size(&actor->dice, 0, 21);
}

void act_pin(struct actor *actor)
{
    struct block *slot = &PICK(&actor->dice, actor->pins);
    if (slot->pointer)
        use_and_free(actor, slot);
    struct block block = {.size = 4 * pick_words(actor), .value = (uint32_t)roll(&actor->dice, UINT32_MAX)};
    weir_status status = CALL(weir_host_alloc, weir, block.size, &block.pointer);
    if (status == WEIR_ERROR_OUT_OF_MEMORY && actor->program->host_limit)
        return;
    OK(status);
    model_add_pinned(&actor->program->model, block);
    OK(weir_sim_host_fill(m->sim, block.pointer, block.size, block.value));
    *slot = block;
    if (actor->program->host_limit)
        CHECK_LE(weir_sim_locked_bytes(m->sim), actor->program->host_limit);
}

void act_trim_pinned(struct actor *actor)
{
    if (!actor_start_waiting(actor))
        return;
    DO(weir_host_reclaim_unjoined, weir);
    DO(weir_host_trim, weir);
    actor_stop_waiting(actor);
}

void actor_unpin_all(struct actor *actor)
{
    for (size_t i = 0; i < PINS; i++) {
        if (actor->pins[i].pointer)
            use_and_free(actor, &actor->pins[i]);
    }
}
