#include "base/last_thread.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Fields of /proc/self/stat, counted from the one after the command's name. */
enum {
    STATE_FIELD = 0,
    THREADS_FIELD = 17
};

static atomic_long begun, ended, looked_at;
static atomic_bool exiting;

static void forget_threads(void)
{
    begun = ended = 0;
    exiting = false;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_threads);
}

void weir_own_threads_prepare(void)
{
    static pthread_once_t watching = PTHREAD_ONCE_INIT;
    pthread_once(&watching, watch_forks);
}

void weir_own_thread_begins(void)
{
    begun++;
}

void weir_own_thread_ends(void)
{
    ended++;
}

static const char *field_of(const char *line, int field)
{
    const char *at = strrchr(line, ')');
    for (int i = 0; at && i <= field; i++)
        at = strchr(at + 1, ' ');
    return at ? at + 1 : "";
}

/* 0 while the main thread lives, or if it is not known. That thread stays in the kernel's count. */
static long threads_that_outlive_main(void)
{
    char line[1024] = "";
    int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    bool known = read(file, line, sizeof line - 1) > 0;
    close(file);
    return known && *field_of(line, STATE_FIELD) == 'Z' ? strtol(field_of(line, THREADS_FIELD), NULL, 10) - 1
                                                        : 0;
}

/* It takes no descriptor, which a program that opens files by number would notice. */
static bool main_may_have_ended(void)
{
    char first;
    return readlink("/proc/self/exe", &first, 1) < 0;
}

/* Exit handlers may stop and join Weir's threads, so they run on none of them. */
static void *end_process(void *unused)
{
    sigset_t none;
    (void)unused;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    exit(0); /* NOLINT(concurrency-mt-unsafe): the program has no other thread */
}

/* Reading the two counts on either side of the kernel's can only make Weir's threads seem fewer. */
void weir_exit_if_only_own_threads(void)
{
    long now = time(NULL), own = begun;
    if (atomic_exchange(&looked_at, now) == now || !main_may_have_ended())
        return;
    long threads = threads_that_outlive_main();
    pthread_t thread;
    if (threads > 0 && threads <= own - ended && !atomic_exchange(&exiting, true))
        exiting = pthread_create(&thread, NULL, end_process, NULL) == 0;
}
