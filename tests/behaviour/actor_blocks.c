/* An actor's steps on blocks and work items. */
#include "actor.h"

struct holding *actor_pick_holding(struct actor *actor)
{
    struct holding *holding = actor->site->focus;
    if (!holding || one_in(&actor->dice, 4))
        holding = &actor->site->holdings[roll(&actor->dice, HOLDINGS)];
    return holding->block.pointer ? holding : NULL;
}

static void bury(struct actor *actor, struct holding *holding)
{
    struct site *site = actor->site;
    if (holding->pool == WEIR_POOL_COMPUTE)
        site->graves[site->burials++ % GRAVES] =
            (struct grave){holding->block, actor_stream(actor, holding->owner)};
    *holding = (struct holding){0};
}

static bool overlap(struct block one, struct block other)
{
    uintptr_t first = (uintptr_t)one.pointer;
    uintptr_t second = (uintptr_t)other.pointer;
    return first < second + other.size && second < first + one.size;
}

static void count_reuse(struct actor *actor, struct block block, weir_stream stream)
{
    for (size_t i = 0; i < GRAVES; i++) {
        struct grave *grave = &actor->site->graves[i];
        if (overlap(grave->block, block)) {
            actor->program->cross_stream_reuses += grave->stream != stream;
            grave->block = (struct block){0};
        }
    }
}

void actor_free_holding(struct actor *actor, struct holding *holding)
{
    actor_dawdle(actor, holding->owner);
    give_back(holding->block, actor_stream(actor, holding->owner));
    bury(actor, holding);
}

static uint64_t site_gauge(const struct actor *actor, weir_pool pool, weir_gauge gauge)
{
    return read_gauge(weir, actor->site->device, pool, gauge, WEIR_SIZES_ALL, WEIR_CURRENT);
}

/* Running out is right only under a tight limit, and only if the request would not fit even with no more
 * waste than a page at each end of every block. Other threads would change the figures, so only a lone actor
 * asks. */
static void check_really_full(const struct actor *actor, size_t size)
{
    const struct program *program = actor->program;
    CHECK(program->limit != 0);
    if (program->actors > 1 || program->style == STYLE_STRESS)
        return;
    uint64_t needed = size + site_gauge(actor, WEIR_POOL_COMPUTE, WEIR_GAUGE_ACTIVE_BYTES) +
                      site_gauge(actor, WEIR_POOL_COMM, WEIR_GAUGE_RESERVED_BYTES) +
                      site_gauge(actor, WEIR_POOL_PRIVATE, WEIR_GAUGE_RESERVED_BYTES);
    uint64_t blocks = 1 + site_gauge(actor, WEIR_POOL_COMPUTE, WEIR_GAUGE_ACTIVE_BLOCKS);
    CHECK_GE(needed + blocks * 2 * program->max_page + 32 * MIB, program->limit);
}

static size_t pick_size(struct actor *actor, weir_pool pool)
{
    size_t largest = actor->program->largest;
    if (pool != WEIR_POOL_COMPUTE)
        return roll_size(&actor->dice, 4, largest - 3);
    return roll_size(&actor->dice, one_in(&actor->dice, 2) ? 0 : 22, largest);
}

/* Without the context fence, a private block would need its stream to stay retained. */
static weir_pool pick_kind_of_pool(struct actor *actor)
{
    if (one_in(&actor->dice, 6))
        return WEIR_POOL_COMM;
    return one_in(&actor->dice, 6) && actor->program->context_fence ? WEIR_POOL_PRIVATE : WEIR_POOL_COMPUTE;
}

static weir_status allocate_in(struct actor *actor, weir_pool pool, size_t size, weir_stream stream,
                               void **pointer)
{
    if (pool == WEIR_POOL_COMM)
        return weir_comm_alloc(actor_pick_pool(actor), size, stream, pointer);
    if (pool == WEIR_POOL_PRIVATE)
        return weir_private_alloc(actor->site->private_pools[roll(&actor->dice, PRIVATE_POOLS)], size, stream,
                                  pointer);
    return weir_alloc(weir, actor->site->device, size, stream, pointer);
}

