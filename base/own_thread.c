#include "base/own_thread.h"

#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/keeper.h"

/* How long a step may go on once the program has ended. A suspended process takes no naps. */
enum {
    NAP_NS = 10000000,
    MOST_NAPS = 500
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the next three */
static bool program_ended;
static struct list running = {&running, &running}, returned = {&returned, &returned};

static void *stay(void *unused)
{
    weir_thread_name("weir-exit");
    while (pause() < 0)
        ;
    return unused;
}

/* The C library no longer counts the thread that runs the exit handlers. It would take the next one to return
 * for the last, and run them there too, unless another stays for good. */
static bool start_placeholder(void)
{
    pthread_t placeholder;
    return weir_thread_start(&placeholder, stay, NULL) == WEIR_OK && pthread_detach(placeholder) == 0;
}

static void unblock_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
}

/* The calling thread is one of those that have returned, or another of Weir's. */
static void restart_at_exit(void)
{
    bool may_start = start_placeholder();
    pthread_mutex_lock(&lock);
    program_ended = false;
    LIST_EACH_SAFE (link, &returned) {
        struct lasting_thread *thread = CONTAINER_OF(link, struct lasting_thread, link);
        list_remove(link);
        pthread_detach(thread->id);
        thread->joinable = false;
        if (may_start && thread->resume)
            thread->resume(thread->context);
        if (may_start)
            (void)weir_lasting_thread_start(thread);
    }
    pthread_mutex_unlock(&lock);
    unblock_signals();
}

/* The handler is registered after all of the program's, and so runs before them. */
static bool returns_early(struct lasting_thread *thread)
{
    bool alone = weir_only_counted_threads_are_left();
    pthread_mutex_lock(&lock);
    thread->first_to_return = alone && !program_ended && atexit(restart_at_exit) == 0;
    bool returns = program_ended |= thread->first_to_return;
    pthread_mutex_unlock(&lock);
    return returns;
}

static bool others_run(bool cancel)
{
    pthread_mutex_lock(&lock);
    bool some = !list_empty(&running);
    if (cancel)
        LIST_EACH (link, &running)
            pthread_cancel(CONTAINER_OF(link, struct lasting_thread, link)->id);
    pthread_mutex_unlock(&lock);
    return some;
}

/* A thread that is stuck, as on a dead disk, is cancelled. Its locks stay held, as the exit handlers expect
 * of such a thread. If it cannot be, this one stays to take the signals that would end the process. */
static void outlast_the_others(void)
{
    for (uint64_t naps = 0; others_run(naps == MOST_NAPS); naps++) {
        if (naps == MOST_NAPS)
            unblock_signals();
        weir_nap(NAP_NS);
    }
    weir_keepers_stop();
}

static void note_return(void *argument)
{
    struct lasting_thread *thread = argument;
    pthread_mutex_lock(&lock);
    list_remove(&thread->link);
    if (program_ended)
        list_append(&returned, &thread->link);
    pthread_mutex_unlock(&lock);
    weir_thread_count_out();
}

static void *run_steps(void *argument)
{
    struct lasting_thread *thread = argument;
    weir_thread_name(thread->name);
    pthread_mutex_lock(&lock);
    list_append(&running, &thread->link);
    pthread_mutex_unlock(&lock);
    weir_thread_count_in();
    pthread_cleanup_push(note_return, thread);
    while (thread->step(thread->context) && !returns_early(thread))
        ;
    pthread_cleanup_pop(1);
    if (thread->first_to_return)
        outlast_the_others();
    return NULL;
}

static void forget_threads(void)
{
    program_ended = false;
    pthread_mutex_init(&lock, NULL);
    list_init(&running);
    list_init(&returned);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_threads);
}

weir_status weir_lasting_thread_start(struct lasting_thread *thread)
{
    static pthread_once_t watching = PTHREAD_ONCE_INIT;
    pthread_once(&watching, watch_forks);
    list_init(&thread->link);
    thread->first_to_return = false;
    WEIR_TRY(weir_thread_start(&thread->id, run_steps, thread));
    thread->joinable = true;
    return WEIR_OK;
}

void weir_lasting_thread_join(struct lasting_thread *thread)
{
    if (thread->joinable)
        pthread_join(thread->id, NULL);
    pthread_mutex_lock(&lock);
    list_remove(&thread->link);
    pthread_mutex_unlock(&lock);
}
