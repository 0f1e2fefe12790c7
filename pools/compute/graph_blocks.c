#include "pools/compute/graph_blocks.h"

#include "pools/compute/pool.h"

/* Blocks up to this size tend to share a segment of PyTorch's with a live one. It takes in cuBLAS's
 * workspaces. */
#define LARGEST_SMALL (32 * MIB)

/* The cap is this part of the card, or of the limit. */
enum {
    CAP_PARTS = 8
};

static struct graphs *graphs_of(const struct pool *pool)
{
    return pool->device->driver->graphs;
}

void weir_graph_blocks_note_free(struct block *block, bool unjoined)
{
    struct graphs *graphs = graphs_of(block->pool);
    block->for_graphs = unjoined && graphs_may_know(graphs, block->lifetime.born);
    block->lifetime.freed = graphs_epoch(graphs);
}

static void count(struct block *block, void (*change)(weir_stats *, weir_gauge, weir_sizes, uint64_t))
{
    for (weir_stats *stats = block->stats; stats; stats = stats->total)
        change(stats, WEIR_GAUGE_GRAPH_BYTES, block->sizes, block->buffer.size);
}

static bool has_room(const struct pool *pool, uint64_t size)
{
    uint64_t limit = device_limit(pool->device), card = pool->device->card_bytes;
    return stats_current(pool->stats, WEIR_GAUGE_GRAPH_BYTES) + size <=
           min_u64(limit ? limit : card, card) / CAP_PARTS;
}

/* Its first fence may have passed since its free, while other work held it. */
static void leave_with_stream(struct block *block)
{
    struct streams *streams = &block->pool->device->streams;
    struct buffer *buffer = &block->buffer;
    buffer->fence = fence_join(buffer->fence, fence_unjoined(streams, buffer->stream, 0));
    weir_grace_note_graph(&buffer->stream->grace, buffer->fence.unjoined, block->lifetime);
}

static bool may_be_launched(const struct block *block)
{
    return weir_graphs_may_use(graphs_of(block->pool), block->lifetime);
}

/* A graph's last launch may be running, on any stream. Needs one use in the slab. */
static void hold_for_launches(struct block *block)
{
    struct device *device = block->pool->device;
    struct fence all = {.everywhere = timeline_fence(&device->streams.clock, &device->streams.everything)};
    block->for_graphs = false;
    weir_buffer_hold_again(&device->uses, &block->buffer, NULL, all);
}

bool weir_graph_blocks_hold(struct compute_pool *pool, struct block *block)
{
    bool is_temporary = block->lifetime.born == block->lifetime.freed;
    bool is_small_one = block->buffer.size <= LARGEST_SMALL;
    if (is_temporary || !may_be_launched(block) || !has_room(&pool->base, block->buffer.size)) {
        leave_with_stream(block);
        return false;
    }
    struct list *list = is_small_one ? &pool->graph_blocks.small : &pool->graph_blocks.large;
    list_splice(list, &block->buffer.link, &block->buffer.link);
    count(block, stats_raise);
    return true;
}

static weir_status let_go(struct compute_pool *pool, struct list *list, bool regardless)
{
    LIST_EACH_SAFE (link, list) {
        struct block *block = block_of(buffer_of(link));
        if (!regardless && may_be_launched(block))
            continue;
        WEIR_TRY(slab_ensure(&pool->base.device->uses.slab, 1));
        count(block, stats_lower);
        hold_for_launches(block);
    }
    return WEIR_OK;
}

weir_status weir_graph_blocks_sweep(struct compute_pool *pool)
{
    struct graph_blocks *blocks = &pool->graph_blocks;
    uint64_t releases = graphs_of(&pool->base)->releases;
    if (releases == blocks->releases)
        return WEIR_OK;
    WEIR_TRY(let_go(pool, &blocks->small, false));
    WEIR_TRY(let_go(pool, &blocks->large, false));
    blocks->releases = releases;
    return WEIR_OK;
}

weir_status weir_graph_blocks_give_up(struct compute_pool *pool, bool all, bool *any)
{
    struct graph_blocks *blocks = &pool->graph_blocks;
    uint64_t before = stats_current(pool->base.stats, WEIR_GAUGE_GRAPH_BYTES);
    WEIR_TRY(weir_graph_blocks_sweep(pool));
    WEIR_TRY(let_go(pool, &blocks->large, true));
    if (all)
        WEIR_TRY(let_go(pool, &blocks->small, true));
    *any |= stats_current(pool->base.stats, WEIR_GAUGE_GRAPH_BYTES) < before;
    return WEIR_OK;
}