void actor_allocate(struct actor *actor, struct holding *holding, weir_pool pool, size_t size, size_t lane)
{
    weir_stream stream = actor_stream(actor, lane);
    actor_pay_debts(actor, lane);
    void *pointer = NULL;
    weir_status status = allocate_in(actor, pool, size, stream, &pointer);
    if (status == WEIR_ERROR_OUT_OF_MEMORY) {
        check_really_full(actor, size);
        return;
    }
    if (status == WEIR_ERROR_WORK_FAILED) {
        CHECK(pool == WEIR_POOL_COMM && actor->program->may_be_stopped[actor->site->device]);
        actor->program->stopped_allocations++;
        return;
    }
    OK(status);
    CHECK(pointer != NULL && (uintptr_t)pointer % WEIR_ALIGNMENT == 0);
    *holding =
        (struct holding){.block = paint(pointer, size, stream), .pool = pool, .at_home = true, .owner = lane};
    count_reuse(actor, holding->block, stream);
    actor->program->private_blocks += pool == WEIR_POOL_PRIVATE;
}

void act_allocate(struct actor *actor)
{
    struct holding *holding = &actor->site->holdings[roll(&actor->dice, HOLDINGS)];
    if (holding->block.pointer)
        actor_free_holding(actor, holding);
    weir_pool pool = pick_kind_of_pool(actor);
    size_t size = pick_size(actor, pool);
    actor_allocate(actor, holding, pool, size, actor_pick_lane(actor));
}

void act_free(struct actor *actor)
{
    struct holding *holding = actor_pick_holding(actor);
    if (holding)
        actor_free_holding(actor, holding);
}

static void read_on(struct actor *actor, const struct holding *holding, size_t lane)
{
    actor_order(actor, lane, holding->owner);
    actor_dawdle(actor, lane);
    verify(holding->block, actor_stream(actor, lane));
}

void act_free_unjoined(struct actor *actor)
{
    struct holding *holding = actor_pick_holding(actor);
    size_t reader = actor_pick_lane(actor);
    if (!holding || !holding->at_home)
        return;
    struct lane *home = &actor->site->lanes[holding->owner];
    if (!actor->program->context_fence && !(home->retained && actor->site->lanes[reader].retained))
        return;
    read_on(actor, holding, reader);
    OK(weir_free_unjoined(weir, holding->block.pointer));
    home->debts |= 1U << reader;
    bury(actor, holding);
}

void act_free_under_any_stream(struct actor *actor)
{
    struct holding *holding = actor_pick_holding(actor);
    size_t reader = actor_pick_lane(actor);
    if (!holding || (!actor->program->context_fence && !actor->site->lanes[reader].retained))
        return;
    OK(weir_record_all_streams(weir, holding->block.pointer));
    read_on(actor, holding, reader);
    actor_free_holding(actor, holding);
}

void act_rewrite(struct actor *actor)
{
    struct holding *holding = actor_pick_holding(actor);
    if (!holding || holding->lent)
        return;
    read_on(actor, holding, holding->owner);
    holding->block = paint(holding->block.pointer, holding->block.size, actor_stream(actor, holding->owner));
}

void act_change_owner(struct actor *actor)
{
    struct holding *holding = actor_pick_holding(actor);
    if (!holding)
        return;
    size_t lane = actor_pick_lane(actor);
    read_on(actor, holding, lane);
    holding->owner = lane;
    holding->at_home = false;
}

void act_record_stream(struct actor *actor)
{
    struct holding *holding = actor_pick_holding(actor);
    if (!holding)
        return;
    size_t lane = actor_pick_lane(actor);
    read_on(actor, holding, lane);
    OK(weir_record_stream(weir, holding->block.pointer, actor_stream(actor, lane)));
    holding->lent = true;
    holding->recorded |= 1U << lane;
}

/* Frees a block that a slow stream has yet to read, and at once fills one of the same size. Unguarded, it
 * then lets the reader end, so that the harm is a wrong word and never a read of memory that has been
 * unmapped. */
