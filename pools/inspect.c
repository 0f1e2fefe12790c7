#include "pools/inspect.h"

#include <stdlib.h>

#include "alloc/arena.h"

static weir_extent range_in(weir_extent home, weir_address address, uint64_t size)
{
    home.pointer = (void *)(uintptr_t)address;
    home.size = size;
    return home;
}

static weir_extent compute_range(const struct device *device, enum zone zone, weir_address address,
                                 uint64_t size)
{
    weir_extent home = {.device = device->ordinal, .pool = WEIR_POOL_COMPUTE, .small = zone == ZONE_SMALL};
    return range_in(home, address, size);
}

static weir_extent comm_segment(const struct segment *segment)
{
    weir_extent home = {.device = segment->pool->device->ordinal,
                        .pool = WEIR_POOL_COMM,
                        .owner = segment->pool,
                        .small = segment->made_for == CLASS_SMALL};
    return range_in(home, segment->region.address, segment->region.size);
}

static weir_extent private_segment(const struct private_segment *segment)
{
    weir_extent home = {.stream = segment->stream->handle,
                        .device = segment->pool->device->ordinal,
                        .pool = WEIR_POOL_PRIVATE,
                        .owner = segment->pool,
                        .small = segment->small};
    return range_in(home, segment->address, segment->size);
}

static weir_extent segment_of_block(const struct device *device, const struct block *block)
{
    if (block->piece)
        return comm_segment(block->piece->segment);
    if (block->part)
        return private_segment(block->part->segment);
    const struct arena *arena = block->span->arena;
    const struct page *first = weir_arena_page(&device->heap, arena, block->address);
    const struct page *last = weir_arena_page(&device->heap, arena, span_end(block->span) - 1);
    return compute_range(device, arena->zone, first->address, last->address + last->size - first->address);
}

static weir_extent block_in(weir_extent segment, const struct block *block)
{
    segment.requested = block->requested;
    segment.small = block_sizes(block) == WEIR_SIZES_SMALL;
    segment.stream = block->buffer.stream->handle;
    return range_in(segment, block->address, block->buffer.size);
}

static void notify(const struct device *device, weir_change change, weir_extent extent)
{
    if (device->observer.call)
        device->observer.call(device->observer.context, change, &extent);
}

void weir_notify_block(struct device *device, weir_change change, const struct block *block)
{
    notify(device, change, block_in(segment_of_block(device, block), block));
}

void weir_notify_comm_segment(weir_change change, const struct segment *segment)
{
    notify(segment->pool->device, change, comm_segment(segment));
}

void weir_notify_private_segment(weir_change change, const struct private_segment *segment)
{
    notify(segment->pool->device, change, private_segment(segment));
}

static void notify_unmapped(const struct device *device, const struct plan *plan)
{
    for (size_t i = 0, next; i < plan->count; i = next) {
        const struct page *first = &plan->pages[i].before;
        uint64_t size = first->size;
        for (next = i + 1; next < plan->count && plan->pages[next].hole == plan->pages[i].hole &&
                           plan->pages[next].before.address == first->address + size;
             next++)
            size += plan->pages[next].before.size;
        if (plan->pages[i].hole)
            notify(device, WEIR_PAGES_UNMAPPED, compute_range(device, first->zone, first->address, size));
    }
}

static void notify_mapped(const struct device *device, const struct plan *plan)
{
    for (size_t i = 0, next; i < plan->count; i = next) {
        const struct page *first = plan->pages[i].page;
        uint64_t size = first->size;
        for (next = i + 1; next < plan->count && plan->pages[next].page->zone == first->zone &&
                           plan->pages[next].page->address == first->address + size;
             next++)
            size += plan->pages[next].page->size;
        notify(device, WEIR_PAGES_MAPPED, compute_range(device, first->zone, first->address, size));
    }
}

void weir_notify_pages(struct device *device)
{
    const struct plan *plan = &device->plan;
    if (!device->observer.call || !plan->carried_out)
        return;
    notify_unmapped(device, plan);
    if (!plan->released)
        notify_mapped(device, plan);
}

