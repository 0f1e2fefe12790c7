/* What is kept of one device of one trace, which the report calls a rank. Its size is bounded, whatever
 * the trace's length. Texts are kept ones, and NULL where there is none; times are in ns. */
#ifndef WEIR_TOOLS_REPORT_SUMMARY_H
#define WEIR_TOOLS_REPORT_SUMMARY_H

#include "tools/report/collectives.h"
#include "tools/report/shares.h"

enum {
    MOST_SHARES = 32,
    MOST_HOLDERS = 8,
    MOST_LEAKS = 4
};

#define POOL_KINDS (POOL_KIND_PRIVATE + 1)
#define NS_A_SECOND ((uint64_t)1000000000)

/* Puts an item in its place among the heaviest of an array that has room for most. */
#define KEEP_HEAVIEST(items, count, most, item, outweighs)                                                   \
    do {                                                                                                     \
        size_t at_ = (count);                                                                                \
        for (; at_ && outweighs(&(item), &(items)[at_ - 1]); at_--)                                          \
            if (at_ < (most))                                                                                \
                (items)[at_] = (items)[at_ - 1];                                                             \
        if (at_ < (most))                                                                                    \
            (items)[at_] = (item);                                                                           \
        (count) += (count) < (most);                                                                         \
    } while (0)

struct usage {
    uint64_t live, held, reserved;
    uint64_t asleep,
        overflow; /* blocks that are neither live nor held; host pages, beyond what is reserved */
};

/* Live blocks: the largest shares first, and the sum of the rest. */
struct breakdown {
    struct share shares[MOST_SHARES], rest;
    size_t count;
};

/* A device at one moment. */
struct memory_state {
    uint64_t time, event, allocations;
    struct usage all, pools[POOL_KINDS];
    uint64_t outside, limit;
    bool outside_known;
};

/* Work of one name, or a recorded stream. A trace that says neither has one holder, with stream 0. */
struct holder {
    const char *name;
    bool is_work;
    uint32_t stream;
    uint64_t handle;
    uint64_t peak, blocks, total_time, longest_time;
    struct share largest; /* of its blocks that have a site */
};

enum growth_kind {
    GROWTH_LEAK,     /* blocks pile up */
    GROWTH_REPLACED, /* blocks give way to larger ones */
    GROWTH_UNCLEAR   /* blocks pile up, but so they do in a forward pass */
};

/* share is what was added, over that much time and that many events. */
struct growth {
    enum growth_kind kind;
    struct share share;
    uint64_t time, events;
};

/* A step of a sequence that ranks should agree on: a placement, or a collective. */
struct step {
    const char *tag; /* a collective's is its name */
    const struct frame *stack;
    uint64_t size, segment, offset;
};

/* Which sequence: a pool's placements, or a communicator's collectives since work item base. */
struct sequence_key {
    bool placements;
    uint64_t number, base;
};

/* A rank's way along one sequence. It has made the steps from first to before next. */
struct cursor {
    struct sequence_key key;
    size_t reference; /* its place among the references */
    uint64_t first, next;
    bool departed; /* from the reference, at step departure, where it made step */
    uint64_t departure;
    struct step step;
};

enum stall_kind {
    STALL_NONE,
    STALL_STREAM, /* with no work item */
    STALL_NOT_ENQUEUED,
    STALL_NOT_ENDED,
    STALL_FAILED
};

/* A failure, or something that was unfinished at the end, which may well be harmless. */
struct stall {
    enum stall_kind kind;
    const char *name;
    uint64_t sequence, bytes, failure, age, held;
    uint32_t stream;
    uint64_t handle;
    bool timed_out;      /* a bounded wait for its stream */
    bool waited;         /* a stream was ordered after it */
    uint64_t polled_age; /* at the latest weir_work_poll */
    uint64_t later_allocations;
    bool collective; /* and so step index of sequence key */
    struct sequence_key key;
    uint64_t index;
};

/* The latest out of memory. */
struct oom {
    uint64_t count;
    struct share request;
    enum pool_kind pool;
    struct memory_state state;
    struct breakdown breakdown;
};

/* The allocations that got host pages. A share's bytes are the sum of those. */
struct overflow {
    uint64_t count, bytes, peak;
    struct breakdown breakdown;
};

struct region {
    const char *name;
    bool keep, asleep;
    uint64_t live, peak_live;
    uint64_t sleeps, time_asleep, asleep_since, most_kept;
};

struct waits {
    uint64_t count, time, longest, timeouts, on_full_card, time_on_full_card;
};

/* The late ones are those of the second half of the allocations. */
struct moves {
    uint64_t count, bytes, late_count, late_allocations, late_time;
};

struct summary {
    size_t input; /* its place among the report's inputs */
    const char *path, *label;
    struct trace_facts facts;
    uint32_t device;
    bool numbered; /* the label is "rank N" */
    bool mid_run;
    uint64_t card, duration, events, allocations;
    uint64_t peak_requested, peak_active, peak_held, peak_reserved;
    struct memory_state peak, fullest, end; /* at the peak of live bytes, and of reserved ones */
    struct breakdown breakdown;             /* at the peak */
    share_array parts;                      /* of its largest sites: a share for each whole stack */
    struct holder holders[MOST_HOLDERS];
    size_t holder_count;
    struct waits waits;
    struct moves moves;
    struct operation_sum operations[OPERATIONS];
    struct oom oom;
    struct overflow overflow;
    ARRAY_OF(struct region) regions; /* by number */
    struct growth growths[MOST_LEAKS];
    size_t growth_count;
    struct stall *stalls; /* the first failure; or else unfinished work, oldest first; or else a stream */
    size_t stall_count;
    struct cursor *cursors;
    size_t cursor_count;
};

typedef ARRAY_OF(struct summary *) rank_array;

/* Region 0 is listed only if it has slept. */
static inline size_t first_region(const struct summary *rank)
{
    return !rank->regions.items[0].sleeps;
}

static inline enum trace_history history_of(const struct summary *rank)
{
    return rank->facts.history[rank->device];
}

#endif