void act_hand_off(struct actor *actor)
{
    struct holding *holding = actor_pick_holding(actor);
    size_t reader = actor_pick_lane(actor);
    if (!holding || holding->pool != WEIR_POOL_COMPUTE || holding->lent)
        return;
    struct holding old = *holding;
    actor_order(actor, reader, old.owner);
    m->delay(m, actor_stream(actor, reader), roll_size(&actor->dice, 18, 21));
    verify(old.block, actor_stream(actor, reader));
    if (!actor->program->unguarded)
        OK(weir_record_stream(weir, old.block.pointer, actor_stream(actor, reader)));
    actor_free_holding(actor, holding);
    actor_allocate(actor, holding, WEIR_POOL_COMPUTE, old.block.size, old.owner);
    if (actor->program->unguarded)
        m->stream_synchronize(m, actor_stream(actor, reader));
}

/* Takes whatever block is in the mailbox, and leaves this one there. */
void act_swap_with_another_actor(struct actor *actor)
{
    struct holding *holding = actor_pick_holding(actor);
    if (!holding || holding->lent)
        return;
    struct mailbox *mailbox = &actor->program->mailboxes[actor->site->device];
    weir_stream stream = actor_stream(actor, holding->owner);
    pthread_mutex_lock(&mailbox->lock);
    struct holding received = {.block = mailbox->block, .pool = mailbox->pool, .owner = holding->owner};
    m->event_wait(m, stream, mailbox->posted);
    m->event_record(m, mailbox->posted, stream);
    mailbox->block = holding->block;
    mailbox->pool = holding->pool;
    pthread_mutex_unlock(&mailbox->lock);
    *holding = received;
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
        .struct_size = sizeof info,
        .device = actor->site->device,
        .kind = one_in(&actor->dice, 4) ? WEIR_WORK_POINT_TO_POINT : WEIR_WORK_COLLECTIVE,
        .stream = actor_stream(actor, job->lane),
        .comm = actor->site->device == 0 ? actor->program->comm : NULL,
        .buffers = buffers,
        .buffer_count = LENGTH(buffers),
        .flags = timing | (job->on_current_stream ? WEIR_WORK_ON_CURRENT_STREAM : 0),
    };
    OK(weir_work_begin(weir, &info, &job->work));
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
    OK(weir_work_enqueued(weir, job->work));
    m->event_record(m, job->done, stream);
    if (job->on_current_stream)
        order_owners_after(actor, job);
    job->state = JOB_ENQUEUED;
}

static void fail_job(struct actor *actor, const struct job *job)
{
    actor->program->may_be_stopped[actor->site->device] = true;
    OK(weir_work_failed(weir, job->work, (weir_work_failure)(WEIR_FAILURE_TIMEOUT + roll(&actor->dice, 4))));
}

void act_reset(struct actor *actor)
{
    int device = actor->site->device;
    if (one_in(&actor->dice, 3)) {
        OK(weir_comm_reset(actor_pick_pool(actor)));
        return;
    }
    for (size_t i = 0; i < POOLS; i++)
        OK(weir_comm_reset(actor->program->pools[device][i]));
    if (actor->program->actors == 1)
        actor->program->may_be_stopped[device] = false;
}

/* A job may be waited for by any number of streams before it is dropped, or by none. */
static void follow_job(struct actor *actor, struct job *job)
{
    if (one_in(&actor->dice, 8))
        OK(weir_work_poll(weir, actor->site->device));
    if (one_in(&actor->dice, 16))
        fail_job(actor, job);
    else if (m->event_passed(m, job->done))
        OK(weir_work_completed(weir, job->work));
    if (!one_in(&actor->dice, 4)) {
        weir_stream waiter = actor_stream(actor, actor_pick_lane(actor));
        m->event_wait(m, waiter, job->done);
        OK(weir_work_waited(weir, job->work, waiter));
    }
    if (!one_in(&actor->dice, 3))
        job->state = JOB_NONE;
}

void act_advance_job(struct actor *actor)
{
    struct job *job = &actor->site->jobs[roll(&actor->dice, JOBS)];
    if (job->state == JOB_NONE)
        begin_job(actor, job);
    else if (job->state == JOB_BEGUN)
        actor_enqueue_job(actor, job);
    else
        follow_job(actor, job);
}
