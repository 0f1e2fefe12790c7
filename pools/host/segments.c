#include "pools/host/segments.h"

#include <stdlib.h>

#include "pools/host/ranges.h"

/* Of the host's memory, for the rest of the process. */
#define HOST_HEADROOM (128 * MIB)

/* Makes sure that one buffer can be placed, in a new segment or an old one. */
static weir_status prepare(struct host_pool *pool)
{
    WEIR_TRY(weir_table_make_room(&pool->buffers));
    WEIR_TRY(slab_ensure(&pool->span_slab, 2));
    return slab_ensure(&pool->buffer_slab, 1);
}

static void move_in(struct host_pool *pool, struct host_request *request, struct host_segment *segment,
                    uint64_t offset, struct span *span)
{
    struct host_buffer *buffer = request->buffer = slab_take(&pool->buffer_slab);
    *buffer = (struct host_buffer){.pointer = segment->locked.memory + offset,
                                   .size = request->size,
                                   .sizes = host_sizes_of(request),
                                   .segment = segment,
                                   .span = span};
    list_init(&buffer->link);
    list_init(&buffer->uses);
    list_append(&segment->buffers, &buffer->in_segment);
    weir_table_put(&pool->buffers, (uintptr_t)buffer->pointer, buffer);
}

static bool place_in_arena(struct host_pool *pool, struct host_request *request, struct host_segment *segment)
{
    char *pointer = weir_jemalloc_take(segment->arena, request->size);
    if (pointer)
        move_in(pool, request, segment, (uint64_t)(pointer - segment->locked.memory), NULL);
    else
        segment->refused = request->size;
    return pointer != NULL;
}

/* A span's address is its offset in the segment that is its user. */
static struct span *add_hole(struct host_pool *pool, struct host_segment *segment, uint64_t offset,
                             uint64_t size)
{
    struct span *hole = slab_take(&pool->span_slab);
    *hole = (struct span){.address = offset, .size = size, .state = SPAN_HOLE, .user = segment};
    weir_bins_add(&pool->holes[segment->kind], hole);
    return hole;
}

static void split(struct host_pool *pool, struct span *span, uint64_t size)
{
    struct span *rest = add_hole(pool, span->user, span->address + size, span->size - size);
    rest->left = span;
    rest->right = span->right;
    if (span->right)
        span->right->left = rest;
    span->right = rest;
    span->size = size;
}

static void place_in_hole(struct host_pool *pool, struct host_request *request, struct span *hole)
{
    struct host_segment *segment = hole->user;
    weir_bins_remove(&pool->holes[segment->kind], hole);
    hole->state = SPAN_USED;
    if (segment->kind != HOST_FOR_ONE && hole->size > request->size)
        split(pool, hole, request->size);
    move_in(pool, request, segment, hole->address, hole);
}

weir_status weir_host_place_small(struct host_pool *pool, struct host_request *request)
{
    WEIR_TRY(prepare(pool));
    struct span *hole = weir_bins_fit(&pool->holes[HOST_FOR_SMALL], request->size);
    if (hole)
        place_in_hole(pool, request, hole);
    for (struct list *link = pool->arenas.next; !request->buffer && link != &pool->arenas;
         link = link->next) {
        struct host_segment *segment = CONTAINER_OF(link, struct host_segment, in_arenas);
        if (request->size < segment->refused)
            place_in_arena(pool, request, segment);
    }
    return WEIR_OK;
}

/* Exactly the least, so that a job that repeats finds the same segments again, or one of the size sought. */
static struct span *least_hole(const struct bins *bins, uint64_t size, uint64_t sought)
{
    struct span *best = NULL;
    for (struct span *hole = weir_bins_first(bins, size); hole; hole = weir_bins_next(bins, hole)) {
        if (best && (hole->bin != best->bin || best->size == size || best->size == sought))
            break;
        if (hole->size >= size && (!best || hole->size < best->size))
            best = hole;
    }
    return best;
}

