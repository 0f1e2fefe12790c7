/* Placement in the communication pool. Nothing here reads an address, a fence's state or a clock, so it is a
 * pure function of the calls made.
 *
 * Pieces tile each segment. A free piece keeps the number of the free that made it, and its own fences, so
 * free neighbours stay apart. A request goes to the shortest run of free pieces that fits, since a segment
 * cannot be resized and a large one must stay free for large blocks; among those, to the place whose newest
 * piece is oldest. Small blocks have segments of their own. The search is linear in the number of pieces,
 * which are few. */
#ifndef WEIR_POOLS_SEGMENTS_H
#define WEIR_POOLS_SEGMENTS_H

#include <weir/comm.h>

#include "nccl_reg/registry.h"
#include "streams/uses.h"

struct segment {
    struct list link;
    struct region region;
    weir_comm_pool *pool;
    uint64_t number;
    weir_sizes sizes; /* of the blocks that it takes */
    bool closed;      /* a window that is not registered yet, or failed to be */
    bool leaving;     /* being released */
    struct list pieces;
};

/* What a new owner of a piece must wait for. */
struct hazard {
    struct list link;
    struct stream *stream;
    struct fence fence;
};

struct piece {
    struct list link;
    struct segment *segment;
    uint64_t offset, size;
    bool free;
    uint64_t age; /* the number of the free; 0 if it has never been used */
    struct list hazards;
};

struct segments {
    struct list all; /* in order of creation */
    struct stock pieces, hazards;
};

static inline struct segment *segment_of(struct list *link)
{
    return CONTAINER_OF(link, struct segment, link);
}

static inline struct piece *piece_of(struct list *link)
{
    return CONTAINER_OF(link, struct piece, link);
}

static inline struct hazard *hazard_of(struct list *link)
{
    return CONTAINER_OF(link, struct hazard, link);
}

static inline weir_address piece_address(const struct piece *piece)
{
    return piece->segment->region.address + piece->offset;
}

void weir_segments_init(struct segments *segments);
void weir_segments_destroy(struct segments *segments);

/* The size of a new segment for a block of size bytes. */
uint64_t weir_segment_size_for(uint64_t size, uint64_t granule);

/* Numbers a segment whose region is set, and gives it one free piece. The stock of pieces has been ensured.
 */
void weir_segment_add(struct segments *segments, struct segment *segment);
void weir_segment_remove(struct segments *segments, struct segment *segment);
bool weir_segment_idle(const struct segment *segment);
uint64_t weir_segments_idle_bytes(const struct segments *segments);

/* The first of the free pieces where a block of size bytes goes, or NULL. */
struct piece *weir_segments_find(const struct segments *segments, uint64_t size);

/* Makes the first size bytes from there one piece that is not free. The stock of pieces has been ensured.
 */
struct piece *weir_piece_take(struct segments *segments, struct piece *first, uint64_t size);

/* The stock of hazards has been ensured. */
void weir_piece_add_hazard(struct segments *segments, struct piece *piece, struct stream *stream,
                           struct fence fence);

/* Checks every invariant, and adds the bytes of the pieces that are not free. */
weir_status weir_segments_check(const struct segments *segments, uint64_t *used_bytes);

#endif
