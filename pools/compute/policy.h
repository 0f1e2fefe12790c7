/* What the compute pool does when no hole fits well: one pure function, from a record of the pool's state to
 * the next step. survey.h fills the record in, and ladder.h takes the step. docs/architecture.md gives the
 * reasons, and bench/rules.py shows what each rule is worth. */
#ifndef WEIR_POOLS_COMPUTE_POLICY_H
#define WEIR_POOLS_COMPUTE_POLICY_H

#include "pools/budget.h"

/* What has been learnt of the job since the latest trim. */
struct history {
    uint64_t peak;                    /* of live bytes */
    uint64_t most_blocks, most_large; /* live at once */
    uint64_t freed_before;            /* by the pool, at that trim */
    uint64_t debt;                    /* for moves, in allocations: each later one pays off one */
    uint64_t allocations;             /* the pool's count when that was last brought up to date */
    uint64_t views;                   /* made, from the latest that has served a later step */
    uint64_t careful;                 /* from this size up, a hole that fits may be spared; 0 for none */
    struct creep {                    /* the latest run of moves near the peak */
        uint64_t rises, bytes;        /* of the peak between them, and moved */
        uint64_t start, latest;       /* the peak at the first and the last */
    } creep;
};

/* What has been tried for a request. */
struct attempts {
    bool view, borrowing; /* since memory last came back */
    bool waiting, waiting_for_device, timed_out;
    bool overflow;
    bool relief;  /* the card is full */
    bool refused; /* the latest step was a move, and the driver refused it */
    unsigned refusals;
};

struct situation {
    /* The request */
    uint64_t size;
    uint64_t hole;      /* the size of one that fits, if that is to be judged; the rest is without it */
    uint64_t shortfall; /* what must be mapped for it; 0 before any hole has been sought */
    uint64_t idle, idle_pages; /* that could move there */
    uint64_t pending;          /* what could follow, after a wait for fences that are not stalled */
    bool awaitable;            /* such a wait would leave a hole that fits */
    bool aside;                /* it is for ZONE_SIDE */
    bool recurs;               /* pages have moved for it before, with as much live */
    weir_region region;
    uint64_t repeats; /* how often pages have moved for it, since timing last changed the layout */
    struct attempts tried;

    /* Its stream */
    struct flight flight;
    struct habits habits;
    uint64_t freed_by_stream;
    bool trades;           /* streams that share its addresses have freed blocks since its latest mapping */
    uint64_t old_mappings; /* that only a wait for the device would end */
    bool addresses_short;  /* those take up much of an arena */

    /* The pool, with the request in it */
    uint64_t live, blocks, large_blocks, allocations, freed;
    uint64_t reserved, side_bytes, pages, granule;
    uint64_t kept;           /* for uses after a free */
    bool device_wait_is_due; /* see pressure.h */
    bool overflows;          /* live blocks have host pages */
    struct region_figures in_region;
    struct room room;
    struct history history;
};

/* What the pool can add, and still leave a headroom on the card. */
static inline uint64_t spare(const struct situation *at, uint64_t headroom)
{
    return round_down(min_u64(excess(at->room.on_card, headroom), at->room.under_limit), at->granule);
}

/* Where much is in flight, timing decides which pages are idle. */
static inline bool is_calm(const struct situation *at)
{
    return !at->tried.waiting && at->flight.bytes < at->size;
}

enum step {
    STEP_TAKE,            /* the hole that fits */
    STEP_GROW,            /* with new pages alone */
    STEP_MOVE,            /* the idle pages, with new ones for the rest */
    STEP_VIEW,            /* see alias_cache.h */
    STEP_REJOIN,          /* the stream leaves ZONE_SIDE */
    STEP_HOLD_BACK,       /* a bounded wait for the blocks that this stream has in flight */
    STEP_BORROW,          /* a hole of another zone. This and the rest are for a card with no room */
    STEP_WAIT,            /* a bounded wait for any memory */
    STEP_WAIT_FOR_DEVICE, /* see wait.h */
    STEP_RELIEVE,         /* by the pressure callbacks */
    STEP_AWAIT_MEMORY,    /* see pressure.h */
    STEP_GIVE_UP          /* unless others can give way at once */
};

struct decision {
    enum step step;
    bool widens;           /* it grows past the usual slack, to spare a move */
    bool makes_view;       /* if there is none to use again */
    uint64_t page_size;    /* of new pages, but for the last */
    uint64_t least_growth; /* in bytes */
    uint64_t last_growth;  /* what it may take of the card, if the host gives the rest */

    /* These four do not depend on the plan, which they shape */
    bool sets_apart;  /* see weir_plan_set_apart */
    bool spares;      /* see struct plan */
    bool looks_ahead; /* see plan.h */
    bool keeps_sides; /* no page passes into or out of ZONE_SIDE */

    struct habits habits;   /* from now on */
    struct history history; /* once it has mapped pages */
    uint64_t lesser;        /* streams that have freed less than this are then set aside, or else reined in */
};

struct decision weir_policy_decide(const struct situation *at, const struct weir_options *options);

#endif