weir_status weir_host_place_large(struct host_pool *pool, struct host_request *request,
                                  enum host_segment_kind kind, uint64_t most)
{
    WEIR_TRY(prepare(pool));
    struct span *hole = least_hole(&pool->holes[kind], request->size, most);
    if (hole && hole->size <= most)
        place_in_hole(pool, request, hole);
    return WEIR_OK;
}

weir_status weir_host_place_loosely(struct host_pool *pool, struct host_request *request)
{
    WEIR_TRY(weir_host_place_large(pool, request, HOST_FOR_SEVERAL, UINT64_MAX));
    struct span *whole = request->buffer ? NULL : least_hole(&pool->holes[HOST_FOR_ONE], request->size, 0);
    if (!whole)
        return WEIR_OK;
    weir_bins_remove(&pool->holes[HOST_FOR_ONE], whole);
    ((struct host_segment *)whole->user)->kind = HOST_FOR_SEVERAL;
    weir_bins_add(&pool->holes[HOST_FOR_SEVERAL], whole);
    place_in_hole(pool, request, whole);
    return WEIR_OK;
}

static void absorb_right(struct host_pool *pool, struct span *span)
{
    struct span *right = span->right;
    span->size += right->size;
    span->right = right->right;
    if (span->right)
        span->right->left = span;
    slab_give(&pool->span_slab, right);
}

static void free_span(struct host_pool *pool, struct bins *holes, struct span *span)
{
    if (span->right && span->right->state == SPAN_HOLE) {
        weir_bins_remove(holes, span->right);
        absorb_right(pool, span);
    }
    if (span->left && span->left->state == SPAN_HOLE) {
        span = span->left;
        weir_bins_remove(holes, span);
        absorb_right(pool, span);
    }
    span->state = SPAN_HOLE;
    weir_bins_add(holes, span);
}

void weir_host_vacate(struct host_pool *pool, struct host_buffer *buffer)
{
    struct host_segment *segment = buffer->segment;
    if (segment->arena)
        weir_jemalloc_give(segment->arena, buffer->pointer);
    else
        free_span(pool, &pool->holes[segment->kind], buffer->span);
    segment->refused = UINT64_MAX;
    weir_table_remove(&pool->buffers, (uintptr_t)buffer->pointer);
    list_remove(&buffer->in_segment);
    slab_give(&pool->buffer_slab, buffer);
    if (list_empty(&segment->buffers))
        list_splice(&pool->segments, &segment->link, &segment->link);
}

static void drop_arena(struct host_segment *segment)
{
    weir_jemalloc_arena_destroy(segment->arena);
    segment->arena = NULL;
    list_remove(&segment->in_arenas);
}

/* jemalloc pads its allocations, so a segment that the limit has cut to the request goes without it. */
static void place_first(struct host_pool *pool, struct host_request *request, struct host_segment *segment)
{
    if (segment->kind == HOST_FOR_SMALL)
        segment->arena =
            weir_jemalloc_arena_create(&pool->jemalloc, segment->locked.memory, segment->locked.size);
    if (segment->arena) {
        list_append(&pool->arenas, &segment->in_arenas);
        if (place_in_arena(pool, request, segment))
            return;
        drop_arena(segment);
    }
    segment->first = add_hole(pool, segment, 0, segment->locked.size);
    place_in_hole(pool, request, segment->first);
}

static int some_started_device(const struct host_pool *pool)
{
    int device = 0;
    while (device < pool->device_count - 1 && !pool->devices[device])
        device++;
    return device;
}

uint64_t weir_host_room_left(const struct host_pool *pool)
{
    uint64_t limit = pool->settings.limit, locked = stats_current(&pool->stats, WEIR_GAUGE_RESERVED_BYTES);
    uint64_t room =
        limit ? excess(limit, locked) : excess(pool->driver->host_room(pool->driver), HOST_HEADROOM);
    return round_down(excess(room, pool->locking), HOST_PAGE);
}

