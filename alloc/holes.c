#include "alloc/holes.h"

static struct free_list *free_list_of(struct heap *heap, const struct span *hole)
{
    return hole->owner ? hole->owner->free_list : &heap->common;
}

void weir_holes_withdraw(struct heap *heap, struct span *hole)
{
    ASSERT(hole->state == SPAN_HOLE);
    struct free_list *free_list = free_list_of(heap, hole);
    weir_bins_remove(bins_in(free_list, hole->arena->zone), hole);
    list_remove(&hole->link);
    free_list->bytes -= hole->size;
    hole->state = SPAN_USED;
    if (hole->even) {
        hole->even = false;
        heap->even_holes--;
        weir_span_stamp(heap, hole, hole->address, span_end(hole), hole->fence);
    }
}

static bool can_merge(const struct span *span, const struct span *neighbour)
{
    return neighbour && neighbour->state == SPAN_HOLE &&
           (!span->owner || !neighbour->owner || span->owner == neighbour->owner);
}

static void enlist(struct free_list *free_list, struct span *span)
{
    weir_bins_add(bins_in(free_list, span->arena->zone), span);
    list_append(&free_list->holes, &span->link);
    span->state = SPAN_HOLE;
}

static void even_out(struct heap *heap, struct span *span)
{
    struct stamp *stamp = stamp_of(span->stamps.next);
    if (stamp->start != span->address || stamp->end != span_end(span))
        return;
    span->even = true;
    span->fence = stamp->fence;
    heap->even_holes++;
    list_init(&span->stamps);
    slab_give(&heap->stamps, stamp);
}

SLOW_PATH void weir_holes_add(struct heap *heap, struct span *span)
{
    ASSERT(span_in_order(span));
    if (list_empty(&span->stamps)) {
        span->owner = NULL;
        span->fence = (struct fence){0};
    }
    if (can_merge(span, span->left)) {
        span = span->left;
        weir_holes_withdraw(heap, span);
        weir_span_absorb_right(heap, span);
    }
    if (can_merge(span, span->right)) {
        weir_holes_withdraw(heap, span->right);
        weir_span_absorb_right(heap, span);
    }
    if (span->owner)
        even_out(heap, span);
    free_list_of(heap, span)->bytes += span->size;
    enlist(free_list_of(heap, span), span);
}

static bool is_even_with(const struct span *hole, const struct stream *owner, struct fence fence)
{
    return hole->even & (hole->owner == owner) & fence_equal(hole->fence, fence);
}

static void join_right(struct heap *heap, struct span *span)
{
    struct span *upper = span->right;
    span->size += upper->size;
    span->right = upper->right;
    span->right->left = span;
    slab_give(&heap->spans, upper);
}

static void dissolve_even(struct heap *heap, struct bins *bins, struct span *hole)
{
    weir_bins_remove(bins, hole);
    list_remove(&hole->link);
    heap->even_holes--;
}

/* Frees a span that has two neighbours, and another beyond a hole to its right, with no stamp. */
static bool free_evenly(struct heap *heap, struct span *span, struct stream *owner, struct fence fence)
{
    struct span *left = span->left, *right = span->right;
    if (UNLIKELY(!left || !right || !right->right))
        return false;
    bool joins_left = left->state == SPAN_HOLE, joins_right = right->state == SPAN_HOLE;
    if (UNLIKELY((joins_left & (int)!is_even_with(left, owner, fence)) |
                 (joins_right & (int)!is_even_with(right, owner, fence))))
        return false;
    struct bins *bins = bins_in(owner->free_list, span->arena->zone);
    owner->free_list->bytes += span->size;
    if (joins_right) {
        dissolve_even(heap, bins, right);
        join_right(heap, span);
    }
    if (joins_left) {
        weir_bins_remove(bins, left);
        join_right(heap, left);
        weir_bins_add(bins, left);
        return true;
    }
    span->owner = owner;
    span->fence = fence;
    span->even = true;
    heap->even_holes++;
    enlist(owner->free_list, span);
    return true;
}

SLOW_PATH static void free_stamped(struct heap *heap, struct span *span, struct stream *owner,
                                   struct fence fence)
{
    if (!fence_passed(heap->streams, owner, fence)) {
        span->owner = owner;
        weir_span_stamp(heap, span, span->address, span_end(span), fence);
    }
    weir_holes_add(heap, span);
}

