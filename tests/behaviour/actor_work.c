/* An actor's steps on work items, their failures and their communicator. */
#include "actor.h"

weir_work actor_begin_work(struct actor *actor, weir_work_info info)
{
    weir_work work;
    info.struct_size = sizeof info;
    DO(weir_work_begin, weir, &info, &work);
    actor->program->model.devices[info.device].work_items++;
    return work;
}

static void begin_job(struct actor *actor, struct job *job)
{
    void *buffers[LENGTH(job->blocks)];
    job->lane = actor_pick_lane(actor);
    job->on_current_stream = one_in(&actor->dice, 3);
    uint32_t timing = one_in(&actor->dice, 4) ? WEIR_WORK_TIMED : 0;
    for (size_t i = 0; i < LENGTH(buffers); i++) {
        struct holding *holding = actor_pick_holding(actor);
        job->blocks[i] = holding ? holding->block : (struct block){0};
        buffers[i] = job->blocks[i].pointer;
        if (holding) {
            actor_order(actor, job->lane, holding->owner);
            holding->lent = true;
        }
    }
    weir_work_info info = {
        .device = actor->site->device,
        .kind = one_in(&actor->dice, 4) ? WEIR_WORK_POINT_TO_POINT : WEIR_WORK_COLLECTIVE,
        .stream = actor_stream(actor, job->lane),
        .comm = actor->site->device == 0 ? actor->program->comm : NULL,
        .buffers = buffers,
        .buffer_count = LENGTH(buffers),
        .flags = timing | (job->on_current_stream ? WEIR_WORK_ON_CURRENT_STREAM : 0),
    };
    job->work = actor_begin_work(actor, info);
    job->state = JOB_BEGUN;
}

static void order_owners_after(struct actor *actor, const struct job *job)
{
    for (const struct holding *holding = actor->site->holdings; holding < actor->site->holdings + HOLDINGS;
         holding++) {
        void *pointer = holding->block.pointer;
        if (pointer && (pointer == job->blocks[0].pointer || pointer == job->blocks[1].pointer))
            actor_order(actor, holding->owner, job->lane);
    }
}

/* The job's blocks may have been freed since it began. */
void actor_enqueue_job(struct actor *actor, struct job *job)
{
    weir_stream stream = actor_stream(actor, job->lane);
    actor_dawdle(actor, job->lane);
    for (size_t i = 0; i < LENGTH(job->blocks); i++)
        verify(job->blocks[i], stream);
    DO(weir_work_enqueued, weir, job->work);
    m->event_record(m, job->done, stream);
    if (job->on_current_stream)
        order_owners_after(actor, job);
    job->state = JOB_ENQUEUED;
}

void actor_enqueue_jobs(struct actor *actor)
{
    for (struct job *job = actor->site->jobs; job < actor->site->jobs + JOBS; job++) {
        if (job->state == JOB_BEGUN)
            actor_enqueue_job(actor, job);
    }
}

static void expect_failure(struct actor *actor)
{
    actor_commons(actor)->may_be_stopped = true;
    actor_commons(actor)->has_failed = true;
}

static void fail_job(struct actor *actor, const struct job *job)
{
    expect_failure(actor);
    DO(weir_work_failed, weir, job->work, (weir_work_failure)(WEIR_FAILURE_TIMEOUT + roll(&actor->dice, 4)));
}

static void haunt(struct ghost *ghost)
{
    for (size_t i = 0; i < LENGTH(ghost->blocks); i++)
        verify(ghost->blocks[i], ghost->stream);
    FEAT(late_peer_reads)++;
}

void program_lay_ghost(struct program *program)
{
    if (!program->ghost.walking)
        return;
    haunt(&program->ghost);
    m->stream_synchronize(m, program->ghost.stream);
    program->ghost.walking = false;
}

/* A reset vouches that no peer will touch the buffers. Only a lone actor has a ghost, so no gate but its own
 * matters. */
void act_reset(struct actor *actor)
{
    struct commons *commons = actor_commons(actor);
    if (actor->program->ghost.walking && (actor->gate || one_in(&actor->dice, 2)))
        return;
    program_lay_ghost(actor->program);
    if (one_in(&actor->dice, 3)) {
        DO(weir_comm_reset, actor_pick_pool(actor));
        return;
    }
    for (size_t i = 0; i < POOLS; i++)
        DO(weir_comm_reset, commons->pools[i]);
    if (actor_alone(actor))
        commons->may_be_stopped = false;
}

/* A job may be waited for by any number of streams before it is dropped, or by none. */
static void follow_job(struct actor *actor, struct job *job)
{
    if (one_in(&actor->dice, 8))
        DO(weir_work_poll, weir, actor->site->device);
    if (one_in(&actor->dice, 16))
        fail_job(actor, job);
    else if (m->event_passed(m, job->done))
        DO(weir_work_completed, weir, job->work);
    if (!one_in(&actor->dice, 4)) {
        weir_stream waiter = actor_stream(actor, actor_pick_lane(actor));
        m->event_wait(m, waiter, job->done);
        DO(weir_work_waited, weir, job->work, waiter);
    }
    if (!one_in(&actor->dice, 3))
        job->state = JOB_NONE;
}

void act_advance_job(struct actor *actor)
{
    struct job *job = &actor->site->jobs[roll(&actor->dice, JOBS)];
    if (actor->program->ghost.walking)
        haunt(&actor->program->ghost);
    if (job->state == JOB_NONE)
        begin_job(actor, job);
    else if (job->state == JOB_BEGUN)
        actor_enqueue_job(actor, job);
    else
        follow_job(actor, job);
}

/* Work fails before it is enqueued, so Weir cannot have let it go. Its peer reads on, after the work's end
 * and after the frees. */
void act_lose_peer(struct actor *actor)
{
    struct ghost *ghost = &actor->program->ghost;
    struct job *job = &PICK(&actor->dice, actor->site->jobs);
    if (!actor->program->comm || actor->site->device != 0 || ghost->walking || job->state == JOB_ENQUEUED)
        return;
    if (job->state == JOB_NONE)
        begin_job(actor, job);
    fail_job(actor, job);
    actor_enqueue_job(actor, job);
    m->event_wait(m, ghost->stream, job->done);
    *ghost = (struct ghost){ghost->stream, {job->blocks[0], job->blocks[1]}, true};
    haunt(ghost);
}

static bool detach_everywhere(struct actor *actor)
{
    struct commons *commons = actor_commons(actor);
    for (size_t i = 0; i < POOLS - 1; i++) {
        weir_status status = CALL(weir_comm_detach, commons->pools[i], actor->program->comm);
        if (status == WEIR_ERROR_WORK_FAILED && commons->has_failed)
            return false;
        OK(status);
    }
    return true;
}

/* The pools keep their segments and their live blocks, which the new communicator must register. */
void act_replace_communicator(struct actor *actor)
{
    struct program *program = actor->program;
    if (!program->comm || actor->site->device != 0 || !actor_start_waiting(actor))
        return;
    actor_enqueue_jobs(actor);
    program_lay_ghost(program);
    if (one_in(&actor->dice, 2) && detach_everywhere(actor)) {
        destroy_comm(program->comm);
    } else {
        expect_failure(actor);
        abort_comm(program->comm);
        FEAT(weir_comm_aborted)++;
    }
    program->comm = lone_comm();
    for (size_t i = 0; i < POOLS - 1; i++)
        DO(weir_comm_attach, actor_commons(actor)->pools[i], program->comm);
    actor_stop_waiting(actor);
}
