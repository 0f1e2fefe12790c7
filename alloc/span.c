#include "alloc/span.h"

#include "alloc/heap.h"

/* Moves the stamps from at upwards to upper, cutting one that lies across. */
static void split_stamps(struct heap *heap, struct span *span, struct span *upper, weir_address at)
{
    struct list *link = span->stamps.next, *back = span->stamps.prev;
    for (; link != &span->stamps && stamp_of(link)->end <= at; link = link->next, back = back->prev) {
        if (stamp_of(back)->end <= at) {
            link = back->next;
            break;
        }
    }
    if (link == &span->stamps)
        return;
    if (stamp_of(link)->start < at) {
        struct stamp *rest = slab_take(&heap->stamps);
        *rest = *stamp_of(link);
        rest->start = stamp_of(link)->end = at;
        list_insert_after(link, &rest->link);
        link = &rest->link;
    }
    list_splice(&upper->stamps, link, span->stamps.prev);
}

struct span *weir_span_split(struct heap *heap, struct span *span, weir_address at)
{
    ASSERT(span->address < at && at < span_end(span));
    struct span *upper = slab_take(&heap->spans);
    *upper = *span;
    upper->address = at;
    upper->size = span_end(span) - at;
    upper->left = span;
    list_init(&upper->link);
    list_init(&upper->stamps);
    if (span->right)
        span->right->left = upper;
    span->right = upper;
    span->size -= upper->size;
    split_stamps(heap, span, upper, at);
    return upper;
}

static bool continues(const struct stamp *lower, weir_address start, struct fence fence)
{
    return lower->end == start && fence_equal(lower->fence, fence);
}

static void drop_stamp(struct heap *heap, struct stamp *stamp)
{
    list_remove(&stamp->link);
    slab_give(&heap->stamps, stamp);
}

static void join_stamps(struct heap *heap, struct span *span, struct span *upper)
{
    if (!list_empty(&span->stamps) && !list_empty(&upper->stamps)) {
        struct stamp *last = stamp_of(span->stamps.prev), *first = stamp_of(upper->stamps.next);
        if (continues(last, first->start, first->fence)) {
            last->end = first->end;
            drop_stamp(heap, first);
        }
    }
    if (!list_empty(&upper->stamps))
        list_splice(&span->stamps, upper->stamps.next, upper->stamps.prev);
}

void weir_span_absorb_right(struct heap *heap, struct span *span)
{
    ASSERT(span->right && span_end(span) == span->right->address);
    struct span *upper = span->right;
    join_stamps(heap, span, upper);
    if (upper->owner) {
        span->owner = upper->owner;
        span->fence = fence_join(span->fence, upper->fence);
    }
    span->size += upper->size;
    span->right = upper->right;
    if (span->right)
        span->right->left = span;
    slab_give(&heap->spans, upper);
}

void weir_span_stamp(struct heap *heap, struct span *span, weir_address start, weir_address end,
                     struct fence fence)
{
    ASSERT(span->address <= start && start < end && end <= span_end(span));
    ASSERT(list_empty(&span->stamps) || stamp_of(span->stamps.prev)->end <= start);
    span->fence = fence_join(span->fence, fence);
    if (!list_empty(&span->stamps) && continues(stamp_of(span->stamps.prev), start, fence)) {
        stamp_of(span->stamps.prev)->end = end;
        return;
    }
    struct stamp *stamp = slab_take(&heap->stamps);
    *stamp = (struct stamp){.start = start, .end = end, .fence = fence};
    list_append(&span->stamps, &stamp->link);
}

struct fence weir_span_unstamp(struct heap *heap, struct span *span)
{
    struct fence pending = {0};
    LIST_EACH_SAFE (link, &span->stamps) {
        if (!fence_passed(heap->streams, span->owner, stamp_of(link)->fence))
            pending = fence_join(pending, stamp_of(link)->fence);
        slab_give(&heap->stamps, stamp_of(link));
    }
    list_init(&span->stamps);
    span->owner = NULL;
    span->fence = (struct fence){0};
    return pending;
}
