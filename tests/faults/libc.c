#include "libc.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include <weir/sim.h>

#include "tests/behaviour/check.h"

enum {
    LEDGER_CAPACITY = 8192,
    WATCHED_DESCRIPTORS = 128,
    MOST_SIMULATOR_CALLS = 200000, /* in one call of the library */
    MOST_POISON = 4096,
    POISON = 0xa5
};

struct entry {
    void *memory;
    size_t size;
};

/* The lock guards all of this. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    enum resource resource;
    uint64_t skip, count, failures;
    bool suspended;
    int threads, descriptors;
    size_t entry_count; /* may pass the capacity */
} books;
static struct entry ledger[LEDGER_CAPACITY];

static _Thread_local enum {
    LIBRARY_THREAD,
    TEST,
    TEST_IN_LIBRARY
} caller;
static _Thread_local int simulator_depth;
static _Thread_local uint64_t simulator_calls;

static int count_descriptors(void)
{
    struct pollfd all[WATCHED_DESCRIPTORS];
    int count = 0;
    for (int i = 0; i < WATCHED_DESCRIPTORS; i++)
        all[i] = (struct pollfd){.fd = i};
    CHECK(poll(all, WATCHED_DESCRIPTORS, 0) >= 0);
    for (int i = 0; i < WATCHED_DESCRIPTORS; i++)
        count += !(all[i].revents & POLLNVAL);
    return count;
}

void libc_plan(enum resource resource, uint64_t skip, uint64_t count)
{
    int descriptors = count_descriptors();
    caller = TEST;
    pthread_mutex_lock(&lock);
    memset(&books, 0, sizeof books);
    books.resource = resource;
    books.skip = skip;
    books.count = count;
    books.descriptors = descriptors;
    pthread_mutex_unlock(&lock);
}

void libc_enter(bool failing)
{
    pthread_mutex_lock(&lock);
    books.suspended = !failing;
    pthread_mutex_unlock(&lock);
    caller = TEST_IN_LIBRARY;
    simulator_calls = 0;
}

void libc_leave(void)
{
    caller = TEST;
}

uint64_t libc_failures(void)
{
    pthread_mutex_lock(&lock);
    uint64_t failures = books.failures;
    pthread_mutex_unlock(&lock);
    return failures;
}

void libc_check_ledger(void)
{
    pthread_mutex_lock(&lock);
    size_t leaks = books.entry_count, first = ledger[0].size;
    int threads = books.threads, descriptors = books.descriptors;
    pthread_mutex_unlock(&lock);
    if (threads)
        fail_at(PLACE("the host"), "leaked threads: %d", threads);
    if (leaks)
        fail_at(PLACE("the host"), "leaked allocations: %zu, one of %zu bytes", leaks, first);
    if (count_descriptors() != descriptors)
        fail_at(PLACE("the host"), "leaked descriptors: %d", count_descriptors() - descriptors);
}

__attribute__((weak)) void __lsan_ignore_object(const void *memory);

void libc_excuse_memory(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < books.entry_count && i < LEDGER_CAPACITY && __lsan_ignore_object; i++)
        __lsan_ignore_object(ledger[i].memory);
    books.entry_count = 0;
    pthread_mutex_unlock(&lock);
}

static bool is_library(void)
{
    return caller != TEST && !simulator_depth;
}

static bool fails(enum resource resource)
{
    if (!is_library())
        return false;
    pthread_mutex_lock(&lock);
    bool planned = books.resource == resource && !books.suspended && books.failures < books.count;
    bool failing = planned && !books.skip;
    books.skip -= planned && !failing;
    books.failures += failing;
    pthread_mutex_unlock(&lock);
    if (failing)
        errno = resource == MEMORY ? ENOMEM : EMFILE;
    return failing;
}

/* So that a path that only a failure takes cannot rely on fresh or freed memory. ASan sees to that itself. */
static void poison(void *memory, size_t size)
{
    if (!UNDER_ASAN)
        memset(memory, POISON, size < MOST_POISON ? size : MOST_POISON);
}

