/* Other processes' blocks that are open here, and when closing one waits for the device.
 *
 * An import is a lease on the device's mirror, or else a legacy handle that the driver has opened. It is
 * built without the device's lock, since the exporter may be this very process; the calls that do so say it.
 */
#ifndef WEIR_IPC_IMPORT_H
#define WEIR_IPC_IMPORT_H

#include <weir/share.h>

#include "ipc/mirror.h"

/* A device's. */
struct imports {
    struct mirror mirror;
    struct list all;
    struct list dropped;         /* the driver's, until they have been waited for and closed */
    struct table neighbourhoods; /* how many are open in each */
    uint64_t drops;
    size_t lingering; /* dropped since the last wait, with windows of their own */
};

struct weir_import {
    struct list link;
    weir_allocator *allocator;
    struct device *device;
    struct imports *imports;
    struct lease lease;
    weir_address opened;  /* by the driver, or 0 */
    weir_address pointer; /* that the caller is given */
    struct claim claim;
    uint64_t neighbourhood; /* that it is counted in, or 0 */
    uint64_t dropped;       /* the number of its drop, or 0 */
    size_t opens;           /* as a legacy handle; those nest */
};

void weir_imports_init(struct imports *imports, struct device *device);

weir_status weir_import_create(struct device *device, struct imports *imports, weir_import **import);

/* Without the lock. */
weir_status weir_import_legacy(weir_import *import, const weir_ticket *ticket);

weir_status weir_import_finish(weir_import *import);

/* Undoes an import that was never used, and keeps the thread's error text. What cannot be undone is left for
 * later. */
void weir_import_abandon(weir_import *import);

/* Waits for the device, with the lock let go, and then ends the import. After a failure it is still there. */
weir_status weir_import_end(weir_import *import);

/* The same, but while a neighbour is open its pages are left for a later wait. The caller is rid of it in any
 * case. */
weir_status weir_import_leave(weir_import *import);

/* The import that is open as this legacy handle, and the one that gave this pointer for one; or NULL. */
weir_import *weir_imports_of_claim(const struct imports *imports, const struct claim *claim);
weir_import *weir_imports_of_pointer(const struct imports *imports, weir_address pointer);

/* For the device's closing. Goes on past a failure, and returns it. */
weir_status weir_imports_destroy(struct device *device, struct imports *imports);

#endif
