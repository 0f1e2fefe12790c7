#include "tools/bench/fail.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char speaker[32], last_words[256];
static weir_allocator *_Atomic watched;

void fail(int status, const char *format, ...)
{
    char cause[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    fflush(stdout);
    fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, speaker, cause);
    _exit(status);
}

void fail_as_rank(int rank)
{
    snprintf(speaker, sizeof speaker, "rank %d: ", rank);
}

static void give_up(int signal_number)
{
    (void)signal_number;
    if (write(STDERR_FILENO, last_words, strlen(last_words)) > 0 && watched)
        weir_work_dump(watched, STDERR_FILENO);
    _exit(EXIT_FAULT);
}

void fail_after(int seconds, const char *activity, weir_allocator *allocator)
{
    alarm(0);
    snprintf(last_words, sizeof last_words, "%s: %s%s took more than %d s\n", program_invocation_short_name,
             speaker, activity, seconds);
    watched = allocator;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = give_up}, NULL);
    alarm((unsigned)seconds);
}

void *must_allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        fail(EXIT_FAULT, "no host memory for %zu items of %zu bytes", count, size);
    return memory;
}

void check_weir(weir_status status, const char *call)
{
    if (status != WEIR_OK)
        fail(EXIT_FAULT, "%s: %s: %s", call, weir_status_name(status), weir_last_error());
}