static void *enter(void *memory, size_t size)
{
    if (!memory || !is_library())
        return memory;
    pthread_mutex_lock(&lock);
    if (books.entry_count < LEDGER_CAPACITY)
        ledger[books.entry_count] = (struct entry){memory, size};
    books.entry_count++;
    pthread_mutex_unlock(&lock);
    return memory;
}

/* Gives the size, or 0 if the memory is not the library's. */
static size_t strike(const void *memory)
{
    size_t size = 0;
    if (!memory || simulator_depth)
        return 0;
    pthread_mutex_lock(&lock);
    for (size_t i = books.entry_count; i && i <= LEDGER_CAPACITY; i--) {
        if (ledger[i - 1].memory == memory) {
            size = ledger[i - 1].size;
            ledger[i - 1] = ledger[--books.entry_count];
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return size;
}

static int count_threads(int error, int change)
{
    pthread_mutex_lock(&lock);
    books.threads += error ? 0 : change;
    pthread_mutex_unlock(&lock);
    return error;
}

#define WRAP(type, name, ...)                                                                                \
    type __real_##name(__VA_ARGS__);                                                                         \
    type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size)
{
    void *memory = fails(MEMORY) ? NULL : __real_malloc(size);
    if (memory && is_library())
        poison(memory, size);
    return enter(memory, size);
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return fails(MEMORY) ? NULL : enter(__real_calloc(count, size), count * size);
}

WRAP(void *, realloc, void *old, size_t size)
{
    if (fails(MEMORY))
        return NULL;
    strike(old);
    return enter(__real_realloc(old, size), size);
}

WRAP(char *, strdup, const char *text)
{
    return fails(MEMORY) ? NULL : enter(__real_strdup(text), strlen(text));
}

WRAP(char *, strndup, const char *text, size_t most)
{
    return fails(MEMORY) ? NULL : enter(__real_strndup(text, most), strnlen(text, most));
}

WRAP(void, free, void *memory)
{
    size_t size = strike(memory);
    if (size)
        poison(memory, size);
    __real_free(memory);
}

WRAP(FILE *, open_memstream, char **bytes, size_t *length)
{
    return fails(MEMORY) ? NULL : __real_open_memstream(bytes, length);
}

WRAP(DIR *, fdopendir, int descriptor)
{
    return fails(MEMORY) ? NULL : __real_fdopendir(descriptor);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
     void *context)
{
    return fails(MEMORY) ? ENOMEM : count_threads(__real_pthread_create(thread, attributes, run, context), 1);
}

WRAP(int, pthread_join, pthread_t thread, void **result)
{
    return count_threads(__real_pthread_join(thread, result), -1);
}

WRAP(int, pthread_tryjoin_np, pthread_t thread, void **result)
{
    return count_threads(__real_pthread_tryjoin_np(thread, result), -1);
}

WRAP(int, openat, int folder, const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return fails(DESCRIPTORS) ? -1 : __real_openat(folder, path, flags, mode);
}

WRAP(int, open, const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return fails(DESCRIPTORS) ? -1 : __real_open(path, flags, mode);
}

WRAP(FILE *, fopen, const char *path, const char *mode)
{
    return fails(DESCRIPTORS) ? NULL : __real_fopen(path, mode);
}

WRAP(int, socket, int domain, int type, int protocol)
{
    return fails(DESCRIPTORS) ? -1 : __real_socket(domain, type, protocol);
}

/* Never twice in a row: the exporter tries again, and the importer would sit out its 30 seconds. */
WRAP(int, accept4, int listener, struct sockaddr *address, socklen_t *size, int flags)
{
    static _Thread_local bool failed;
    failed = !failed && fails(DESCRIPTORS);
    return failed ? -1 : __real_accept4(listener, address, size, flags);
}

WRAP(weir_sim *, weir_sim_lock, weir_sim *sim)
{
    if (caller == TEST_IN_LIBRARY && ++simulator_calls > MOST_SIMULATOR_CALLS) {
        libc_leave();
        fail_at(PLACE("a call"), "it spins");
    }
    simulator_depth++;
    return __real_weir_sim_lock(sim);
}

WRAP(void, weir_sim_unlock, weir_sim *const *sim)
{
    __real_weir_sim_unlock(sim);
    simulator_depth--;
}
