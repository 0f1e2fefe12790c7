/* The heap's descriptors.
 *
 * An arena is a reserved range of addresses, tiled by spans. A page is a physical handle, mapped at one
 * current address; spans do not align with pages, except where nothing current is mapped. Arenas belong to
 * zones, which keep small blocks together, so that one does not pin a page among large ones, and each
 * region's apart. Idle pages move between all zones. */
#ifndef WEIR_ALLOC_SPAN_H
#define WEIR_ALLOC_SPAN_H

#include "base/board.h"
#include "stats/regions.h"
#include "streams/fence.h"

enum zone {
    ZONE_SMALL,
    ZONE_LARGE,
    ZONE_SIDE,     /* the large blocks of streams that are kept out of the busiest one's way */
    ZONE_VIEW,     /* no request is placed here until the view is dissolved; see views.h */
    ZONE_OVERFLOW, /* an arena for one block, whose last pages are the host's */
    ZONE_COUNT,    /* then come a small and a large one for each region */
    ZONE_LIMIT = ZONE_COUNT + 2 * WEIR_MOST_REGIONS
};

static inline enum zone region_zone(weir_region region, bool small)
{
    return (region ? ZONE_COUNT + 2 * (region - 1) : ZONE_SMALL) + !small;
}

static inline bool zone_is_small(enum zone zone)
{
    return zone < ZONE_COUNT ? zone == ZONE_SMALL : (zone - ZONE_COUNT) % 2 == 0;
}

static inline weir_region region_of_zone(enum zone zone)
{
    return zone < ZONE_COUNT ? 0 : 1 + (zone - ZONE_COUNT) / 2;
}

enum __attribute__((packed)) span_state {
    SPAN_GAP,   /* nothing is mapped */
    SPAN_STALE, /* the old mapping of one page, kept until its fence passes */
    SPAN_HOLE,  /* mapped and free */
    SPAN_USED   /* a block, one in quarantine, or a hole that is being cut up */
};

struct page {
    struct list link; /* in the heap's leaving pages, if it has no current address */
    weir_handle handle;
    weir_address address;
    weir_address emitted; /* where a recording has it, from when it is counted until it is released */
    uint64_t size;
    uint64_t share_number; /* see struct pool_unit */
    struct posting posting;
    size_t stale_mappings;
    enum zone zone;
    weir_region region;
    bool host;                     /* see ZONE_OVERFLOW */
    bool frozen, asleep, unmapped; /* see slumber.h; its handle may then be 0 */
    bool pinned;                   /* no plan takes it */
    struct span *home;             /* the kept mapping that it goes back to, while a view has it */
    size_t place;                  /* in the plan, if it is there */
};

struct view {
    struct list link; /* in the heap's views, or its dissolved ones */
    uint64_t size;    /* of its block */
};

struct arena {
    struct list link;
    weir_address address;
    uint64_t size;
    enum zone zone;
    weir_region region;
    bool closed;         /* see slumber.h */
    uint64_t host_bytes; /* that its block was given, in ZONE_OVERFLOW */
    struct span *first;
    struct page **pages; /* the page currently mapped at each granule */
    struct view view;    /* in ZONE_VIEW; in ZONE_OVERFLOW, as a dissolved one */
};

/* A part of a hole that only its owner may use until the fence passes. */
struct stamp {
    struct list link;
    weir_address start, end;
    struct fence fence;
};

/* In the heap, a span is followed by room for its block's record. */
struct span {
    weir_address address;
    uint64_t size;
    struct span *left, *right; /* neighbours by address, within the arena */
    struct span *bin_next, **bin_place;
    struct stream *owner; /* of the fences; NULL if there are none */
    uint16_t bin;
    enum span_state state;
    bool even; /* a hole on a free list, all of it behind its fence, which then stands for its one stamp */
    bool unmapped;      /* a stale mapping of a page that is asleep */
    bool returning;     /* see reclaimable.h */
    struct fence fence; /* covers every stamp, or a stale mapping's work */
    struct list link;   /* in a free list's holes, a zone's gaps or the heap's stale or kept mappings */
    struct list stamps; /* in address order */
    struct arena *arena;
    union {
        struct page *page; /* of a stale mapping */
        uint64_t until;    /* in quarantine: its owner's count of allocations at which that ends */
        void *user;        /* outside the heap */
    };
};

/* Whether it counts as reserved. */
static inline bool page_is_on_card(const struct page *page)
{
    return !page->host && page->handle;
}

static inline void *span_room(const struct span *span)
{
    return (void *)(span + 1);
}

static inline struct span *span_of_room(void *room)
{
    return (struct span *)room - 1;
}

static inline weir_address span_end(const struct span *span)
{
    return span->address + span->size;
}

/* Whether its neighbours point back at it, and meet it. */
static inline bool span_in_order(const struct span *span)
{
    return (!span->left || (span->left->right == span && span_end(span->left) == span->address)) &&
           (!span->right || (span->right->left == span && span->right->address == span_end(span)));
}

/* Between calls, no other used span has an owner. */
static inline bool span_in_quarantine(const struct span *span)
{
    return span->state == SPAN_USED && span->owner;
}

static inline bool span_is_used(const struct span *span)
{
    return span && span->state == SPAN_USED;
}

static inline bool span_is_below_gap(const struct span *span)
{
    return span->right && span->right->state == SPAN_GAP;
}

static inline struct span *span_of(struct list *link)
{
    return CONTAINER_OF(link, struct span, link);
}

static inline struct stamp *stamp_of(struct list *link)
{
    return CONTAINER_OF(link, struct stamp, link);
}

/* These two walk the stamps of a hole on a free list, to NULL. That of an even one is made up in *whole. */
static inline const struct stamp *span_first_stamp(const struct span *hole, struct stamp *whole)
{
    if (!hole->even)
        return list_empty(&hole->stamps) ? NULL : stamp_of(hole->stamps.next);
    *whole = (struct stamp){.start = hole->address, .end = span_end(hole), .fence = hole->fence};
    return whole;
}

static inline const struct stamp *span_next_stamp(const struct span *hole, const struct stamp *stamp)
{
    return hole->even || stamp->link.next == &hole->stamps ? NULL : stamp_of(stamp->link.next);
}

static inline struct page *page_of(struct list *link)
{
    return CONTAINER_OF(link, struct page, link);
}

static inline struct arena *arena_of(struct list *link)
{
    return CONTAINER_OF(link, struct arena, link);
}

static inline weir_sizes sizes_of_zone(enum zone zone)
{
    return zone_is_small(zone) ? WEIR_SIZES_SMALL : WEIR_SIZES_LARGE;
}

struct heap;

/* The calls below take records from slabs that heap_prepare has filled. */

/* Cuts a span that is in no bin at an address inside it, and returns the upper part, which is in no list. */
struct span *weir_span_split(struct heap *heap, struct span *span, weir_address at);

/* Joins the right neighbour, which is in no list or bin, to span, with its stamps. */
void weir_span_absorb_right(struct heap *heap, struct span *span);

/* Adds a stamp above all that span has. */
void weir_span_stamp(struct heap *heap, struct span *span, weir_address start, weir_address end,
                     struct fence fence);

/* Removes the stamps, and returns a fence that covers those that have not passed. */
struct fence weir_span_unstamp(struct heap *heap, struct span *span);

#endif
