/* A device's past, in bounded room. Its clock is the count of allocations, which every trace has and which
 * stands still while a job idles or tears down.
 *
 * The run is cut into windows of equal length; when they run out, neighbours merge. Of freed blocks, only
 * those are kept that lived for a good part of the run so far, or through its latest out of memory. */
#ifndef WEIR_TOOLS_REPORT_PAST_H
#define WEIR_TOOLS_REPORT_PAST_H

#include "tools/report/breakdown.h"

enum {
    PAST_WINDOWS = 512,
    SURVIVOR_PART = 32, /* a survivor lived for at least one part in this many */
    DEEP_FALL = 12      /* more blocks than one layer's temporaries */
};

/* Running totals. */
struct totals {
    uint64_t time, events, moves;
    uint64_t passes; /* times that the script began a forward or backward pass */
    uint64_t turns;  /* times that any forward pass followed a backward one */
    uint64_t falls;  /* times that the count of live blocks came down by DEEP_FALL */
    double allocated;
};

struct window {
    struct totals start;
    uint64_t floor, ceiling; /* of live bytes, before and after each allocation */
};

#define STILL_LIVE UINT64_MAX

struct survivor {
    struct block_info info;
    uint64_t birth, death;
};

/* Zeroed, it is empty. */
struct past {
    struct window windows[PAST_WINDOWS];
    unsigned shift; /* a window has 1 << shift allocations */
    uint64_t allocations;
    uint64_t earlier;             /* the first ones, made before the trace began */
    uint64_t set_up;              /* the first ones, made before any free */
    uint64_t first_oom, last_oom; /* those made before each, or 0 */
    uint64_t fallen;              /* how far the count of live blocks is below its latest top */
    enum place place;             /* of the latest allocation that tells */
    bool backward;                /* the latest pass was */
    ARRAY_OF(struct survivor) survivors;
    size_t survivors_after_pruning;
};

void weir_past_note_allocation(struct past *past, const struct totals *now, uint64_t live, uint64_t size);
void weir_past_note_site(struct past *past, struct totals *now, const struct frame *stack);
weir_status weir_past_note_free(struct past *past, struct totals *now, const struct trace_block *block);

/* Adds the blocks that are live to the survivors, whatever their age. */
weir_status weir_past_close(struct past *past, const struct names *names);

/* The sites of small blocks are sampled. This gives one to each small survivor that has none, if all the
 * sampled survivors of its size and tag that were born since then agree. */
weir_status weir_past_spread_sites(struct past *past, uint64_t since);

/* The window of an allocation that has been made. */
static inline const struct window *past_window(const struct past *past, uint64_t allocation)
{
    return &past->windows[allocation >> past->shift];
}

#endif
