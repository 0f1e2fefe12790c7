/* An actor's steps on private pools. */
#include "actor.h"
#include "private_steps.h"

void actor_make_private_pool(struct actor *actor, struct site *site, size_t index)
{
    site->private_pools[index] = private_pool_on(site->device, (uint32_t)roll(&actor->dice, 4));
}

/* The old pool's live blocks stay in the actor's hands. */
void act_replace_private_pool(struct actor *actor)
{
    size_t index = roll(&actor->dice, PRIVATE_POOLS);
    OK(weir_private_release(actor->site->private_pools[index]));
    actor_make_private_pool(actor, actor->site, index);
}

static machine_graph *capture_with(struct actor *actor, weir_private_pool *pool, weir_stream stream)
{
    OK(weir_captures_begin(weir, actor->site->device));
    m->capture_begin(m, stream);
    m->delay(m, stream, 1);
    for (int i = 0; i < 3; i++) {
        size_t size = roll_size(&actor->dice, 10, 24);
        void *pointer = NULL;
        weir_status status = weir_private_alloc(pool, size, stream, &pointer);
        if (status == WEIR_ERROR_OUT_OF_MEMORY && actor->program->limit)
            break;
        OK(status);
        struct block scratch = paint(pointer, size, stream);
        m->delay(m, stream, roll_size(&actor->dice, 10, 20));
        (one_in(&actor->dice, 2) ? give_back : drop)(scratch, stream);
    }
    machine_graph *graph = m->capture_keep(m, stream);
    CHECK(graph != NULL);
    OK(weir_captures_end(weir, actor->site->device));
    return graph;
}

/* Captures a graph, launches it and releases its pool at once. A capture would forbid other actors' waits,
 * and a real driver may wait while it prepares a graph. */
void act_run_graph(struct actor *actor)
{
    const struct lane *capturer = &actor->site->lanes[actor_pick_lane(actor)];
    const struct lane *launcher = &actor->site->lanes[actor_pick_lane(actor)];
    if (actor->program->actors > 1 || (actor->gate && !m->sim) || !capturer->stream || !capturer->retained)
        return;
    if (!launcher->stream || (!launcher->retained && !actor->program->context_fence))
        return;
    weir_private_pool *pool = private_pool_on(actor->site->device, 0);
    machine_graph *graph = capture_with(actor, pool, capturer->stream);
    for (size_t launches = 1 + roll(&actor->dice, 3); launches > 0; launches--)
        m->graph_launch(m, graph, launcher->stream);
    m->graph_destroy(m, graph);
    OK(weir_private_release(pool));
    actor->program->graphs++;
}
