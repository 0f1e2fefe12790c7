/* An actor's life: it picks steps by weight, and checks after each. */
#include "actor.h"
#include "survey.h"

#define CHECKS_BETWEEN_WALKS 16

struct action {
    const char *name;
    void (*take)(struct actor *);
    size_t weight, weight_under_stress;
};

#define ACTION(name, weight, weight_under_stress)                                                            \
    {                                                                                                        \
#name, act_##name, weight, weight_under_stress                                                       \
    }

static const struct action actions[] = {
    ACTION(allocate, 60, 120),
    ACTION(free, 20, 16),
    ACTION(free_unjoined, 16, 24),
    ACTION(free_under_any_stream, 6, 6),
    ACTION(rewrite, 6, 12),
    ACTION(change_owner, 10, 20),
    ACTION(record_stream, 10, 20),
    ACTION(hand_off, 3, 8),
    ACTION(swap_with_another_actor, 4, 8),
    ACTION(advance_job, 24, 48),
    ACTION(reset, 4, 8),
    ACTION(delay, 10, 10),
    ACTION(close_gate, 3, 0),
    ACTION(toggle_retention, 3, 3),
    ACTION(replace_stream, 3, 0),
    ACTION(synchronize, 2, 1),
    ACTION(trim, 1, 1),
    ACTION(replace_private_pool, 2, 4),
    ACTION(run_graph, 4, 0),
};

static size_t weight_of(const struct action *action, enum style style)
{
    return style == STYLE_STRESS ? action->weight_under_stress : action->weight;
}

static const struct action *pick_action(struct actor *actor)
{
    enum style style = actor->program->style;
    size_t total = 0;
    for (size_t i = 0; i < LENGTH(actions); i++)
        total += weight_of(&actions[i], style);
    const struct action *action = actions;
    for (size_t ticket = roll(&actor->dice, total); ticket >= weight_of(action, style); action++)
        ticket -= weight_of(action, style);
    return action;
}

static const struct action *next_action(struct actor *actor)
{
    static const struct action routine = ACTION(follow_routine, 0, 0);
    if (actor->program->style != STYLE_ROUTINE)
        return pick_action(actor);
    if (!actor->sites[0].disturbed || !one_in(&actor->dice, actor->sites[0].focus ? 2 : 8))
        return &routine;
    return pick_action(actor);
}

static void prepare_site(struct actor *actor, int device, bool legacy)
{
    struct site *site = &actor->sites[device];
    site->device = device;
    site->scratch = m->event_create(m, device);
    for (size_t i = 0; i < JOBS; i++)
        site->jobs[i].done = m->event_create(m, device);
    for (size_t i = 0; i < PRIVATE_POOLS; i++)
        actor_make_private_pool(actor, site, i);
    for (size_t i = 0; i < LANES; i++) {
        struct lane *lane = &site->lanes[i];
        lane->stream = legacy && i == 0 ? NULL : stream_on(device, one_in(&actor->dice, 4));
        lane->retained = one_in(&actor->dice, 2);
        if (lane->retained)
            OK(weir_retain_stream(weir, device, lane->stream));
    }
}

void actor_prepare(struct actor *actor, struct program *program, int number)
{
    *actor = (struct actor){.program = program, .dice = dice_from(program->seed * 16 + (uint64_t)number + 1)};
    for (int device = 0; device < program->devices; device++)
        prepare_site(actor, device, number == 0 && device == 0 && one_in(&actor->dice, 2));
}

static void open_gate(struct actor *actor)
{
    if (!actor->gate)
        return;
    resume(actor->gate);
    actor->gate = NULL;
    pthread_rwlock_unlock(&actor->program->gate_lock);
}

static void check_step(struct actor *actor)
{
    int interval = actor->program->steps_between_checks;
    if (actor->step % interval == 0)
        OK(weir_check(weir, actor->site->device));
    if (actor->program->unguarded && m->saw_wrong_word(m))
        actor->program->stop = true;
    if (!actor->program->unguarded && m->fault(m))
        fail_at(PLACE("the machine"), "%s", m->fault(m));
    if (actor->program->mirrored && actor->program->actors == 1 &&
        actor->step % (interval * CHECKS_BETWEEN_WALKS) == 0) {
        check_walk_against_gauges(actor->site->device);
        check_walk_against_mirror(actor->site->device);
    }
}

static void clear_site(struct actor *actor)
{
    struct site *site = actor->site;
    for (size_t i = 0; i < JOBS; i++) {
        if (site->jobs[i].state == JOB_BEGUN)
            actor_enqueue_job(actor, &site->jobs[i]);
    }
    for (size_t i = 0; i < HOLDINGS; i++) {
        if (site->holdings[i].block.pointer)
            actor_free_holding(actor, &site->holdings[i]);
    }
    for (size_t i = 0; i < PRIVATE_POOLS; i++)
        OK(weir_private_release(site->private_pools[i]));
    check_step(actor);
}

static void take_steps(void *argument)
{
    struct actor *actor = argument;
    for (; actor->step < actor->program->steps && !actor->program->stop; actor->step++) {
        if (actor->step >= actor->gate_opens_at)
            open_gate(actor);
        const struct action *action = next_action(actor);
        actor->site = &actor->sites[roll(&actor->dice, (size_t)actor->program->devices)];
        actor->doing = action->name;
        action->take(actor);
        check_step(actor);
    }
    actor->doing = "clearing up";
    for (int device = 0; device < actor->program->devices; device++) {
        actor->site = &actor->sites[device];
        clear_site(actor);
    }
}

void actor_run(void *argument)
{
    struct actor *actor = argument;
    char failure[FAILURE_SIZE];
    bool passed = attempt(take_steps, actor, NULL, failure);
    open_gate(actor);
    actor->program->steps_taken += (uint64_t)actor->step;
    if (passed)
        return;
    actor->program->stop = true;
    fail_at(PLACE(actor->doing), "step %d: %s", actor->step, failure);
}
