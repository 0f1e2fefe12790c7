#include "base/at_exit.h"

#include <stdlib.h>
#include <time.h>

/* A process that is suspended loses only one try. */
enum {
    SECOND_NS = 1000000000,
    TRY_NS = SECOND_NS / 10,
    TRIES = 50
};

static pthread_mutex_t tasks_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t exit_watch = PTHREAD_ONCE_INIT;
static struct list tasks = {&tasks, &tasks};

static bool try_for_a_while(pthread_mutex_t *lock)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += TRY_NS;
    until.tv_sec += until.tv_nsec / SECOND_NS;
    until.tv_nsec %= SECOND_NS;
    return pthread_mutex_timedlock(lock, &until) == 0;
}

bool weir_lock_soon(pthread_mutex_t *lock)
{
    for (int i = 0; i < TRIES; i++)
        if (try_for_a_while(lock))
            return true;
    return false;
}

static void run_tasks(void)
{
    if (!weir_lock_soon(&tasks_lock))
        return;
    LIST_EACH (link, &tasks) {
        const struct exit_task *task = CONTAINER_OF(link, struct exit_task, link);
        task->run(task->context);
    }
    pthread_mutex_unlock(&tasks_lock);
}

static void disown_tasks(void)
{
    pthread_mutex_init(&tasks_lock, NULL);
    list_init(&tasks);
}

static void watch_exit(void)
{
    pthread_atfork(NULL, NULL, disown_tasks);
    (void)atexit(run_tasks);
}

void weir_exit_add(struct exit_task *task)
{
    pthread_once(&exit_watch, watch_exit);
    pthread_mutex_lock(&tasks_lock);
    list_append(&tasks, &task->link);
    pthread_mutex_unlock(&tasks_lock);
}

void weir_exit_remove(struct exit_task *task)
{
    pthread_mutex_lock(&tasks_lock);
    list_remove(&task->link);
    pthread_mutex_unlock(&tasks_lock);
}
