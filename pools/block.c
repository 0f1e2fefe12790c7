#include "pools/block.h"

#include <inttypes.h>

struct block *weir_block_next(const struct device *device, const struct block *block)
{
    struct index_entry *entry = weir_index_next(&device->blocks, block ? &block->entry : NULL);
    return entry ? block_in_index(entry) : NULL;
}

bool weir_device_owns(const struct device *device, weir_address address)
{
    ASSERT_LOCKED(device);
    EACH_POOL (pool, device)
        if (pool->ops->inspect.owns(pool, address))
            return true;
    return false;
}

struct block *weir_block_around(const struct device *device, weir_address address)
{
    struct block *block = device_block(device, address);
    if (block || !weir_device_owns(device, address))
        return block;
    while ((block = weir_block_next(device, block)))
        if (address - block->address < block->buffer.size)
            return block;
    return NULL;
}

bool weir_block_explain(struct device *device, weir_address address)
{
    if (!weir_device_owns(device, address))
        return false;
    const struct block *block = weir_block_around(device, address);
    if (block)
        weir_set_error("%#" PRIx64 " is an interior pointer, %" PRIu64 " bytes inside the block at %#" PRIx64,
                       address, address - block->address, block->address);
    else
        weir_set_error("%#" PRIx64
                       " is not a live block: it was already freed (a double free?), or never allocated",
                       address);
    return true;
}
