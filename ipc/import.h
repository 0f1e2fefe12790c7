/* Other processes' blocks that are mapped here.
 *
 * Each import has addresses and mappings of its own, even where two of them share a page, so none can outlast
 * its export and be taken for another. A mapping keeps its page alive, so no handle or descriptor is kept.
 * An import is built without the device's lock, since the exporter may be this very process; the calls that
 * do so say it. */
#ifndef WEIR_IPC_IMPORT_H
#define WEIR_IPC_IMPORT_H

#include <weir/share.h>

#include "pools/device.h"

struct weir_import {
    weir_allocator *allocator;
    struct device *device;
    struct table *imports; /* the device's, which has this one */
    bool legacy;
    bool usable; /* it is all mapped and accessible */
    bool abandoned, has_handle;
    weir_handle handle; /* of the latest page, until the driver takes it back */
    weir_address address;
    uint64_t size, offset, mapped;
    size_t page_count, page_capacity;
    uint64_t *page_sizes;
};

weir_status weir_import_create(struct device *device, struct table *imports, weir_import **import);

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

/* Opens the imports to the device's peers. */
weir_status weir_imports_open_to_peers(struct device *device, const struct table *imports);

/* For the device's closing. Goes on past a failure, and returns it. */
weir_status weir_imports_destroy(struct device *device, struct table *imports);

#endif
