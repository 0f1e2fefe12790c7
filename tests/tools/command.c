#include "tests/tools/command.h"

#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const char prologue[] =
    "set -o pipefail; PATH=$1:$PATH TRACES=$2; unset WEIR_CONF DDP_DISABLE_COMM_MEM\n"
    "folder=$(mktemp -d) && trap 'rm -r \"$folder\"' EXIT && cd \"$folder\" && eval \"$3\"";

static int run_bash(char *script, FILE *out, FILE *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(out), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(err), STDERR_FILENO);
    char *arguments[] = {"bash", "-c", (char *)prologue, "bash", COMMAND_FOLDER, TRACES_FOLDER, script, NULL};
    pid_t child;
    cr_assert_eq(posix_spawnp(&child, "bash", &actions, NULL, arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    int status;
    cr_assert(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void read_back(FILE *file, char *text, size_t capacity)
{
    cr_assert_eq(fseek(file, 0, SEEK_SET), 0);
    text[fread(text, 1, capacity - 1, file)] = '\0';
    fclose(file);
}

const struct outcome *shell(const char *format, ...)
{
    char script[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(script, sizeof script, format, arguments);
    va_end(arguments);

    static struct outcome outcome;
    FILE *out = tmpfile(), *err = tmpfile();
    cr_assert(out && err);
    outcome.status = run_bash(script, out, err);
    read_back(out, outcome.out, sizeof outcome.out);
    read_back(err, outcome.err, sizeof outcome.err);
    return &outcome;
}

uint64_t member(const struct outcome *outcome, const char *name)
{
    char key[64];
    snprintf(key, sizeof key, "\"%s\": ", name);
    const char *found = strstr(outcome->out, key);
    cr_assert_not_null(found, "no %s in: %s%s", name, outcome->out, outcome->err);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

void expect_status(const struct outcome *outcome, int status)
{
    cr_assert_eq(outcome->status, status, "exit status %d: %s", outcome->status, outcome->err);
}

void expect_in(const char *output, const char *words)
{
    cr_assert(strstr(output, words), "no '%s' in: %s", words, output);
}
