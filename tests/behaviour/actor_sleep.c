/* An actor's regions, their sleep and wake, and overflow. Each actor has regions of its own, whose blocks it
 * passes to no other. It wakes them within the step or, if there is no room, frees all that it has there. */
#include "actor.h"
#include "actor_tally.h"

#include <stdio.h>

struct nap {
    struct actor *actor;
    const char *names[REGIONS];
    size_t count; /* 0 for the whole process */
    bool chosen[REGIONS + 1];
    uint32_t flags;
};

void actor_make_regions(struct actor *actor, int number)
{
    for (size_t i = 0; i < REGIONS; i++) {
        struct region *region = &actor->regions[i];
        region->kept = !i || one_in(&actor->dice, 2);
        (void)snprintf(region->name, sizeof region->name, "%d.%zu", number, i);
        OK(weir_region_make(region->name, region->kept ? WEIR_REGION_KEEP : 0, &region->number));
    }
}

size_t actor_enter_a_region(struct actor *actor)
{
    size_t index = actor->program->sleeps && !actor->left_asleep ? roll(&actor->dice, REGIONS + 1) : 0;
    weir_set_region(index ? actor->regions[index - 1].number : 0);
    return index;
}

static struct nap plan_nap(struct actor *actor)
{
    struct nap nap = {actor, .flags = one_in(&actor->dice, 8) ? WEIR_SLEEP_DISCARD : 0};
    size_t set = 1 + roll(&actor->dice, (1U << REGIONS) - 1);
    nap.chosen[0] = actor_alone(actor) && actor->program->style != STYLE_STRESS && one_in(&actor->dice, 3);
    for (size_t i = 0; i < REGIONS; i++) {
        nap.chosen[i + 1] = nap.chosen[0] || set >> i & 1;
        if (nap.chosen[i + 1] && !nap.chosen[0])
            nap.names[nap.count++] = actor->regions[i].name;
    }
    return nap;
}

static bool loses(const struct nap *nap, size_t index)
{
    return index && nap->chosen[index] && (nap->flags || !nap->actor->regions[index - 1].kept);
}

/* Ends the reads that would otherwise come after the contents have gone. */
static void end_later_reads(const struct nap *nap)
{
    struct actor *actor = nap->actor;
    bool lossy = false;
    for (size_t index = 1; index <= REGIONS; index++)
        lossy |= loses(nap, index);
    for (int device = 0; device < actor->program->devices; device++) {
        actor->site = &actor->sites[device];
        if (lossy || actor->program->limit)
            actor_enqueue_jobs(actor);
        if (lossy)
            actor_end_graph(actor);
    }
    if (actor_alone(actor))
        program_lay_ghost(actor->program);
}

static void share_a_block(struct actor *actor)
{
    struct holding *holding = actor_pick_holding(actor);
    weir_ticket ticket;
    if (!holding || holding->pool == WEIR_POOL_COMM || !program_is_thorough(actor->program))
        return;
    weir_status status = CALL(weir_export, weir, holding->block.pointer, &ticket);
    if (status != WEIR_OK)
        REFUSED(status, WEIR_ERROR_INVALID_STATE, "overflowed");
}

static void free_unread(struct actor *actor, struct holding *holding)
{
    FEAT(sleeping_blocks_freed)++;
    if (holding->pool != WEIR_POOL_COMM && one_in(&actor->dice, 2)) {
        actor_drop_holding(actor, holding);
        return;
    }
    model_remove(&actor->program->model, actor->site->device, holding->pool, holding->block);
    DO(weir_free, weir, holding->block.pointer, actor_stream(actor, holding->owner));
    *holding = (struct holding){0};
}

static void allocate_in_vain(const struct nap *nap)
{
    struct actor *actor = nap->actor;
    size_t index = roll(&actor->dice, REGIONS + 1);
    void *pointer = NULL;
    if (!nap->chosen[index])
        return;
    weir_set_region(index ? actor->regions[index - 1].number : 0);
    weir_status status = CALL(weir_alloc, weir, actor->site->device, actor->program->hot_sizes[1],
                              actor_commons(actor)->stream, &pointer);
    weir_set_region(0);
    REFUSED(status, WEIR_ERROR_INVALID_STATE, "sleep");
}

static void take_up_room(struct actor *actor, struct holding *holding)
{
    size_t size = roll_size(&actor->dice, 22, actor->program->largest);
    actor_free_holding(actor, holding);
    actor_allocate(actor, holding, WEIR_POOL_COMPUTE, size, actor_pick_lane(actor));
}