void weir_holes_free(struct heap *heap, struct span *span, struct stream *owner, struct fence fence)
{
    ASSERT_SOME_DEVICE_LOCKED();
    ASSERT(span->state == SPAN_USED && span_in_order(span));
    heap->freed_bytes += span->size;
    owner->free_list->freed_bytes += span->size;
    if (UNLIKELY(span->arena->zone == ZONE_VIEW))
        heap->view_freed = true;
    if (UNLIKELY(fence_passed(heap->streams, owner, fence) || !free_evenly(heap, span, owner, fence)))
        free_stamped(heap, span, owner, fence);
}

struct taken weir_holes_cut(struct heap *heap, struct span *span, weir_address address, uint64_t size)
{
    ASSERT(span->state == SPAN_USED && span->address <= address && address + size <= span_end(span));
    if (address > span->address) {
        span = weir_span_split(heap, span, address);
        weir_holes_add(heap, span->left);
    }
    if (span->size > size)
        weir_holes_add(heap, weir_span_split(heap, span, address + size));
    return (struct taken){span, weir_span_unstamp(heap, span)};
}

SLOW_PATH static struct taken take(struct heap *heap, struct span *hole, weir_address address, uint64_t size)
{
    weir_holes_withdraw(heap, hole);
    return weir_holes_cut(heap, hole, address, size);
}

/* Gives the bottom of a hole a span of its own. The hole keeps its record. */
static struct span *cut_bottom(struct heap *heap, struct span *hole, uint64_t size)
{
    struct span *span = slab_take(&heap->spans);
    span->address = hole->address;
    span->size = size;
    span->left = hole->left;
    span->right = hole;
    span->arena = hole->arena;
    span->returning = span->unmapped = false;
    list_init(&span->stamps);
    hole->left = hole->left->right = span;
    hole->address += size;
    hole->size -= size;
    return span;
}

static struct taken take_evenly(struct heap *heap, struct span *hole, uint64_t size)
{
    struct free_list *free_list = hole->owner->free_list;
    struct bins *bins = bins_in(free_list, hole->arena->zone);
    struct taken taken = {hole, fence_passed(heap->streams, hole->owner, hole->fence) ? (struct fence){0}
                                                                                      : hole->fence};
    free_list->bytes -= size;
    if (hole->size == size) {
        dissolve_even(heap, bins, hole);
    } else {
        weir_bins_remove(bins, hole);
        taken.span = cut_bottom(heap, hole, size);
        weir_bins_add(bins, hole);
    }
    taken.span->owner = NULL;
    taken.span->state = SPAN_USED;
    taken.span->even = false;
    taken.span->fence = (struct fence){0};
    list_init(&taken.span->link);
    return taken;
}

struct span *weir_holes_fit(const struct heap *heap, const struct stream *stream, enum zone zone,
                            uint64_t size)
{
    struct span *hole = weir_bins_fit(bins_in(stream->free_list, zone), size);
    struct span *common = weir_bins_fit(bins_in(&heap->common, zone), size);
    return UNLIKELY(common) && (!hole || common->size < hole->size) ? common : hole;
}

struct taken weir_holes_take_fit(struct heap *heap, struct stream *stream, enum zone zone, uint64_t size)
{
    ASSERT_SOME_DEVICE_LOCKED();
    ASSERT(size && heap_is_prepared(heap, TAKE_CUTS));
    struct span *hole = weir_holes_fit(heap, stream, zone, size);
    if (!hole)
        return (struct taken){0};
    /* Leaving the rest beside a gap, not beside a block, strands less of a page. */
    bool at_top = UNLIKELY(!span_is_used(hole->left)) && span_is_used(hole->right);
    if (LIKELY(hole->even && !at_top && hole->left))
        return take_evenly(heap, hole, size);
    return take(heap, hole, at_top ? span_end(hole) - size : hole->address, size);
}

/* The start of the hole's lowest stretch of size bytes with no stamp in the way, or 0. A pending stamp is in
 * the way; with awaiting set, only a stalled one is. */
