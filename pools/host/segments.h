/* Segments of locked memory, and placement within them.
 *
 * A copy cannot span two segments and the driver unlocks only whole ones, so a buffer lies in one, and holds
 * all of it locked. A segment for small buffers is managed by a jemalloc arena. Any other, and that one too
 * where there is no jemalloc, is tiled by spans, which are split to fit and joined when free. The pool's lock
 * is held, and is let go around the driver's calls. */
#ifndef WEIR_POOLS_HOST_SEGMENTS_H
#define WEIR_POOLS_HOST_SEGMENTS_H

#include "pools/host/pool.h"

/* Segments are multiples of this. */
#define HOST_PAGE (4 * KIB)

struct host_segment {
    struct list link, in_arenas;
    struct list buffers; /* live, pending or cached */
    struct weir_locked locked;
    int device;       /* whose context locked it */
    weir_sizes sizes; /* of the request that it was locked for */
    enum host_segment_kind kind;
    struct jemalloc_arena *arena; /* or else spans, from first */
    struct span *first;
    uint64_t refused; /* the least size for which the arena has had no room since its latest free */
};

static inline struct host_segment *host_segment_of(struct list *link)
{
    return CONTAINER_OF(link, struct host_segment, link);
}

static inline struct host_buffer *host_tenant_of(struct list *in_segment)
{
    return CONTAINER_OF(in_segment, struct host_buffer, in_segment);
}

/* What may still be locked: under the limit or, with none, on the host, which takes reading files. */
uint64_t weir_host_room_left(const struct host_pool *pool);

/* Locks a segment of size bytes, and places the request in it. */
weir_status weir_host_segment_add(struct host_pool *pool, struct host_request *request, uint64_t size);

/* Unlocks a segment that has no buffer. The call waits for the devices. */
weir_status weir_host_segment_remove(struct host_pool *pool, struct host_segment *segment);

/* Forgets an idle segment, and leaves its memory locked. */
void weir_host_segment_abandon(struct host_pool *pool, struct host_segment *segment);

/* The segment that has been without a buffer for longest, or NULL. */
struct host_segment *weir_host_segment_idle(const struct host_pool *pool, bool small_too);

struct host_segment *weir_host_segment_at(const struct host_pool *pool, const void *address);

/* Each places the request if there is room: among small buffers; in the least hole of that kind, unless it
 * is larger than most; or in any room that large buffers have left, however much that strands. */
weir_status weir_host_place_small(struct host_pool *pool, struct host_request *request);
weir_status weir_host_place_large(struct host_pool *pool, struct host_request *request,
                                  enum host_segment_kind kind, uint64_t most);
weir_status weir_host_place_loosely(struct host_pool *pool, struct host_request *request);

/* Gives a buffer's memory back to its segment, and ends its record, which is in no list of the pool's. */
void weir_host_vacate(struct host_pool *pool, struct host_buffer *buffer);

#endif
