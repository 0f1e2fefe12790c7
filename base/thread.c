#include "base/thread.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"

/* Of /proc/self/task, beside one for each thread that outlives the main one: that, and a folder's two. */
enum {
    OTHER_LINKS = 3
};

static atomic_long begun, ended, looked_at;

static void forget_counts(void)
{
    begun = ended = 0;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_counts);
}

weir_status weir_thread_start(pthread_t *thread, void *(*run)(void *), void *context)
{
    static pthread_once_t watching = PTHREAD_ONCE_INIT;
    sigset_t all, callers;
    pthread_once(&watching, watch_forks);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (error)
        return WEIR_FAIL(WEIR_ERROR_OUT_OF_HOST_MEMORY, "cannot start a thread: %s", strerror(error));
    return WEIR_OK;
}

void weir_thread_name(const char *name)
{
    (void)prctl(PR_SET_NAME, name);
}

void weir_nap(long nanoseconds)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
    pthread_setcancelstate(state, NULL);
}

void weir_thread_count_in(void)
{
    begun++;
}

void weir_thread_count_out(void)
{
    ended++;
}

/* 0 while the main thread lives, or if it is not known. It takes no descriptor. */
static long threads_that_outlive_main(void)
{
    char first;
    struct stat threads;
    bool main_ended =
        readlink("/proc/self/exe", &first, 1) < 0 && readlink("/proc/thread-self/exe", &first, 1) > 0;
    return main_ended && stat("/proc/self/task", &threads) == 0 ? (long)threads.st_nlink - OTHER_LINKS : 0;
}

/* Reading the two counts on either side of the kernel's can only make Weir's threads seem fewer. */
bool weir_only_counted_threads_are_left(void)
{
    long now = time(NULL), own = begun;
    if (atomic_exchange(&looked_at, now) == now)
        return false;
    long threads = threads_that_outlive_main();
    return threads > 0 && threads <= own - ended;
}
