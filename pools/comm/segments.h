/* Placement in the communication pool. Nothing here reads an address, a fence's state or a clock, so it is a
 * pure function of the calls made.
 *
 * Pieces tile each segment. A free piece keeps the number of the free that made it, and its own fences, so
 * free neighbours stay apart. A request prefers, in turn: the place of an earlier block of its size, so that
 * a repeated step repeats its layout; the shortest run of free pieces, since a segment cannot be resized and
 * a large one must stay free for large blocks; the place whose newest piece is oldest. Any other place is in
 * unused memory or at either end of a run, so that runs stay whole. In a reserved segment, which blocks of
 * every size share, it is the lowest that fits instead. The search is linear in the number of pieces, which
 * are few.
 *
 * Two kinds of block would pin a large segment, so they get segments of their own, or the top of a reserved
 * one: small blocks, and shards, which follow an unused block many times their size, as the output of a
 * reduce-scatter follows its input and long outlives it. */
#ifndef WEIR_POOLS_COMM_SEGMENTS_H
#define WEIR_POOLS_COMM_SEGMENTS_H

#include <weir/comm.h>

#include "base/board.h"
#include "nccl_reg/registry.h"
#include "streams/uses.h"

enum block_class {
    CLASS_SMALL,
    CLASS_SHARD,
    CLASS_LARGE,
    CLASS_ANY
};

struct segment {
    struct list link;
    struct region region;
    weir_comm_pool *pool;
    uint64_t number;
    uint64_t share_number; /* see struct pool_unit */
    struct posting posting;
    enum block_class made_for;
    bool closed;  /* a window that is not registered yet, or failed to be */
    bool leaving; /* being released */
    struct list pieces;
    size_t frees;
};

/* What a new owner of a piece must wait for. */
struct hazard {
    struct list link;
    struct stream *stream;
    struct fence fence;
};

struct block;

struct piece {
    struct list link;
    struct segment *segment;
    uint64_t offset, size;
    bool free;
    struct block *block; /* unless it is free */
    uint64_t age;        /* the number of the free; 0 if it has never been used */
    uint64_t call;       /* that took it; see dry_run.h */
    struct list hazards;
};

struct segments {
    struct list all; /* in order of creation */
    struct slab pieces, hazards;
    const struct piece *latest; /* the latest block, until it is given to work or freed */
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

enum block_class weir_segments_classify(const struct segments *segments, uint64_t size);

/* The size of a new segment for a block of size bytes, with up to about spare more. */
uint64_t weir_segment_size_for(uint64_t size, uint64_t granule, uint64_t spare);

/* Whether a block that has no room just misses idle segments of two sizes, as one that keeps growing does. */
bool weir_segments_outgrown(const struct segments *segments, uint64_t size);

/* Numbers a segment whose region is set, and gives it one free piece. The slab of pieces has been ensured.
 */
void weir_segment_add(struct segments *segments, struct segment *segment);
void weir_segment_remove(struct segments *segments, struct segment *segment);
bool weir_segment_idle(const struct segment *segment);
uint64_t weir_segments_idle_bytes(const struct segments *segments);

/* Where a block goes: from offset, which lies in the free piece first. */
struct place {
    struct piece *first;
    uint64_t offset, size;
};

/* first is NULL if there is no room. */
struct place weir_segments_find(const struct segments *segments, uint64_t size, enum block_class class);

/* The first place that no block has had. */
struct place weir_segments_find_unused(const struct segments *segments, uint64_t size);

/* A place that the caller chose. */
struct spot {
    uint64_t segment, offset;
};

/* Gives that place if it is free, with a piece that starts there. Leaves one piece in the slab. */
weir_status weir_segments_find_at(struct segments *segments, struct spot spot, uint64_t size,
                                  struct place *place);

/* Makes a place one piece that is not free. Needs one piece in the slab. */
struct piece *weir_piece_take(struct segments *segments, struct place place);

/* The slab of hazards has been ensured. */
void weir_piece_add_hazard(struct segments *segments, struct piece *piece, struct stream *stream,
                           struct fence fence);

/* Makes a piece free. now is the number of the pool's latest free. Every so often the segment's free
 * neighbours are merged, but for the latest, so that pieces stay few. */
void weir_piece_free(struct segments *segments, struct piece *piece, uint64_t now);

/* Checks every invariant, and adds the bytes of the pieces that are not free. */
weir_status weir_segments_check(const struct segments *segments, uint64_t *used_bytes);

#endif
