/* One rank that keeps its own count of live and in-flight bytes, to hold the pool's size against.
 *
 * A buffer counts, at its requested size, from its allocation until it is both freed and waited for. That is
 * the least that any allocator could hold. The pool's size is the device's, so nothing here is Weir's word.
 */
#ifndef WEIR_TESTS_RANKS_LEDGER_H
#define WEIR_TESTS_RANKS_LEDGER_H

#include "tests/ranks/layer.h"

struct buffer {
    char *block; /* NULL once freed */
    size_t size;
    bool in_flight;
    struct pending pending;
};

void ledger_open(uint64_t seed);

struct buffer buffer_new(size_t size);
void buffer_free(struct buffer *buffer);

/* Asynchronous work that reads and writes buffer, and also writes output unless that is NULL. */
void buffer_launch(struct buffer *buffer, struct buffer *output);
void buffer_wait(struct buffer *buffer);

/* Holds the most bytes ever reserved against 1.05 x the ledger's peak + 32 MiB. The text names the job, and
 * --verbose shows it. */
__attribute__((format(printf, 1, 2))) void ledger_close(const char *format, ...);

/* Asserts that every job kept to that bound, or names the worst. */
void ledger_judge(void);

#endif
