/* Steps on threads that soon end, and frees of blocks that are already free. A second free is wrong for
 * certain only while nobody can have been given the address again. */
#include "actor.h"

#include <sched.h>

#define PER_THREAD_STREAM ((weir_stream)2) /* NOLINT(performance-no-int-to-ptr): cudaStreamPerThread */

struct errand {
    pthread_t thread;
    void (*body)(void *);
    void *argument;
    bool passed;
    char failure[FAILURE_SIZE];
};

static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    errand->passed = attempt(errand->body, errand->argument, NULL, errand->failure);
    FEAT(threads_ended)++;
    tally_flush();
    return NULL;
}

/* Unlike a helper, an errand may be started by any thread. */
static void start_errand(struct errand *errand, void (*body)(void *), void *argument)
{
    errand->body = body;
    errand->argument = argument;
    CHECK(pthread_create(&errand->thread, NULL, run_errand, errand) == 0);
}

static void join_errand(struct errand *errand)
{
    pthread_join(errand->thread, NULL);
    if (!errand->passed)
        fail_at(PLACE("on an errand"), "%s", errand->failure);
}

static void send_on_errand(void (*body)(void *), void *argument)
{
    struct errand errand;
    start_errand(&errand, body, argument);
    join_errand(&errand);
}

/* The stream ends with its thread, and its work goes on. */
static void use_per_thread_stream(struct actor *actor)
{
    size_t size = PICK(&actor->dice, actor->program->hot_sizes);
    void *pointer = NULL;
    if (actor->site->device != 0 ||
        !actor_got(actor, CALL(weir_alloc, weir, 0, size, PER_THREAD_STREAM, &pointer), size))
        return;
    struct block block =
        program_adopt(actor->program, 0, WEIR_POOL_COMPUTE, pointer, size, PER_THREAD_STREAM);
    m->delay(m, PER_THREAD_STREAM, roll_size(&actor->dice, 10, 20));
    program_free(actor->program, 0, WEIR_POOL_COMPUTE, block, PER_THREAD_STREAM);
}

static void take_a_few_steps(void *argument)
{
    static void (*const steps[])(struct actor *) = {
        act_allocate, act_free,        act_free_unjoined,    act_churn,
        act_hand_off, act_advance_job, use_per_thread_stream};
    struct actor *actor = argument;
    for (size_t left = 1 + roll(&actor->dice, 12); left > 0; left--)
        PICK(&actor->dice, steps)(actor);
}

void act_delegate(struct actor *actor)
{
    send_on_errand(take_a_few_steps, actor);
}

struct corpse {
    struct actor *actor;
    void *pointer;
    weir_stream stream;
};

static void check_dead(void *argument)
{
    const struct corpse *corpse = argument;
    weir_status status = one_in(&corpse->actor->dice, 2)
                             ? CALL(weir_free, weir, corpse->pointer, corpse->stream)
                             : CALL(weir_free_unjoined, weir, corpse->pointer);
    REFUSED(status, WEIR_ERROR_INVALID_POINTER, NULL);
    REFUSED(CALL(weir_record_stream, weir, corpse->pointer, corpse->stream), WEIR_ERROR_INVALID_POINTER,
            NULL);
    FEAT(double_frees_refused)++;
}

static bool awaits_a_job(const struct site *site, const void *pointer)
{
    for (const struct job *job = site->jobs; job < site->jobs + JOBS; job++) {
        if (job->state == JOB_BEGUN &&
            (job->blocks[0].pointer == pointer || job->blocks[1].pointer == pointer))
            return true;
    }
    return false;
}

/* Among other actors, only a block that work holds is sure to stay free. */
void act_free_twice(struct actor *actor)
{
    struct holding *holding = actor_pick_holding(actor);
    if (!holding || !(actor_alone(actor) || awaits_a_job(actor->site, holding->block.pointer)))
        return;
    struct corpse corpse = {actor, holding->block.pointer, actor_stream(actor, holding->owner)};
    actor_free_holding(actor, holding);
    if (one_in(&actor->dice, 8))
        send_on_errand(check_dead, &corpse);
    else
        check_dead(&corpse);
}

static void ignore_extent(void *context, weir_extent_kind kind, const weir_extent *extent)
{
    (void)context;
    (void)kind;
    (void)extent;
}

/* The threads that freed them have mostly ended. If Weir took a dead block for live, the model would say so.
 */
void actor_free_the_dead_again(struct actor *actor)
{
    for (const struct grave *grave = actor->site->graves; grave < actor->site->graves + GRAVES; grave++) {
        struct corpse corpse = {actor, grave->block.pointer, actor_commons(actor)->stream};
        if (corpse.pointer && weir_describe(weir, corpse.pointer, ignore_extent, NULL) != WEIR_OK)
            check_dead(&corpse);
    }
}

struct race {
    void *pointer;
    weir_stream stream;
    atomic_int ready, freed, refused;
};

static void free_at_the_signal(void *argument)
{
    struct race *race = argument;
    race->ready++;
    for (unsigned spins = 1; race->ready < 2; spins++) {
        if (spins % 4096 == 0)
            sched_yield();
    }
    weir_status status = CALL(weir_free, weir, race->pointer, race->stream);
    race->freed += status == WEIR_OK;
    race->refused += status == WEIR_ERROR_INVALID_POINTER;
}

/* The thread that has just churned and a new one free the same block at once. */
void actor_race_to_free(struct actor *actor)
{
    int device = actor->site->device;
    size_t size = PICK(&actor->dice, actor->program->hot_sizes);
    struct race race = {.stream = actor_commons(actor)->stream};
    act_churn(actor);
    if (!actor_got(actor, CALL(weir_alloc, weir, device, size, race.stream, &race.pointer), size))
        return;
    struct block block =
        program_adopt(actor->program, device, WEIR_POOL_COMPUTE, race.pointer, size, race.stream);
    model_remove(&actor->program->model, device, WEIR_POOL_COMPUTE, block);
    struct errand rival;
    start_errand(&rival, free_at_the_signal, &race);
    free_at_the_signal(&race);
    join_errand(&rival);
    CHECK(race.freed == 1 && race.refused == 1);
    FEAT(racing_frees)++;
}