static weir_status add_step(struct walk *walk, weir_extent_kind kind, weir_extent extent)
{
    if (walk->count == walk->capacity) {
        size_t capacity = 2 * walk->capacity + 2;
        struct walk_step *steps = realloc(walk->steps, capacity * sizeof *steps);
        if (!steps)
            return WEIR_FAIL_HOST_MEMORY();
        walk->steps = steps;
        walk->capacity = capacity;
    }
    walk->steps[walk->count++] = (struct walk_step){kind, extent};
    return WEIR_OK;
}

/* Adds a block or, if that is NULL, a free range, which joins a free one before it. */
static weir_status add_tile(struct walk *walk, weir_extent range, const struct block *block)
{
    struct walk_step *last = &walk->steps[walk->count - 1];
    if (block)
        return add_step(walk, block->buffer.freed ? WEIR_EXTENT_HELD : WEIR_EXTENT_LIVE,
                        block_in(range, block));
    if (last->kind != WEIR_EXTENT_FREE)
        return add_step(walk, WEIR_EXTENT_FREE, range);
    last->extent.size += range.size;
    return WEIR_OK;
}

static bool is_mapped(const struct span *span)
{
    return span && (span->state == SPAN_HOLE || span->state == SPAN_USED);
}

static weir_status walk_arena(const struct device *device, const struct arena *arena, struct walk *walk)
{
    size_t segment = 0;
    for (const struct span *span = arena->first; span; span = span->right) {
        if (!is_mapped(span))
            continue;
        if (!is_mapped(span->left)) {
            segment = walk->count;
            WEIR_TRY(
                add_step(walk, WEIR_EXTENT_SEGMENT, compute_range(device, arena->zone, span->address, 0)));
        }
        walk->steps[segment].extent.size += span->size;
        WEIR_TRY(add_tile(walk, compute_range(device, arena->zone, span->address, span->size),
                          span->state == SPAN_USED ? span_room(span) : NULL));
    }
    return WEIR_OK;
}

static weir_status walk_comm_pool(const weir_comm_pool *pool, struct walk *walk)
{
    LIST_EACH (each, &pool->segments.all) {
        weir_extent segment = comm_segment(segment_of(each));
        WEIR_TRY(add_step(walk, WEIR_EXTENT_SEGMENT, segment));
        LIST_EACH (link, &segment_of(each)->pieces) {
            const struct piece *piece = piece_of(link);
            WEIR_TRY(add_tile(walk, range_in(segment, piece_address(piece), piece->size),
                              piece->free ? NULL : piece->block));
        }
    }
    return WEIR_OK;
}

static weir_status walk_private_pool(const weir_private_pool *pool, struct walk *walk)
{
    LIST_EACH (each, &pool->segments) {
        weir_extent segment = private_segment(private_segment_of(each));
        if (private_segment_of(each)->whole)
            WEIR_TRY(add_step(walk, WEIR_EXTENT_SEGMENT, segment));
        LIST_EACH (link, &private_segment_of(each)->parts)
            WEIR_TRY(add_tile(walk, range_in(segment, part_of(link)->address, part_of(link)->size),
                              part_of(link)->block));
    }
    return WEIR_OK;
}

weir_status weir_walk_device(struct device *device, const void *owner, struct walk *walk)
{
    LIST_EACH (link, &device->heap.arenas)
        if (!owner)
            WEIR_TRY(walk_arena(device, arena_of(link), walk));
    LIST_EACH (link, &device->comm_pools)
        if (!owner || owner == comm_pool_of(link))
            WEIR_TRY(walk_comm_pool(comm_pool_of(link), walk));
    LIST_EACH (link, &device->private_pools)
        if (!owner || owner == private_pool_of(link))
            WEIR_TRY(walk_private_pool(private_pool_of(link), walk));
    return WEIR_OK;
}

weir_status weir_walk_block(struct device *device, const struct block *block, struct walk *walk)
{
    weir_extent segment = segment_of_block(device, block);
    WEIR_TRY(add_step(walk, WEIR_EXTENT_SEGMENT, segment));
    return add_tile(walk, segment, block);
}
