/* Usage: descriptors_job WORDS FOLDER. Records, publishes and shares while it takes every descriptor's number
 * for files and sockets of its own. The recording and the live page are in FOLDER.
 *
 * With "race" a thread does so all the time, and with "once" it happens between two rounds. With
 * "close_range" or "unshare" a sandbox refuses that call. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weir/sim.h>
#include <weir/weir.h>

#include "base/descriptor.h"

#define MUST(held) must(held, #held)
#define OK(call) must((call) == WEIR_OK, #call)

enum {
    FIRST = STDERR_FILENO + 1,
    END = 32,
    CLOSE_RANGE_CALL = 436,
    RACING_ROUNDS = 100
};

static const char *words, *folder;
static weir_sim *sim;
static weir_allocator *owner, *guest;
static int own_file, own_socket, own_peer, own_pipe[2];
static atomic_bool finished;
static atomic_long sweeps;

static void must(bool held, const char *what)
{
    if (held)
        return;
    fprintf(stderr, "failed: %s: %s\n", what, weir_last_error());
    _exit(1);
}

static bool has(const char *word)
{
    return strstr(words, word) != NULL;
}

static int refuse(void)
{
    errno = EPERM;
    return -1;
}

/* The linker sends Weir's calls here. None has more than four arguments. */
long real_syscall(long number, ...) __asm__("__real_syscall");
long sandboxed_syscall(long number, ...) __asm__("__wrap_syscall");
int real_unshare(int flags) __asm__("__real_unshare");
int sandboxed_unshare(int flags) __asm__("__wrap_unshare");

long sandboxed_syscall(long number, ...)
{
    long arguments[4];
    va_list list;
    va_start(list, number);
    for (size_t i = 0; i < 4; i++)
        arguments[i] = va_arg(list, long);
    va_end(list);
    if (number == CLOSE_RANGE_CALL && has("close_range"))
        return refuse();
    return real_syscall(number, arguments[0], arguments[1], arguments[2], arguments[3]);
}

int sandboxed_unshare(int flags)
{
    return has("unshare") ? refuse() : real_unshare(flags);
}

static int out_of_the_way(int descriptor)
{
    int moved = fcntl(descriptor, F_DUPFD, END);
    MUST(moved >= END && close(descriptor) == 0);
    return moved;
}

/* The socket has a message waiting, so it invites whoever polls it. */
static void open_own_files(void)
{
    int ends[2];
    own_file = out_of_the_way(memfd_create("own", 0));
    MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 && write(ends[1], "x", 1) == 1);
    own_socket = out_of_the_way(ends[0]);
    own_peer = out_of_the_way(ends[1]);
}

static void take_numbers(int own)
{
    for (int descriptor = FIRST; descriptor < END; descriptor++)
        MUST(dup2(own, descriptor) == descriptor);
}

static void give_numbers_back(int own)
{
    struct stat identity;
    MUST(fstat(own, &identity) == 0);
    for (int descriptor = FIRST; descriptor < END; descriptor++)
        MUST(weir_descriptor_names(descriptor, &identity) && close(descriptor) == 0);
}

static int bytes_waiting(int socket)
{
    int count;
    MUST(ioctl(socket, FIONREAD, &count) == 0);
    return count;
}

static void check_own_files(void)
{
    MUST(lseek(own_file, 0, SEEK_END) == 0);
    MUST(bytes_waiting(own_socket) == 1 && bytes_waiting(own_peer) == 0);
}

static void *race(void *unused)
{
    for (; !finished; sweeps++) {
        int own = sweeps % 2 ? own_socket : own_file;
        take_numbers(own);
        sched_yield();
        give_numbers_back(own);
        sched_yield();
        for (int descriptor = FIRST; descriptor < END; descriptor++)
            MUST(fcntl(descriptor, F_GETFD) < 0);
    }
    return unused;
}

/* With a table of its own, it stands for another process. */
static void *import(void *ticket)
{
    weir_import *view;
    void *pointer;
    weir_descriptors_start_empty();
    while (weir_import_open(guest, 0, ticket, &view, &pointer) != WEIR_OK)
        MUST(has("close_range") && has("unshare") && usleep(10000) == 0); /* until it listens again */
    OK(weir_import_close(view));
    weir_descriptors_done();
    return NULL;
}

static void share_and_record(void)
{
    void *block;
    weir_ticket ticket;
    pthread_t importer;
    OK(weir_alloc(owner, 0, 1000, NULL, &block));
    OK(weir_export(owner, block, &ticket));
    MUST(pthread_create(&importer, NULL, import, &ticket) == 0 && pthread_join(importer, NULL) == 0);
    OK(weir_record_flush(owner));
}

/* Only a page that is written from now on has any bytes. */
static void *await_figures(void *unused)
{
    char pattern[256];
    glob_t found;
    struct stat page = {0};
    weir_descriptors_start_empty();
    snprintf(pattern, sizeof pattern, "%s/*.weir-live", folder);
    for (bool emptied = false; !page.st_size; usleep(1000)) {
        if (glob(pattern, 0, NULL, &found) == 0 && (emptied || truncate(found.gl_pathv[0], 0) == 0)) {
            emptied = true;
            stat(found.gl_pathv[0], &page);
        }
        globfree(&found);
    }
    weir_descriptors_done();
    return unused;
}

static void publish(void)
{
    pthread_t reader;
    MUST(pthread_create(&reader, NULL, await_figures, NULL) == 0 && pthread_join(reader, NULL) == 0);
}

static void open_the_pipe(void)
{
    MUST(pipe(own_pipe) == 0);
    for (size_t i = 0; i < 2; i++)
        own_pipe[i] = out_of_the_way(own_pipe[i]);
}

/* Weir's threads must not keep a pipe open that the program had when they started. */
static void start_beside_a_pipe(void)
{
    OK(weir_record_start(owner, folder));
    share_and_record();
    MUST(close(own_pipe[1]) == 0 && read(own_pipe[0], &(char){0}, 1) == 0);
}

static void run_in_a_race(void)
{
    pthread_t racer;
    MUST(pthread_create(&racer, NULL, race, NULL) == 0);
    start_beside_a_pipe();
    for (int round = 0; round < RACING_ROUNDS || sweeps < RACING_ROUNDS; round++)
        share_and_record();
    publish();
    OK(weir_destroy(owner));
    finished = true;
    MUST(pthread_join(racer, NULL) == 0);
}

static void run_with_one_change(void)
{
    start_beside_a_pipe();
    publish();
    take_numbers(own_socket);
    share_and_record();
    publish();
    OK(weir_destroy(owner));
    give_numbers_back(own_socket);
}

int main(int count, char **arguments)
{
    MUST(count == 3);
    alarm(300);
    words = arguments[1];
    folder = arguments[2];
    setenv("WEIR_STATS_DIR", folder, 1);
    open_own_files();
    open_the_pipe();
    OK(weir_sim_create(NULL, &sim));
    OK(weir_create_simulated(sim, NULL, &owner));
    OK(weir_create_simulated(sim, "live_stats:off", &guest));
    if (has("race"))
        run_in_a_race();
    else
        run_with_one_change();
    check_own_files();
    OK(weir_destroy(guest));
    weir_sim_destroy(sim);
    return 0;
}
