#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <criterion/criterion.h>

#include "base/descriptor.h"

/* What each write to this descriptor gives in turn: a count, or an errno negated. */
enum {
    SCRIPTED = 1000
};

static const int *answers;
static char taken[16];

ssize_t __wrap_write(int descriptor, const void *bytes, size_t count)
{
    if (descriptor != SCRIPTED)
        return syscall(SYS_write, descriptor, bytes, count);
    int answer = *answers++;
    if (answer < 0) {
        errno = -answer;
        return -1;
    }
    cr_assert_leq((size_t)answer, count);
    strncat(taken, bytes, (size_t)answer);
    return answer;
}

static int write_six(const int *script)
{
    answers = script;
    return weir_descriptor_write(SCRIPTED, "abcdef", 6);
}

Test(descriptor, short_and_interrupted_writes_are_continued)
{
    cr_assert_eq(write_six((int[]){2, -EINTR, 1, 3}), 0);
    cr_assert_str_eq(taken, "abcdef");
}

Test(descriptor, a_failed_write_gives_its_cause)
{
    cr_assert_eq(write_six((int[]){2, -EPIPE}), EPIPE);
}

Test(descriptor, a_file_that_takes_nothing_is_full)
{
    cr_assert_eq(write_six((int[]){2, 0, 4}), ENOSPC);
    cr_assert_str_eq(taken, "ab");
}
