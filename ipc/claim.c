#include "ipc/claim.h"

#include <stdatomic.h>

/* PyTorch keeps blocks of up to 1 MiB in segments of 2, and those under 10 MiB in segments of 20. */
#define SMALL_SEGMENT (2 * MIB)
#define MEDIUM_BLOCK (10 * MIB)
#define MEDIUM_SEGMENT (20 * MIB)

static _Atomic uint64_t last_number;

weir_status weir_block_page(const struct block *block, weir_address address, struct weir_mapping *page)
{
    struct device *device = block->pool->device;
    ASSERT_LOCKED(device);
    struct location found = block->pool->ops->inspect.locate(block, address, 1);
    if (!found.pages)
        return device->driver->mapping_describe(device->driver, device->ordinal, address, page);
    *page = (struct weir_mapping){.address = (uintptr_t)found.extent.pointer, .size = found.extent.size};
    return WEIR_OK;
}

weir_status weir_claim_block(struct block *block, struct claim *claim)
{
    struct weir_mapping first, last;
    WEIR_TRY(weir_block_page(block, block->address, &first));
    WEIR_TRY(weir_block_page(block, block->address + block->buffer.size - 1, &last));
    while (!block->share_key)
        WEIR_TRY(weir_random_bytes(&block->share_key, sizeof block->share_key));
    *claim = (struct claim){.device = (uint16_t)block->pool->device->ordinal,
                            .kind = CLAIM_BLOCK,
                            .address = block->address,
                            .start = first.address,
                            .end = last.address + last.size,
                            .key = block->share_key};
    return WEIR_OK;
}

/* NCCL may have rounded its segment up, or taken it from cudaMalloc. */
static bool is_mapped_segment(struct device *device, struct pool_unit *segment)
{
    struct weir_mapping mapping;
    if (device->driver->mapping_describe(device->driver, device->ordinal, segment->address, &mapping) !=
        WEIR_OK)
        return false;
    segment->size = mapping.size;
    return !mapping.legacy;
}

bool weir_range_find(struct device *device, weir_address address, struct pool_unit *page)
{
    ASSERT_LOCKED(device);
    EACH_POOL (pool, device)
        if (pool->ops->unit_at(pool, address, page))
            return !page->from_nccl || is_mapped_segment(device, page);
    return false;
}

static weir_status start_numbering(void)
{
    uint64_t first, none = 0;
    if (last_number)
        return WEIR_OK;
    WEIR_TRY(weir_random_bytes(&first, sizeof first));
    atomic_compare_exchange_strong(&last_number, &none, first >> 1 | 1);
    return WEIR_OK;
}

static void number_page(const struct pool_unit *page, struct claim *claim)
{
    if (!*page->number)
        *page->number = ++last_number;
    claim->key = max_u64(claim->key, *page->number);
}

static void cover_neighbours(struct pool *pool, weir_address address, struct claim *claim)
{
    struct pool_unit page;
    pool->ops->pin(pool, address, &claim->start, &claim->end);
    for (weir_address at = claim->start; at < claim->end && pool->ops->unit_at(pool, at, &page);
         at += page.size)
        number_page(&page, claim);
}

/* The other pools lay their blocks out as PyTorch does, or make no promise. */
static bool is_named_by_block(struct device *device, const struct pool_unit *page, weir_address address)
{
    const struct block *block = device_block(device, address);
    return page->pool->ops->pin && block && !block->range_asked;
}

weir_status weir_claim_range(struct device *device, const struct pool_unit *page, weir_address address,
                             struct claim *claim)
{
    WEIR_TRY(device_usable(device));
    WEIR_TRY(start_numbering());
    bool by_block = is_named_by_block(device, page, address);
    *claim = (struct claim){.device = (uint16_t)device->ordinal,
                            .kind = CLAIM_RANGE,
                            .address = by_block ? address : page->address,
                            .start = page->address,
                            .end = page->address + page->size};
    if (page->pool->ops->pin)
        cover_neighbours(page->pool, address, claim);
    else
        number_page(page, claim);
    return WEIR_OK;
}

static weir_status add_page(struct device *device, weir_address address, uint64_t size, struct reply *reply,
                            struct descriptors *pages)
{
    WEIR_TRY(device->driver->mapping_export(device->driver, device->ordinal, address,
                                            &pages->items[pages->count]));
    reply->pages[pages->count].address = address;
    reply->pages[pages->count++].size = size;
    reply->next = address + size;
    return WEIR_OK;
}

static bool wants_more(const struct claim *claim, const struct reply *reply, const struct descriptors *pages)
{
    return reply->next < claim->end && pages->count < CHANNEL_MOST_DESCRIPTORS;
}

static uint64_t neighbourhood_of(const struct block *block, const struct claim *claim)
{
    uint64_t size = block->buffer.size, segment = is_small(size) ? SMALL_SEGMENT : MEDIUM_SEGMENT;
    uint64_t place = block->address - block->address % segment + is_small(size);
    return size < MEDIUM_BLOCK ? mix_bits(claim->exporter.words[0] ^ place) : 0;
}

static weir_status answer_for_block(struct device *device, const struct claim *claim, struct reply *reply,
                                    struct descriptors *pages)
{
    struct block *block = device_block(device, claim->address);
    struct claim now;
    if (!block || !block->share_key || block->share_key != claim->key)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the exporting process has freed the block");
    WEIR_TRY(weir_claim_block(block, &now));
    if (claim->start != now.start || claim->end != now.end)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "the ticket does not name its block's pages");
    reply->neighbourhood = neighbourhood_of(block, claim);
    while (wants_more(claim, reply, pages)) {
        struct weir_mapping page;
        WEIR_TRY(weir_block_page(block, reply->next, &page));
        WEIR_TRY(add_page(device, page.address, page.size, reply, pages));
    }
    return WEIR_OK;
}

static bool find_claimed(struct device *device, const struct claim *claim, weir_address address,
                         struct pool_unit *page)
{
    return weir_range_find(device, address, page) && *page->number && *page->number <= claim->key &&
           claim->key <= last_number;
}

static weir_status answer_for_range(struct device *device, const struct claim *claim, struct reply *reply,
                                    struct descriptors *pages)
{
    struct pool_unit page;
    if (claim->end - claim->start > device->card_bytes || !find_claimed(device, claim, claim->address, &page))
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the exporting process has released that memory");
    const struct block *block = device_block(device, claim->address);
    if (block && block->range_asked) /* it may have asked only after the export */
        reply->address = page.address;
    while (wants_more(claim, reply, pages)) {
        if (find_claimed(device, claim, reply->next, &page))
            WEIR_TRY(add_page(device, page.address, page.size, reply, pages));
        else
            reply->next += device->granule;
    }
    return WEIR_OK;
}

weir_status weir_claim_answer(struct device *device, const struct request *request, struct reply *reply,
                              struct descriptors *pages)
{
    const struct claim *claim = &request->claim;
    reply->address = claim->address;
    reply->next = max_u64(request->from, claim->start);
    return claim->kind == CLAIM_BLOCK ? answer_for_block(device, claim, reply, pages)
                                      : answer_for_range(device, claim, reply, pages);
}
