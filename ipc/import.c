#include "ipc/import.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pools/peers.h"

enum {
    MOST_DROPPED = 1024 /* each keeps addresses and page tables */
};

static weir_import *import_of(struct list *link)
{
    return CONTAINER_OF(link, weir_import, link);
}

static uint64_t size_of(const weir_import *import)
{
    return import->claim.end - import->claim.start;
}

weir_status weir_import_legacy(weir_import *import, const weir_ticket *ticket)
{
    weir_driver *driver = import->device->driver;
    struct weir_legacy_handle handle;
    memcpy(&handle, ticket->bytes, sizeof handle);
    import->legacy = true;
    weir_status status = driver->legacy_open(driver, import->device->ordinal, &handle, &import->address);
    if (status != WEIR_OK)
        return WEIR_FAIL(status, "%s; the handle may be corrupt or this process's own, or its memory gone",
                         weir_last_error());
    import->pointer = import->address;
    return WEIR_OK;
}

weir_status weir_import_reserve(weir_import *import, const struct claim *claim)
{
    weir_driver *driver = import->device->driver;
    import->claim = *claim;
    return driver->reserve(driver, import->device->ordinal, size_of(import), &import->address);
}

static weir_status make_room_for_page(weir_import *import)
{
    if (import->page_count < import->page_capacity)
        return WEIR_OK;
    size_t capacity = 2 * import->page_capacity + 1;
    struct imported_page *pages = realloc(import->pages, capacity * sizeof *pages);
    if (!pages)
        return WEIR_FAIL_HOST_MEMORY();
    import->pages = pages;
    import->page_capacity = capacity;
    return WEIR_OK;
}

static weir_status release_handle(weir_import *import)
{
    weir_driver *driver = import->device->driver;
    if (import->has_handle)
        WEIR_TRY(driver->release(driver, import->device->ordinal, import->handle));
    import->has_handle = false;
    return WEIR_OK;
}

weir_status weir_import_map(weir_import *import, int descriptor, weir_address address, uint64_t size)
{
    weir_driver *driver = import->device->driver;
    int ordinal = import->device->ordinal;
    uint64_t offset = address - import->claim.start;
    if (!size || offset >= size_of(import) || size > size_of(import) - offset)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the exporting process sent pages that do not add up");
    WEIR_TRY(make_room_for_page(import));
    WEIR_TRY(driver->handle_import(driver, ordinal, descriptor, &import->handle));
    import->has_handle = true;
    WEIR_TRY(driver->map(driver, ordinal, import->address + offset, size, import->handle));
    import->pages[import->page_count++] = (struct imported_page){import->address + offset, size};
    return release_handle(import);
}

static weir_status grant_access(const weir_import *import)
{
    for (size_t i = 0; i < import->page_count;) {
        struct imported_page run = import->pages[i];
        while (++i < import->page_count && import->pages[i].address == run.address + run.size)
            run.size += import->pages[i].size;
        WEIR_TRY(weir_peers_grant(import->device, run.address, run.size));
    }
    return WEIR_OK;
}

weir_status weir_import_finish(weir_import *import)
{
    WEIR_TRY(grant_access(import));
    import->usable = true;
    return WEIR_OK;
}

/* After a failure it can go on from where it stopped. */
static weir_status unmap_all(weir_import *import)
{
    weir_driver *driver = import->device->driver;
    int ordinal = import->device->ordinal;
    import->usable = false;
    if (!import->address)
        return WEIR_OK;
    if (import->legacy)
        return driver->legacy_close(driver, ordinal, import->address);
    WEIR_TRY(release_handle(import));
    for (; import->page_count; import->page_count--) {
        const struct imported_page *page = &import->pages[import->page_count - 1];
        WEIR_TRY(driver->unmap(driver, ordinal, page->address, page->size));
    }
    return driver->unreserve(driver, ordinal, import->address, size_of(import));
}

static void free_import(weir_import *import)
{
    list_remove(&import->link);
    free(import->pages);
    free(import);
}

static weir_status undo(weir_import *import)
{
    WEIR_TRY(unmap_all(import));
    free_import(import);
    return WEIR_OK;
}

/* They keep their exporters' memory alive. */
static weir_status undo_abandoned(struct imports *imports)
{
    LIST_EACH_SAFE (link, &imports->all)
        if (import_of(link)->abandoned)
            WEIR_TRY(undo(import_of(link)));
    return WEIR_OK;
}

weir_status weir_import_create(struct device *device, struct imports *imports, weir_import **import)
{
    ASSERT_LOCKED(device);
    if (undo_abandoned(imports) == WEIR_ERROR_DEVICE_LOST) /* a lesser failure need not stop this one */
        return WEIR_ERROR_DEVICE_LOST;
    *import = calloc(1, sizeof **import);
    if (!*import)
        return WEIR_FAIL_HOST_MEMORY();
    (*import)->device = device;
    (*import)->imports = imports;
    list_append(&imports->all, &(*import)->link);
    return WEIR_OK;
}

void weir_import_abandon(weir_import *import)
{
    char cause[WEIR_ERROR_TEXT_SIZE];
    snprintf(cause, sizeof cause, "%s", weir_last_error());
    import->abandoned = true;
    if (undo(import) != WEIR_OK)
        weir_set_error("%s", cause);
}

/* The wait also covers the imports that were dropped before it. */
static weir_status wait_and_tidy(struct device *device, struct imports *imports)
{
    uint64_t covered = imports->drops;
    device_unlock(device);
    weir_status status = device->driver->synchronize(device->driver, device->ordinal);
    device_lock(device);
    WEIR_TRY(status);
    LIST_EACH (link, &imports->all)
        if (import_of(link)->dropped && import_of(link)->dropped <= covered)
            import_of(link)->abandoned = true;
    return undo_abandoned(imports);
}

weir_status weir_import_end(weir_import *import)
{
    WEIR_TRY(wait_and_tidy(import->device, import->imports));
    return undo(import);
}

static bool may_linger(const weir_import *import)
{
    size_t dropped = 0;
    bool has_neighbour = false;
    LIST_EACH (link, &import->imports->all) {
        const weir_import *other = import_of(link);
        dropped += other->dropped != 0;
        has_neighbour |= other->usable && !other->dropped && other->neighbourhood == import->neighbourhood;
    }
    return import->neighbourhood && has_neighbour && dropped < MOST_DROPPED;
}

weir_status weir_import_leave(weir_import *import)
{
    import->dropped = ++import->imports->drops;
    return may_linger(import) ? WEIR_OK : wait_and_tidy(import->device, import->imports);
}

weir_import *weir_imports_of_claim(const struct imports *imports, const struct claim *claim)
{
    LIST_EACH (link, &imports->all) {
        weir_import *import = import_of(link);
        if (import->opens && import->usable && memcmp(&import->claim, claim, sizeof *claim) == 0)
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

weir_status weir_imports_open_to_peers(const struct imports *imports)
{
    LIST_EACH (link, &imports->all)
        if (import_of(link)->usable)
            WEIR_TRY(grant_access(import_of(link)));
    return WEIR_OK;
}

weir_status weir_imports_destroy(struct device *device, struct imports *imports)
{
    weir_status status =
        list_empty(&imports->all) ? WEIR_OK : device->driver->synchronize(device->driver, device->ordinal);
    LIST_EACH_SAFE (link, &imports->all) {
        weir_keep_failure(&status, unmap_all(import_of(link)));
        free_import(import_of(link));
    }
    return status;
}
