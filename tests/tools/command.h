/* Runs the built weir command through the shell, as a user would. */
#ifndef WEIR_TESTS_TOOLS_COMMAND_H
#define WEIR_TESTS_TOOLS_COMMAND_H

#include <stdint.h>
#include <string.h>

#include <criterion/criterion.h>

struct outcome {
    int status;
    char out[32768], err[8192];
};

/* Runs a bash script in an empty folder, with the built weir first on PATH, $TRACES naming bench/traces, and
 * no options in the environment. A pipeline fails if any part of it does. The result lasts until the next
 * call. */
__attribute__((format(printf, 1, 2))) const struct outcome *shell(const char *format, ...);

/* A number in the JSON object that the script printed. */
uint64_t member(const struct outcome *outcome, const char *name);

void expect_status(const struct outcome *outcome, int status);
void expect_in(const char *output, const char *words);

#endif
