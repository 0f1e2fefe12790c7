/* Lets Criterion start under ThreadSanitizer.
 *
 * Criterion shares memory with its workers at a fixed address, which it draws with rand_r: so many steps of
 * 16 MiB above 0x200000000000. On x86-64 the sanitizer has taken nearly all of those addresses, and Criterion
 * crashes after a few draws. So its draws come from the part that is left to programs, below the lowest
 * address at which the kernel loads one. The program's own draws are the C library's. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

enum {
    FIRST_STEP = (0x550000000000 - 0x200000000000) >> 24,
    STEPS = (0x555500000000 - 0x550000000000) >> 24
};

extern const char __executable_start[], etext[];

static bool is_in_program(const char *code)
{
    return code >= __executable_start && code < etext;
}

int rand_r(unsigned *seed)
{
    if (!is_in_program(__builtin_return_address(0)))
        return FIRST_STEP + (int)(++*seed % STEPS);
    int (*draw)(unsigned *) = (int (*)(unsigned *))dlsym(RTLD_NEXT, "rand_r");
    return draw(seed);
}
