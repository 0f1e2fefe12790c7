/* Sets of disjoint byte ranges, in the C library's balanced trees. Ranges that overlap compare equal, so one
 * logarithmic search answers both "what holds this byte" and "is anything in the way". A member is a struct
 * that starts with its span, which may change in place as long as it stays disjoint. NULL is the empty tree.
 * The machine's lock is held. */
#ifndef WEIR_SIM_SPANS_H
#define WEIR_SIM_SPANS_H

#include <search.h>

#include "sim/machine.h"

struct sim_span {
    uint64_t start, end;
};

static inline uint64_t span_size(struct sim_span span)
{
    return span.end - span.start;
}

static inline bool span_contains(struct sim_span outer, struct sim_span inner)
{
    return outer.start <= inner.start && inner.end <= outer.end;
}

static inline struct sim_span span_clip(struct sim_span span, struct sim_span to)
{
    return (struct sim_span){max_u64(span.start, to.start), min_u64(span.end, to.end)};
}

static inline int spans_compare(const void *a, const void *b)
{
    const struct sim_span *left = a;
    const struct sim_span *right = b;
    return left->end <= right->start ? -1 : left->start >= right->end;
}

/* Any member that overlaps span, or NULL. */
static inline void *spans_find(void *const *tree, struct sim_span span)
{
    void **node = tfind(&span, tree, spans_compare);
    return node ? *node : NULL;
}

static inline void *spans_at(void *const *tree, uint64_t byte)
{
    return spans_find(tree, (struct sim_span){byte, byte + 1});
}

static inline bool spans_insert(weir_sim *sim, void **tree, struct sim_span *member)
{
    if (tsearch(member, tree, spans_compare))
        return true;
    weir_sim_starve(sim);
    return false;
}

static inline void spans_remove(void **tree, struct sim_span *member)
{
    tdelete(member, tree, spans_compare);
}

#endif