/* Locks the segment's memory if it has none, and otherwise unlocks it. */
static weir_status call_driver(struct host_pool *pool, struct host_segment *segment)
{
    weir_driver *driver = pool->driver;
    bool locks = !segment->locked.memory;
    uint64_t *under_way = locks ? &pool->locking : &pool->unlocking;
    uint64_t size = segment->locked.size, large = segment->kind == HOST_FOR_SMALL ? 0 : size;
    uint64_t change = locks ? large : -large;
    *under_way += size;
    pool->large.locked += change;
    host_leave(pool, WEIR_OK);
    uint64_t start = driver->now(driver);
    weir_status status = locks ? driver->host_lock(driver, segment->device, &segment->locked)
                               : driver->host_unlock(driver, segment->device, &segment->locked);
    uint64_t spent = driver->now(driver) - start;
    host_lock(pool);
    *under_way -= size;
    pool->stats.counters[WEIR_COUNTER_MAPPING_NS] += spent;
    if (status != WEIR_OK) {
        pool->large.locked -= change;
        return status;
    }
    pool->large.saved_ns += locks ? excess(host_plain_locking_ns(large), spent) : 0;
    pool->stats.counters[locks ? WEIR_COUNTER_MAP_CALLS : WEIR_COUNTER_UNMAP_CALLS]++;
    (locks ? weir_stats_reserve : weir_stats_unreserve)(&pool->stats, segment->sizes, size);
    return WEIR_OK;
}

/* Lists a segment that has no placement, which therefore serves nobody and waits to be unlocked. */
static void keep_unused(struct host_pool *pool, struct host_segment *segment)
{
    list_append(&pool->segments, &segment->link);
}

weir_status weir_host_segment_add(struct host_pool *pool, struct host_request *request, uint64_t size)
{
    ASSERT_HOST_LOCKED(pool);
    struct host_segment *segment = malloc(sizeof *segment);
    if (!segment)
        return WEIR_FAIL_HOST_MEMORY();
    *segment = (struct host_segment){.locked.size = size,
                                     .device = some_started_device(pool),
                                     .sizes = host_sizes_of(request),
                                     .kind = request->kind,
                                     .refused = UINT64_MAX};
    list_init(&segment->buffers);
    weir_status status = call_driver(pool, segment);
    if (status != WEIR_OK) {
        free(segment);
        return status;
    }
    keep_unused(pool, segment);
    WEIR_TRY(weir_host_ranges_add(&pool->ranges, &segment->locked));
    WEIR_TRY(prepare(pool));
    place_first(pool, request, segment);
    return WEIR_OK;
}

static void withdraw(struct host_pool *pool, struct host_segment *segment)
{
    list_remove(&segment->link);
    weir_host_ranges_remove(&pool->ranges, &segment->locked);
    if (segment->arena)
        drop_arena(segment);
    if (segment->first) {
        weir_bins_remove(&pool->holes[segment->kind], segment->first);
        slab_give(&pool->span_slab, segment->first);
        segment->first = NULL;
    }
}

void weir_host_segment_abandon(struct host_pool *pool, struct host_segment *segment)
{
    withdraw(pool, segment);
    free(segment);
}

weir_status weir_host_segment_remove(struct host_pool *pool, struct host_segment *segment)
{
    ASSERT_HOST_LOCKED(pool);
    ASSERT(list_empty(&segment->buffers));
    withdraw(pool, segment);
    weir_status status = call_driver(pool, segment);
    if (status == WEIR_OK)
        free(segment);
    else
        keep_unused(pool, segment);
    return status;
}

struct host_segment *weir_host_segment_idle(const struct host_pool *pool, bool small_too)
{
    LIST_EACH (link, &pool->segments) {
        struct host_segment *segment = host_segment_of(link);
        if (list_empty(&segment->buffers) && (small_too || segment->kind != HOST_FOR_SMALL))
            return segment;
    }
    return NULL;
}

struct host_segment *weir_host_segment_at(const struct host_pool *pool, const void *address)
{
    struct weir_locked *found = weir_host_ranges_find(&pool->ranges, address);
    return found ? CONTAINER_OF(found, struct host_segment, locked) : NULL;
}
