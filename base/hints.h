/* Hints to the compiler and the kernel. They change no result. */
#ifndef WEIR_BASE_HINTS_H
#define WEIR_BASE_HINTS_H

#include <stdint.h>
#include <sys/mman.h>

#include "base/bytes.h"

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* A fast path has everything that it calls compiled into it, except the slow paths. GCC may stop at a callee
 * in another file, unless that is marked too. */
#define FAST_PATH __attribute__((flatten))
#define SLOW_PATH __attribute__((noinline))

#define CACHE_LINE 64
#define HUGE_PAGE (2 * MIB)

/* For records that are read at random, and have not been touched yet. */
static inline void prefer_huge_pages(void *memory, size_t size)
{
    size_t before = round_up((uintptr_t)memory, HUGE_PAGE) - (uintptr_t)memory;
    if (size >= before + HUGE_PAGE)
        madvise((char *)memory + before, round_down(size - before, HUGE_PAGE), MADV_HUGEPAGE);
}

#endif
