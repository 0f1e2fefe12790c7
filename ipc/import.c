#include "ipc/import.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_LINGERING = 1024 /* each keeps addresses and page tables */
};

static weir_import *import_of(struct list *link)
{
    return CONTAINER_OF(link, weir_import, link);
}

void weir_imports_init(struct imports *imports, struct device *device)
{
    weir_mirror_init(&imports->mirror, device);
    list_init(&imports->all);
    list_init(&imports->dropped);
}

weir_status weir_import_create(struct device *device, struct imports *imports, weir_import **import)
{
    ASSERT_LOCKED(device);
    *import = calloc(1, sizeof **import);
    if (!*import)
        return WEIR_FAIL_HOST_MEMORY();
    (*import)->device = device;
    (*import)->imports = imports;
    list_append(&imports->all, &(*import)->link);
    return WEIR_OK;
}

weir_status weir_import_legacy(weir_import *import, const weir_ticket *ticket)
{
    weir_driver *driver = import->device->driver;
    struct weir_legacy_handle handle;
    memcpy(&handle, ticket->bytes, sizeof handle);
    weir_status status = driver->legacy_open(driver, import->device->ordinal, &handle, &import->opened);
    if (status != WEIR_OK)
        return WEIR_FAIL(status, "%s; the handle may be corrupt or this process's own, or its memory gone",
                         weir_last_error());
    import->pointer = import->opened;
    return WEIR_OK;
}

/* The table's values are the counts themselves. */
static uintptr_t count_neighbours(struct imports *imports, uint64_t neighbourhood, int change)
{
    uintptr_t count =
        (uintptr_t)weir_table_remove(&imports->neighbourhoods, neighbourhood) + (uintptr_t)change;
    if (count)
        weir_table_put(&imports->neighbourhoods, neighbourhood, (void *)count);
    return count;
}

weir_status weir_import_finish(weir_import *import)
{
    uint64_t neighbourhood = weir_claim_neighbourhood(&import->claim);
    if (!neighbourhood)
        return WEIR_OK;
    WEIR_TRY(weir_table_make_room(&import->imports->neighbourhoods));
    count_neighbours(import->imports, import->neighbourhood = neighbourhood, 1);
    return WEIR_OK;
}

/* Gives whether a neighbour is still open. */
static bool let_go(weir_import *import)
{
    uint64_t neighbourhood = import->neighbourhood;
    import->neighbourhood = 0;
    weir_mirror_end_lease(&import->imports->mirror, &import->lease, import->dropped);
    return neighbourhood && count_neighbours(import->imports, neighbourhood, -1);
}

static weir_status close_opened(weir_import *import)
{
    weir_driver *driver = import->device->driver;
    if (import->opened)
        WEIR_TRY(driver->legacy_close(driver, import->device->ordinal, import->opened));
    import->opened = 0;
    return WEIR_OK;
}

static void free_import(weir_import *import)
{
    list_remove(&import->link);
    free(import);
}

void weir_import_abandon(weir_import *import)
{
    char cause[WEIR_ERROR_TEXT_SIZE];
    ASSERT(!import->opened);
    snprintf(cause, sizeof cause, "%s", weir_last_error());
    let_go(import);
    if (weir_mirror_tidy(&import->imports->mirror, 0) != WEIR_OK)
        weir_set_error("%s", cause);
    free_import(import);
}

/* The wait covers the imports that were dropped before it. */
static weir_status wait_for_device(struct device *device, struct imports *imports, uint64_t *covered)
{
    *covered = imports->drops;
    imports->lingering = 0;
    device_unlock(device);
    weir_status status = device->driver->synchronize(device->driver, device->ordinal);
    device_lock(device);
    return status;
}

static weir_status tidy(struct imports *imports, uint64_t covered)
{
    WEIR_TRY(weir_mirror_tidy(&imports->mirror, covered));
    LIST_EACH_SAFE (link, &imports->dropped) {
        if (import_of(link)->dropped > covered)
            break;
        WEIR_TRY(close_opened(import_of(link)));
        free_import(import_of(link));
    }
    return WEIR_OK;
}

weir_status weir_import_end(weir_import *import)
{
    uint64_t covered;
    WEIR_TRY(wait_for_device(import->device, import->imports, &covered));
    WEIR_TRY(close_opened(import));
    let_go(import);
    WEIR_TRY(tidy(import->imports, covered));
    free_import(import);
    return WEIR_OK;
}

weir_status weir_import_leave(weir_import *import)
{
    struct device *device = import->device;
    struct imports *imports = import->imports;
    uint64_t covered;
    import->dropped = ++imports->drops;
    imports->lingering += import->lease.window && !import->lease.window->source;
    bool has_neighbour = let_go(import);
    if (import->opened)
        list_splice(&imports->dropped, &import->link, &import->link);
    else
        free_import(import);
    if (has_neighbour && imports->lingering < MOST_LINGERING)
        return WEIR_OK;
    WEIR_TRY(wait_for_device(device, imports, &covered));
    return tidy(imports, covered);
}

weir_import *weir_imports_of_claim(const struct imports *imports, const struct claim *claim)
{
    LIST_EACH (link, &imports->all) {
        weir_import *import = import_of(link);
        if (import->opens && import->lease.window && memcmp(&import->claim, claim, sizeof *claim) == 0)
            return import;
    }
    return NULL;
}

weir_import *weir_imports_of_pointer(const struct imports *imports, weir_address pointer)
{
    LIST_EACH (link, &imports->all)
        if (import_of(link)->opens && import_of(link)->pointer == pointer)
            return import_of(link);
    return NULL;
}

weir_status weir_imports_destroy(struct device *device, struct imports *imports)
{
    bool may_be_in_use = imports->drops > imports->mirror.sweep.covered || !list_empty(&imports->all);
    weir_status status =
        may_be_in_use ? device->driver->synchronize(device->driver, device->ordinal) : WEIR_OK;
    if (!list_empty(&imports->dropped))
        list_splice(&imports->all, imports->dropped.next, imports->dropped.prev);
    LIST_EACH_SAFE (link, &imports->all) {
        weir_keep_failure(&status, close_opened(import_of(link)));
        free_import(import_of(link));
    }
    weir_keep_failure(&status, weir_mirror_destroy(&imports->mirror));
    weir_table_destroy(&imports->neighbourhoods);
    return status;
}
