/* A routine that an actor repeats between its random steps, so that moves recur and are made in views. It
 * takes a row of blocks, frees every other one, and takes a block that none of those holes fits. The random
 * steps then favour that block, and another stream asks for its pages once it is freed. */
#include "actor.h"
#include "survey.h"

/* Where each part of the routine starts. */
enum {
    ROW = 8,
    TAKE_LONG = ROW + ROW / 2,
    FREE_LONG = TAKE_LONG + 6,
    INTRUDE,
    CLEAR = INTRUDE + 2,
    ROUTINE_STEPS
};

static size_t row_size(const struct program *program)
{
    return program->limit ? program->limit / (ROW + 1) / (size_t)program->actors
                          : (size_t)1 << (program->largest - 1);
}

static void empty(struct actor *actor, struct holding *holding)
{
    if (holding->block.pointer)
        actor_free_holding(actor, holding);
}

static void fill(struct actor *actor, struct holding *holding, size_t size, size_t lane)
{
    empty(actor, holding);
    actor_allocate(actor, holding, WEIR_POOL_COMPUTE, size, lane);
}

/* Only a lone actor can tell whose pages changed their address without a mapping call. */
static void take_long_block(struct actor *actor)
{
    struct site *site = actor->site;
    bool alone = actor_alone(actor) && actor->program->mirrored;
    size_t size = 3 * row_size(actor->program) + (site->disturbed && one_in(&actor->dice, 4) ? 3 * MIB : KIB);
    uint64_t calls = COUNTER(MAP_CALLS), changes = alone ? changes_seen(WEIR_PAGES_MAPPED) : 0;
    site->focus = &site->holdings[ROW];
    fill(actor, site->focus, size, site->routine_lane);
    bool reused = alone && COUNTER(MAP_CALLS) == calls && changes_seen(WEIR_PAGES_MAPPED) != changes;
    FEAT(view_reuses) += reused;
    site->disturbed = one_in(&actor->dice, reused ? 2 : 8);
}

static void clear(struct actor *actor)
{
    struct site *site = actor->site;
    for (size_t i = 0; i < HOLDINGS; i++)
        empty(actor, &site->holdings[i]);
    if (site->disturbed && one_in(&actor->dice, 2)) { /* which also forgives views that did not pay */
        act_trim(actor);
        site->routine_lane = actor_pick_lane(actor);
    }
    if (one_in(&actor->dice, 2))
        act_synchronize(actor);
}

void act_follow_routine(struct actor *actor)
{
    struct site *site = actor->site;
    size_t step = site->routine_steps++ % ROUTINE_STEPS;
    if (step < ROW) {
        fill(actor, &site->holdings[step], row_size(actor->program), site->routine_lane);
    } else if (step < TAKE_LONG) {
        empty(actor, &site->holdings[2 * (step - ROW)]);
    } else if (step == TAKE_LONG) {
        take_long_block(actor);
    } else if (step == FREE_LONG) {
        empty(actor, &site->holdings[ROW]);
        site->focus = NULL;
    } else if (step == CLEAR) {
        clear(actor);
    } else if (step >= INTRUDE && site->disturbed) {
        fill(actor, &site->holdings[0], row_size(actor->program), actor_pick_lane(actor));
    }
}
