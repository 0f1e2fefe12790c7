#include "base/keeper.h"

#include <stdio.h>

#include "base/descriptor.h"
#include "base/thread.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list keepers = {&keepers, &keepers};

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        ;
}

static void do_jobs(struct keeper *keeper)
{
    for (await(&keeper->asked); keeper->job; await(&keeper->asked)) {
        keeper->status = keeper->job(keeper->context);
        if (keeper->status != WEIR_OK)
            snprintf(keeper->error, sizeof keeper->error, "%s", weir_last_error());
        sem_post(&keeper->answered);
    }
}

/* The kernel would close the descriptors only after a join has returned. */
static void leave(void *unused)
{
    (void)unused;
    weir_descriptors_start_empty();
    weir_descriptors_done();
    weir_thread_count_out();
}

static void *keep(void *keeper)
{
    weir_thread_name("weir-keeper");
    weir_descriptors_start_empty();
    weir_thread_count_in();
    pthread_cleanup_push(leave, NULL);
    do_jobs(keeper);
    pthread_cleanup_pop(1);
    return NULL;
}

static void forget_keepers(void)
{
    pthread_mutex_init(&lock, NULL);
    list_init(&keepers);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_keepers);
}

static weir_status start(struct keeper *keeper)
{
    static pthread_once_t watching = PTHREAD_ONCE_INIT;
    pthread_once(&watching, watch_forks);
    sem_init(&keeper->asked, 0, 0);
    sem_init(&keeper->answered, 0, 0);
    WEIR_TRY(weir_thread_start(&keeper->thread, keep, keeper));
    keeper->running = true;
    pthread_mutex_lock(&lock);
    list_append(&keepers, &keeper->link);
    pthread_mutex_unlock(&lock);
    return WEIR_OK;
}

static void join(struct keeper *keeper)
{
    pthread_join(keeper->thread, NULL);
    keeper->running = false;
    pthread_mutex_lock(&lock);
    list_remove(&keeper->link);
    pthread_mutex_unlock(&lock);
}

static void cancel(void *argument)
{
    struct keeper *keeper = argument;
    pthread_cancel(keeper->thread);
    join(keeper);
}

static void ask(struct keeper *keeper, weir_status (*job)(void *context), void *context)
{
    keeper->job = job;
    keeper->context = context;
    sem_post(&keeper->asked);
}

static void await_answer(struct keeper *keeper)
{
    pthread_cleanup_push(cancel, keeper);
    await(&keeper->answered);
    pthread_cleanup_pop(0);
}

weir_status weir_keeper_run(struct keeper *keeper, weir_status (*job)(void *context), void *context)
{
    if (!keeper->running)
        WEIR_TRY(start(keeper));
    ask(keeper, job, context);
    await_answer(keeper);
    return keeper->status == WEIR_OK ? WEIR_OK : WEIR_FAIL(keeper->status, "%s", keeper->error);
}

void weir_keeper_stop(struct keeper *keeper)
{
    if (!keeper->running)
        return;
    ask(keeper, NULL, NULL);
    join(keeper);
}

void weir_keepers_stop(void)
{
    while (!list_empty(&keepers))
        weir_keeper_stop(CONTAINER_OF(keepers.next, struct keeper, link));
}
