/* What it would take to map a hole for a request that no hole fits: where it goes, and which idle pages can
 * move there. A plan changes nothing, and holds until the heap next changes.
 *
 * The new pages extend the usable hole beside a gap that leaves the least to map, upwards or downwards, or
 * fill a gap between two. Idle pages come from the smallest holes first, which are the least likely to serve
 * a request where they are. The cost is linear in the number of gaps and of holes larger than a page, and
 * small beside one mapping call.
 *
 * A plan that looks ahead keeps whole the holes that there will be once the blocks beside them are freed. A
 * hole counts together with such a block, if that is smaller than the request, and one that gives only some
 * of its pages gives the top ones, unless a block lies above. */
#ifndef WEIR_ALLOC_PLAN_H
#define WEIR_ALLOC_PLAN_H

#include "alloc/heap.h"

/* Pages of one hole are consecutive in a plan, in rising order of address. */
struct planned_page {
    struct page *page;
    struct span *hole;  /* NULL for a new page */
    struct page before; /* as it was when it was planned */
    bool chosen;        /* for a view */
};

/* Part or all of a gap, and the holes beside it that the block will take in. */
struct site {
    struct span *gap, *below, *above;
    uint64_t shortfall; /* bytes to map: at the gap's end if there is only a hole above, else at the offset */
    uint64_t offset;    /* left unmapped at each end of the gap; 0 if there is a hole */
};

static inline uint64_t site_room(const struct site *site)
{
    return site->gap->size - 2 * site->offset;
}

/* The pages that a plan may take. One with a stream moves only those that are awake and on the card. */
struct scope {
    enum {
        PAGES_OF_ALL,
        PAGES_OF_HOST,
        PAGES_OF_REGION
    } kind;
    weir_region region;
};

struct plan {
    struct stream *stream;
    struct scope scope;
    enum zone zone;
    uint64_t size;
    uint64_t margin;  /* what a gap must have to spare, for a last page that overshoots */
    bool keeps_sides; /* no page passes into or out of ZONE_SIDE */
    bool spares;      /* holes that the block would fit give no page */
    bool looks_ahead; /* see above */
    struct site site;
    bool cramped;           /* another site might reach more idle pages */
    uint64_t idle_bytes;    /* of the pages on the card chosen so far */
    uint64_t host_bytes;    /* of those that are missing, and are to come from the host */
    uint64_t pending_bytes; /* of other streams' idle pages, behind fences that are not stalled */

    bool carried_out, released;
    struct planned_page *pages;
    size_t count, capacity;
};

/* What the plan needs in new pages. */
static inline uint64_t missing_bytes(const struct plan *plan)
{
    return excess(plan->site.shortfall, plan->idle_bytes);
}

/* Starts a plan afresh, keeping its storage. The first time, it is zeroed. */
void weir_plan_reset(struct plan *plan, struct stream *stream);
void weir_plan_destroy(struct plan *plan);

/* Chooses where the block goes; unless snug, in a gap that any idle pages will fit. May reserve addresses. */
weir_status weir_plan_site(struct heap *heap, struct plan *plan, enum zone zone, uint64_t size, bool snug);

/* Reserves an arena in ZONE_OVERFLOW, which goes once it is empty, and makes that the site. */
weir_status weir_plan_overflow(struct heap *heap, struct plan *plan, weir_region region, uint64_t size);

/* Moves the site well away from other mappings, unless its holes hold over half of the block. Only a hole
 * beside a gap can be extended, and one that is hemmed in must be moved whole. */
void weir_plan_set_apart(const struct heap *heap, struct plan *plan);

/* Chooses up to about wanted bytes of the idle pages that the plan's stream may use; with no stream, those
 * whose fences have passed. pending_bytes is complete only if these fall short. */
weir_status weir_plan_gather(struct heap *heap, struct plan *plan, uint64_t wanted);

weir_status weir_plan_add(struct plan *plan, struct page *page, struct span *hole);

#endif
