/* An actor's steps on streams, and those that wait. */
#include "actor.h"

#define LONGEST_STALL 40 /* steps */

void actor_order(struct actor *actor, size_t waiter, size_t other)
{
    if (waiter == other)
        return;
    m->event_record(m, actor->site->scratch, actor_stream(actor, other));
    m->event_wait(m, actor_stream(actor, waiter), actor->site->scratch);
}

void actor_dawdle(struct actor *actor, size_t lane)
{
    if (one_in(&actor->dice, 2))
        m->delay(m, actor_stream(actor, lane), roll_size(&actor->dice, 10, 20));
}

void actor_pay_debts(struct actor *actor, size_t lane)
{
    for (size_t creditor = 0; creditor < LANES; creditor++) {
        if (actor->site->lanes[lane].debts & 1U << creditor)
            actor_order(actor, lane, creditor);
    }
    actor->site->lanes[lane].debts = 0;
}

void act_delay(struct actor *actor)
{
    actor_dawdle(actor, actor_pick_lane(actor));
}

void act_close_gate(struct actor *actor)
{
    if (actor->gate || actor->program->limit || pthread_rwlock_tryrdlock(&actor->program->gate_lock) != 0)
        return;
    actor->gate = stall(actor_stream(actor, actor_pick_lane(actor)));
    actor->gate_opens_at = actor->step + 1 + (int)roll(&actor->dice, LONGEST_STALL);
}

void act_toggle_retention(struct actor *actor)
{
    struct lane *lane = &actor->site->lanes[actor_pick_lane(actor)];
    if (lane->retained)
        DO(weir_release_stream, weir, actor->site->device, lane->stream);
    else
        DO(weir_retain_stream, weir, actor->site->device, lane->stream);
    lane->retained = !lane->retained;
}

bool actor_start_waiting(struct actor *actor)
{
    return pthread_rwlock_trywrlock(&actor->program->gate_lock) == 0;
}

void actor_stop_waiting(struct actor *actor)
{
    pthread_rwlock_unlock(&actor->program->gate_lock);
}

/* Ends everything that needs the lane's stream to exist. */
static void vacate(struct actor *actor, size_t lane)
{
    struct site *site = actor->site;
    for (size_t i = 0; i < JOBS; i++) {
        if (site->jobs[i].state == JOB_BEGUN && site->jobs[i].lane == lane)
            actor_enqueue_job(actor, &site->jobs[i]);
    }
    for (struct holding *holding = site->holdings; holding < site->holdings + HOLDINGS; holding++) {
        bool needs_it = holding->recorded & 1U << lane && !site->lanes[lane].retained;
        if (holding->block.pointer && (holding->owner == lane || needs_it))
            actor_free_holding(actor, holding);
        holding->recorded &= ~(1U << lane);
    }
    for (size_t debtor = 0; debtor < LANES; debtor++) {
        if (site->lanes[debtor].debts & 1U << lane)
            actor_pay_debts(actor, debtor);
    }
    if (site->lanes[lane].retained)
        DO(weir_release_stream, weir, site->device, site->lanes[lane].stream);
}

/* Nothing promises that a real driver makes a stream without waiting, so there it counts as a wait. */
void act_replace_stream(struct actor *actor)
{
    size_t lane = actor_pick_lane(actor);
    if (!actor_stream(actor, lane) || (!m->sim && !actor_start_waiting(actor)))
        return;
    vacate(actor, lane);
    destroy_stream(actor_stream(actor, lane));
    FEAT(streams_destroyed)++;
    actor->site->lanes[lane] =
        (struct lane){.stream = stream_on(actor->site->device, one_in(&actor->dice, 4))};
    if (!m->sim)
        actor_stop_waiting(actor);
}

void act_synchronize(struct actor *actor)
{
    if (!actor_start_waiting(actor))
        return;
    if (one_in(&actor->dice, 3))
        settle();
    else
        m->stream_synchronize(m, actor_stream(actor, actor_pick_lane(actor)));
    actor_stop_waiting(actor);
}

static weir_status trim_and_wait(struct actor *actor)
{
    size_t choice = roll(&actor->dice, 6);
    if (choice == 0)
        return CALL(weir_private_trim, weir, actor->site->device);
    if (choice < 3)
        return CALL(weir_trim, weir, actor->site->device, WEIR_TRIM_WAIT);
    return CALL(weir_comm_trim, actor_pick_pool(actor));
}

void act_trim(struct actor *actor)
{
    int device = actor->site->device;
    DO(weir_trim, weir, device, WEIR_TRIM_IDLE);
    if (one_in(&actor->dice, 3) || !actor_start_waiting(actor))
        return;
    weir_status status = CALL(weir_reclaim_unjoined, weir, device);
    if (status == WEIR_OK)
        status = trim_and_wait(actor);
    actor_stop_waiting(actor);
    if (status != WEIR_ERROR_WORK_FAILED || !actor_commons(actor)->may_be_stopped)
        OK(status);
}
