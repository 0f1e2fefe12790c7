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

/* The text names the job. */
__attribute__((format(printf, 2, 3))) void ledger_open(uint64_t seed, const char *format, ...);
void ledger_close(void);

struct buffer buffer_new(size_t size);
void buffer_free(struct buffer *buffer);

/* Asynchronous work that reads and writes buffer, and also writes output unless that is NULL. */
void buffer_launch(struct buffer *buffer, struct buffer *output);
void buffer_wait(struct buffer *buffer);

/* Segments cannot be joined. So where large buffers come after smaller ones have gone, the smaller ones'
 * segments lie idle, and the pool is held only to the sum of each size's own peak, plus one of the largest
 * size for a segment that a smaller block has borrowed. */
enum yardstick {
    THE_PEAK,
    THE_PEAKS_OF_EACH_SIZE
};

/* What a family of jobs has reserved. It starts zeroed but for its yardstick. */
struct tally {
    enum yardstick yardstick;
    int jobs, over_yardstick;
    int over,
        forced; /* jobs over the bound on THE_PEAK, and those among them that no pool could keep to it */
    double worst, worst_on_yardstick;
    char verdict[384];
};

/* Holds the most bytes ever reserved, or those reserved now, against 1.05 x the yardstick + 32 MiB. */
void ledger_tally_peak(struct tally *tally);
void ledger_tally_now(struct tally *tally);

/* Asserts that every job kept to that bound, or names the worst. --verbose shows the figures for THE_PEAK,
 * whatever the yardstick. */
void ledger_judge(const struct tally *tally, const char *when);

#endif
