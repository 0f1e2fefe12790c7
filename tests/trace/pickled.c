#include "tests/trace/pickled.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/trace/story.h"

void write_pickle_of_protocol(int protocol, const char *expression)
{
    char digit[] = {(char)('0' + protocol), '\0'};
    char *arguments[] = {"python3", "-IS", SNAPSHOTS_SCRIPT, TRACE, digit, (char *)expression, NULL};
    pid_t child;
    int status;
    cr_assert_eq(posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environ), 0);
    cr_assert(waitpid(child, &status, 0) == child && status == 0, "cannot pickle %s", expression);
}

void write_pickle(const char *expression)
{
    write_pickle_of_protocol(4, expression);
}
