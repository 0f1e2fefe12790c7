/* Other processes' memory that is mapped here.
 *
 * Each import has addresses and mappings of its own, even where two of them share a page, so none can outlast
 * its export and be taken for another. A mapping keeps its page alive, so no handle or descriptor is kept.
 * An import is built without the device's lock, since the exporter may be this very process; the calls that
 * do so say it. */
#ifndef WEIR_IPC_IMPORT_H
#define WEIR_IPC_IMPORT_H

#include <weir/share.h>

#include "ipc/claim.h"

/* A device's. */
struct imports {
    struct list all;
    uint64_t drops;
};

struct imported_page {
    weir_address address;
    uint64_t size;
};

struct weir_import {
    struct list link;
    weir_allocator *allocator;
    struct device *device;
    struct imports *imports;
    bool legacy;
    bool usable; /* it is all mapped and accessible */
    bool abandoned, has_handle;
    weir_handle handle;            /* of the latest page, until the driver takes it back */
    weir_address address, pointer; /* its first, and the one that the caller is given */
    struct claim claim;
    uint64_t neighbourhood; /* see struct reply */
    uint64_t dropped;       /* the number of its drop, or 0 */
    size_t opens;           /* as a legacy handle; those nest */
    size_t page_count, page_capacity;
    struct imported_page *pages; /* in order; there may be gaps */
};

weir_status weir_import_create(struct device *device, struct imports *imports, weir_import **import);

/* Without the lock. An import is either opened the legacy way, or reserved and then mapped page by page, each
 * at an address of the exporter's. */
weir_status weir_import_legacy(weir_import *import, const weir_ticket *ticket);
weir_status weir_import_reserve(weir_import *import, const struct claim *claim);
weir_status weir_import_map(weir_import *import, int descriptor, weir_address address, uint64_t size);

weir_status weir_import_finish(weir_import *import);

/* Undoes an import that was never used, and keeps the thread's error text. What cannot be undone is left for
 * the device's next import, or its closing. */
void weir_import_abandon(weir_import *import);

/* Waits for the device, with the lock let go, and then undoes the import. */
weir_status weir_import_end(weir_import *import);

/* The same, but while a neighbour is open it is left for a later wait. The caller is rid of it in any case.
 */
weir_status weir_import_leave(weir_import *import);

/* The import that is open as this legacy handle, and the one that gave this pointer for one; or NULL. */
weir_import *weir_imports_of_claim(const struct imports *imports, const struct claim *claim);
weir_import *weir_imports_of_pointer(const struct imports *imports, weir_address pointer);

/* Opens the imports to the device's peers. */
weir_status weir_imports_open_to_peers(const struct imports *imports);

/* For the device's closing. Goes on past a failure, and returns it. */
weir_status weir_imports_destroy(struct device *device, struct imports *imports);

#endif
