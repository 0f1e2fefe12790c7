/* The pages behind an exported block, and other processes' blocks that are mapped here.
 *
 * Each import has addresses and mappings of its own, even where two of them share a page, so none can outlast
 * its export and be taken for another. A mapping keeps its page alive, so no handle or descriptor is kept.
 * An import is built without the device's lock, since the exporter may be this very process; the calls that
 * do so say it. */
#ifndef WEIR_IPC_IMPORT_H
#define WEIR_IPC_IMPORT_H

#include <weir/share.h>

#include "pools/block.h"

struct weir_import {
    weir_allocator *allocator;
    struct device *device;
    bool legacy;
    bool usable; /* it is all mapped and accessible */
    bool abandoned, has_handle;
    weir_handle handle; /* of the latest page, until the driver takes it back */
    weir_address address;
    uint64_t size, offset, mapped;
    size_t page_count, page_capacity;
    uint64_t *page_sizes;
};

/* The page at an address that a live block's pages hold, and the range of all of them. */
weir_status weir_block_page(struct device *device, const struct block *block, weir_address address,
                            struct weir_mapping *page);
weir_status weir_block_pages(struct device *device, const struct block *block, struct weir_mapping *all);

weir_status weir_import_create(struct device *device, weir_import **import);

/* Without the lock. An import is either opened the legacy way, or reserved and then mapped page by page. */
weir_status weir_import_legacy(weir_import *import, const weir_ticket *ticket);
weir_status weir_import_reserve(weir_import *import, uint64_t size, uint64_t offset);
weir_status weir_import_map(weir_import *import, int descriptor, uint64_t size);

weir_status weir_import_finish(weir_import *import);

/* Undoes an import that was never used, and keeps the thread's error text. What cannot be undone is left for
 * the device's next import, or its closing. */
void weir_import_abandon(weir_import *import);

/* Waits for the device, with the lock let go, and then undoes the import. */
weir_status weir_import_end(weir_import *import);

/* For the device's closing. Goes on past a failure, and returns it. */
weir_status weir_imports_destroy(struct device *device);

#endif
