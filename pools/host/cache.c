#include "pools/host/cache.h"

#include "pools/host/segments.h"

struct size_class {
    unsigned index;
    uint64_t size;
};

static struct size_class class_of(uint64_t size)
{
    uint64_t last_unit = (size - 1) / WEIR_ALIGNMENT;
    unsigned shift = log2_floor(last_unit | 4) - 2;
    uint64_t steps = (last_unit >> shift) + 1;
    return (struct size_class){4 * shift + (unsigned)steps, (steps << shift) * WEIR_ALIGNMENT};
}

uint64_t weir_host_class_size(uint64_t size)
{
    return class_of(size).size;
}

struct host_buffer *weir_host_take_cached(struct host_pool *pool, uint64_t size)
{
    struct list *cache = &pool->caches[class_of(size).index];
    if (list_empty(cache))
        return NULL;
    struct host_buffer *buffer = host_buffer_of(cache->next);
    list_remove(&buffer->link);
    pool->cached_bytes -= buffer->size;
    return buffer;
}

void weir_host_empty_caches(struct host_pool *pool)
{
    for (size_t i = 0; i < HOST_SIZE_CLASSES; i++) {
        LIST_EACH_SAFE (link, &pool->caches[i])
            weir_host_vacate(pool, host_buffer_of(link));
        list_init(&pool->caches[i]);
    }
    pool->cached_bytes = 0;
}

void weir_host_pool_recycle(struct host_pool *pool, struct host_buffer *buffer)
{
    ASSERT_HOST_LOCKED(pool);
    ASSERT(buffer->state != HOST_CACHED && list_empty(&buffer->uses));
    stats_lower(&pool->stats, WEIR_GAUGE_ACTIVE_BLOCKS, buffer->sizes, 1);
    stats_lower(&pool->stats, WEIR_GAUGE_ACTIVE_BYTES, buffer->sizes, buffer->size);
    list_remove(&buffer->link);
    if (!host_is_shared(buffer->size)) {
        pool->large.needed -= buffer->size;
        weir_host_vacate(pool, buffer);
        return;
    }
    buffer->state = HOST_CACHED;
    list_insert_after(&pool->caches[class_of(buffer->size).index], &buffer->link);
    pool->cached_bytes += buffer->size;
}
