/* For the command lines of the programs that run actors. A bad one ends the process with status 2. */
#ifndef WEIR_TESTS_ARGUMENTS_H
#define WEIR_TESTS_ARGUMENTS_H

#include <ctype.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define EXIT_USAGE 2

static inline _Noreturn void exit_with_usage(const char *usage, bool asked)
{
    (void)fputs(usage, asked ? stdout : stderr);
    exit(asked ? EXIT_SUCCESS : EXIT_USAGE);
}

static inline uint64_t number_argument(const char *option, const char *text, uint64_t most)
{
    char *end = NULL;
    uint64_t number = strtoull(text, &end, 10);
    if (isdigit((unsigned char)*text) && !*end && number >= 1 && number <= most)
        return number;
    (void)fprintf(stderr, "%s takes a number from 1 to %" PRIu64 ", not \"%s\"\n", option, most, text);
    exit(EXIT_USAGE);
}

#endif