static void step_while_asleep(const struct nap *nap)
{
    struct actor *actor = nap->actor;
    actor->site = &actor->sites[roll(&actor->dice, (size_t)actor->program->devices)];
    struct holding *holding = actor_pick_holding(actor);
    size_t choice = roll(&actor->dice, 12);
    if (choice == 0)
        DO(weir_trim, weir, actor->site->device, one_in(&actor->dice, 2) ? WEIR_TRIM_IDLE : WEIR_TRIM_WAIT);
    else if (choice == 1)
        allocate_in_vain(nap);
    else if (choice == 2)
        act_replace_private_pool(actor);
    else if (choice == 3)
        act_toggle_recording(actor);
    else if (choice < 6 && !nap->chosen[0])
        act_churn(actor);
    else if (holding && nap->chosen[holding->region])
        free_unread(actor, holding);
    else if (holding)
        take_up_room(actor, holding);
    OK(weir_check(weir, actor->site->device));
    if (actor_alone(actor))
        program_audit(actor->program, actor->site->device);
}

static bool try_waking(struct actor *actor, const char *const *names, size_t count)
{
    weir_status status = CALL(weir_wake, weir, names, count, NULL);
    if (status != WEIR_ERROR_OUT_OF_MEMORY || !actor->program->limit)
        OK(status);
    FEAT(wakes_refused) += status != WEIR_OK;
    return status == WEIR_OK;
}

/* Nothing has taken what the whole process gave away, so only a lowered limit can be in the way. */
static bool wake(const struct nap *nap)
{
    struct program *program = nap->actor->program;
    bool woken = try_waking(nap->actor, nap->names, nap->count);
    if (woken || nap->count)
        return woken;
    CHECK(!program->small_card);
    for (int device = 0; device < program->devices; device++) {
        DO(weir_set_limit, weir, device, 0);
        program->commons[device].room = program->limit;
    }
    DO(weir_wake, weir, NULL, 0, NULL);
    return true;
}

static void end_nap(const struct nap *nap, bool woken)
{
    struct actor *actor = nap->actor;
    for (int device = 0; device < actor->program->devices; device++) {
        struct site *site = actor->site = &actor->sites[device];
        if (!woken)
            actor_end_graph(actor);
        for (struct holding *holding = site->holdings; holding < site->holdings + HOLDINGS; holding++) {
            if (holding->block.pointer && !woken && nap->chosen[holding->region])
                free_unread(actor, holding);
            else if (holding->block.pointer && loses(nap, holding->region))
                holding->block =
                    paint(holding->block.pointer, holding->block.size, actor_stream(actor, holding->owner));
        }
    }
    actor->left_asleep = !woken;
    actor->program->sleepers -= woken;
}

static void take_nap(struct actor *actor)
{
    struct program *program = actor->program;
    struct nap nap = plan_nap(actor);
    weir_sleep_result result = {.struct_size = sizeof result};
    if (one_in(&actor->dice, 4))
        share_a_block(actor);
    end_later_reads(&nap);
    for (size_t left = roll(&actor->dice, 4); left > 0; left--)
        act_lend_to_peer(actor);
    program->model.has_slept = true;
    weir_status status = CALL(weir_sleep, weir, nap.names, nap.count, nap.flags, &result);
    if (status == WEIR_ERROR_OUT_OF_MEMORY && (program->host_limit || program->style == STYLE_STRESS))
        return;
    OK(status);
    FEAT(sleeps_that_kept_contents) += result.kept_bytes != 0;
    FEAT(sleeps_beside_shared_blocks) += result.shared_bytes != 0;
    program->sleepers++;
    program->all_asleep = nap.chosen[0];
    for (size_t left = roll(&actor->dice, 12); left > 0; left--)
        step_while_asleep(&nap);
    bool woken = wake(&nap);
    program->all_asleep = false;
    end_nap(&nap, woken);
}

void actor_wake_late(struct actor *actor)
{
    const char *names[REGIONS];
    for (size_t i = 0; i < REGIONS; i++)
        names[i] = actor->regions[i].name;
    if (!actor->left_asleep || !try_waking(actor, names, REGIONS))
        return;
    actor->left_asleep = false;
    actor->program->sleepers--;
}

void act_sleep(struct actor *actor)
{
    if (!actor->program->sleeps || !actor_start_waiting(actor))
        return;
    (actor->left_asleep ? actor_wake_late : take_nap)(actor);
    actor_stop_waiting(actor);
}

void act_change_overflow(struct actor *actor)
{
    struct program *program = actor->program;
    char conf[40];
    if (!program->overflows)
        return;
    (void)snprintf(conf, sizeof conf, "overflow:%zu", roll(&actor->dice, 4) << (program->largest - 1));
    DO(weir_configure, weir, conf);
}