static weir_address find_stretch(const struct heap *heap, const struct span *hole, uint64_t size,
                                 bool awaiting)
{
    weir_address start = hole->address;
    struct stamp whole;
    for (const struct stamp *stamp = span_first_stamp(hole, &whole); stamp && stamp->start - start < size;
         stamp = span_next_stamp(hole, stamp))
        if (!fence_passed(heap->streams, hole->owner, stamp->fence) &&
            (!awaiting || fence_stalled(heap->streams, hole->owner, stamp->fence)))
            start = stamp->end;
    return span_end(hole) - start >= size ? start : 0;
}

static bool is_pending(const struct heap *heap, const struct span *hole, weir_address address, uint64_t size)
{
    struct stamp whole;
    for (const struct stamp *stamp = span_first_stamp(hole, &whole); stamp;
         stamp = span_next_stamp(hole, stamp))
        if (stamp->start < address + size && address < stamp->end &&
            !fence_passed(heap->streams, hole->owner, stamp->fence))
            return true;
    return false;
}

struct taken weir_holes_take_any(struct heap *heap, struct stream *stream, enum zone zone, uint64_t size,
                                 bool *awaitable)
{
    ASSERT_SOME_DEVICE_LOCKED();
    struct span *best = NULL;
    weir_address best_start = 0;
    struct list *cursor = NULL;
    for (struct free_list *free_list; (free_list = weir_holes_next_free_list(heap, &cursor));) {
        const struct bins *bins = bins_in(free_list, zone);
        for (struct span *hole = bins ? weir_bins_first(bins, size) : NULL;
             hole && (!best || hole->size < best->size); hole = weir_bins_next(bins, hole)) {
            if (hole->size < size)
                continue;
            weir_address start =
                hole->owner == stream ? hole->address : find_stretch(heap, hole, size, false);
            if (start) {
                best = hole;
                best_start = start;
            } else if (!*awaitable) {
                *awaitable = find_stretch(heap, hole, size, true) != 0;
            }
        }
    }
    if (!best)
        return (struct taken){0};
    /* In the middle it would leave two holes, for as long as it lives, where a large block needs one. */
    weir_address top = span_end(best) - size;
    bool at_top = best_start != best->address && !is_pending(heap, best, top, size);
    return take(heap, best, at_top ? top : best_start, size);
}

struct taken weir_holes_take_at(struct heap *heap, struct stream *stream, weir_address address, uint64_t size)
{
    ASSERT_SOME_DEVICE_LOCKED();
    struct list *cursor = NULL;
    for (struct free_list *free_list; (free_list = weir_holes_next_free_list(heap, &cursor));) {
        LIST_EACH (link, &free_list->holes) {
            struct span *hole = span_of(link);
            if (address - hole->address < hole->size && size <= span_end(hole) - address &&
                hole->arena->zone != ZONE_VIEW && hole->arena->zone != ZONE_OVERFLOW &&
                !hole->arena->closed && (hole->owner == stream || !is_pending(heap, hole, address, size)))
                return take(heap, hole, address, size);
        }
    }
    return (struct taken){0};
}

static void sweep_free_list(struct heap *heap, struct free_list *free_list)
{
    while (!list_empty(&free_list->holes)) {
        struct span *hole = span_of(free_list->holes.next);
        if (!fence_passed(heap->streams, hole->owner, hole->fence))
            break;
        weir_holes_withdraw(heap, hole);
        weir_span_unstamp(heap, hole);
        weir_holes_add(heap, hole);
    }
}

void weir_holes_sweep(struct heap *heap)
{
    ASSERT_SOME_DEVICE_LOCKED();
    LIST_EACH (link, &heap->streams->all)
        if (stream_of(link)->free_list)
            sweep_free_list(heap, stream_of(link)->free_list);
}

uint64_t weir_holes_foreign_bytes(const struct heap *heap, const struct stream *stream)
{
    uint64_t bytes = 0;
    LIST_EACH (link, &heap->streams->all)
        if (stream_of(link) != stream && stream_of(link)->free_list)
            bytes += stream_of(link)->free_list->bytes;
    return bytes;
}

struct free_list *weir_holes_next_free_list(struct heap *heap, struct list **link)
{
    if (!*link) {
        *link = &heap->streams->all;
        return &heap->common;
    }
    while ((*link = (*link)->next) != &heap->streams->all)
        if (stream_of(*link)->free_list && stream_of(*link)->free_list->bytes)
            return stream_of(*link)->free_list;
    return NULL;
}
