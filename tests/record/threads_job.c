/* Usage: threads_job WORDS FOLDER. Its main thread ends with pthread_exit, and its other thread a little
 * later.
 *
 * WORDS names the threads of Weir's that run: "recorder", "live" and "exporter". An exit handler uses each,
 * and with "destroy" then destroys the allocator. The recording and the live page are in FOLDER. With "stuck"
 * there is a recorder whose write never returns. */
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <weir/sim.h>
#include <weir/weir.h>

#define MUST(held) must(held, #held)
#define OK(call) must((call) == WEIR_OK, #call)

static weir_sim *sim;
static weir_allocator *allocator;
static weir_ticket ticket;
static pthread_t exiting_thread;
static char words[64], pages[256];
static atomic_long seconds, looks;
static atomic_bool disk_is_dead, writer_is_stuck;

static void must(bool held, const char *what)
{
    if (held)
        return;
    fprintf(stderr, "failed: %s: %s\n", what, weir_last_error());
    _exit(1);
}

/* The linker sends Weir's calls here. A second passes at each reading of the time, so each step of its
 * threads ends with a look at the process, which begins with readlink. */
time_t real_time(time_t *result) __asm__("__real_time");
time_t hurried_time(time_t *unused) __asm__("__wrap_time");
int real_poll(struct pollfd *watched, nfds_t count, int milliseconds) __asm__("__real_poll");
int hurried_poll(struct pollfd *watched, nfds_t count, int milliseconds) __asm__("__wrap_poll");
ssize_t real_readlink(const char *path, char *target, size_t size) __asm__("__real_readlink");
ssize_t counted_readlink(const char *path, char *target, size_t size) __asm__("__wrap_readlink");

ssize_t real_write(int file, const void *bytes, size_t size) __asm__("__real_write");
ssize_t mortal_write(int file, const void *bytes, size_t size) __asm__("__wrap_write");

ssize_t mortal_write(int file, const void *bytes, size_t size)
{
    while (disk_is_dead) {
        writer_is_stuck = true;
        pause();
    }
    return real_write(file, bytes, size);
}

time_t hurried_time(time_t *unused)
{
    return real_time(unused) + seconds++;
}

/* The exporter, which waits for a second, is soon idle for long enough, and a message is never late. */
int hurried_poll(struct pollfd *watched, nfds_t count, int milliseconds)
{
    return real_poll(watched, count, milliseconds == 1000 ? 20 : -1);
}

ssize_t counted_readlink(const char *path, char *target, size_t size)
{
    looks += strcmp(path, "/proc/self/exe") == 0;
    return real_readlink(path, target, size);
}

static bool has(const char *word)
{
    return strstr(words, word) != NULL;
}

static size_t count_files(const char *pattern, bool remove)
{
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return 0;
    size_t count = found.gl_pathc;
    for (size_t i = 0; remove && i < count; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
    return count;
}

static void *allocate(void)
{
    void *block;
    OK(weir_alloc(allocator, 0, 1000, NULL, &block));
    return block;
}

/* With at most three threads, one of them has gone on after a whole look when four more have begun. */
static void *outlive_main(void *unused)
{
    size_t own_threads = (size_t)has("recorder") + has("live") + has("exporter") + has("stuck");
    while (real_readlink("/proc/self/exe", &(char){0}, 1) >= 0) /* the main thread lives */
        usleep(1000);
    for (long before = looks; looks < before + 4;)
        usleep(1000);
    MUST(count_files("/proc/self/task/*", false) == 2 + 2 * own_threads); /* each has a keeper */
    allocate();
    return unused;
}

static void await_the_writer(void)
{
    char path[256];
    struct stat before, now;
    OK(weir_record_flush(allocator));
    OK(weir_record_path(allocator, path, sizeof path));
    MUST(stat(path, &before) == 0);
    allocate();
    while (stat(path, &now) == 0 && now.st_size == before.st_size)
        usleep(1000);
}

static void await_a_new_page(void)
{
    while (!count_files(pages, true))
        usleep(1000);
    while (!count_files(pages, false))
        usleep(1000);
}

static void import_the_block(void)
{
    weir_import *import;
    void *block;
    OK(weir_import_open(allocator, 0, &ticket, &import, &block));
    OK(weir_import_close(import));
}

/* It runs before Weir's own handlers. */
static void use_weir_at_exit(void)
{
    sigset_t blocked;
    exiting_thread = pthread_self();
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    MUST(!sigismember(&blocked, SIGINT) && !sigismember(&blocked, SIGTERM));
    if (has("recorder"))
        await_the_writer();
    if (has("live"))
        await_a_new_page();
    if (has("exporter"))
        import_the_block();
    if (has("destroy"))
        OK(weir_destroy(allocator));
    printf("first handler, ");
}

/* It runs after them. */
static void end_at_exit(void)
{
    MUST(pthread_equal(exiting_thread, pthread_self()));
    printf("last handler");
}

int main(int count, char **arguments)
{
    pthread_t other;
    MUST(count == 3 && atexit(end_at_exit) == 0);
    snprintf(words, sizeof words, "%s", arguments[1]);
    snprintf(pages, sizeof pages, "%s/*.weir-live", arguments[2]);
    setenv("WEIR_STATS_DIR", arguments[2], 1);
    OK(weir_sim_create(NULL, &sim));
    OK(weir_create_simulated(sim, has("live") ? NULL : "live_stats:off", &allocator));
    if (has("recorder") || has("stuck"))
        OK(weir_record_start(allocator, arguments[2]));
    void *block = allocate();
    if (has("exporter"))
        OK(weir_export(allocator, block, &ticket));
    disk_is_dead = has("stuck");
    while (disk_is_dead && !writer_is_stuck) {
        allocate();
        usleep(10000);
    }
    MUST(atexit(use_weir_at_exit) == 0 && pthread_create(&other, NULL, outlive_main, NULL) == 0);
    pthread_exit(NULL);
}
