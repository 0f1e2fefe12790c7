#include "ipc/import.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pools/peers.h"

weir_status weir_import_legacy(weir_import *import, const weir_ticket *ticket)
{
    weir_driver *driver = import->device->driver;
    struct weir_legacy_handle handle;
    memcpy(&handle, ticket->bytes, sizeof handle);
    import->legacy = true;
    import->offset = ticket->offset;
    weir_status status = driver->legacy_open(driver, import->device->ordinal, &handle, &import->address);
    if (status != WEIR_OK)
        return WEIR_FAIL(status, "%s; the handle may be corrupt or this process's own, or its memory gone",
                         weir_last_error());
    return WEIR_OK;
}

weir_status weir_import_reserve(weir_import *import, uint64_t size, uint64_t offset)
{
    weir_driver *driver = import->device->driver;
    import->size = size;
    import->offset = offset;
    return driver->reserve(driver, import->device->ordinal, size, &import->address);
}

static weir_status make_room_for_page(weir_import *import)
{
    if (import->page_count < import->page_capacity)
        return WEIR_OK;
    size_t capacity = 2 * import->page_capacity + 1;
    uint64_t *sizes = realloc(import->page_sizes, capacity * sizeof *sizes);
    if (!sizes)
        return WEIR_FAIL_HOST_MEMORY();
    import->page_sizes = sizes;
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

weir_status weir_import_map(weir_import *import, int descriptor, uint64_t size)
{
    weir_driver *driver = import->device->driver;
    int ordinal = import->device->ordinal;
    if (!size || size > import->size - import->mapped)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the exporting process sent pages that do not add up");
    WEIR_TRY(make_room_for_page(import));
    WEIR_TRY(driver->handle_import(driver, ordinal, descriptor, &import->handle));
    import->has_handle = true;
    WEIR_TRY(driver->map(driver, ordinal, import->address + import->mapped, size, import->handle));
    import->page_sizes[import->page_count++] = size;
    import->mapped += size;
    return release_handle(import);
}

weir_status weir_import_finish(weir_import *import)
{
    weir_driver *driver = import->device->driver;
    if (!import->legacy)
        WEIR_TRY(driver->set_access(driver, import->device->ordinal, import->address, import->size));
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
        uint64_t size = import->page_sizes[import->page_count - 1];
        WEIR_TRY(driver->unmap(driver, ordinal, import->address + import->mapped - size, size));
        import->mapped -= size;
    }
    return driver->unreserve(driver, ordinal, import->address, import->size);
}

static void free_import(weir_import *import)
{
    free(import->page_sizes);
    free(import);
}

static weir_status undo(weir_import *import)
{
    WEIR_TRY(unmap_all(import));
    weir_table_remove(import->imports, (uintptr_t)import);
    free_import(import);
    return WEIR_OK;
}

/* They keep their exporters' memory alive. Undoing one may move another into its slot. */
static weir_status undo_abandoned(struct table *imports)
{
    for (size_t i = 0; i < imports->capacity; i++)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): an import leaves the table before it is freed */
        for (weir_import *import; (import = imports->slots[i].value) && import->abandoned;)
            WEIR_TRY(undo(import));
    return WEIR_OK;
}

weir_status weir_import_create(struct device *device, struct table *imports, weir_import **import)
{
    ASSERT_LOCKED(device);
    if (undo_abandoned(imports) == WEIR_ERROR_DEVICE_LOST) /* a lesser failure need not stop this one */
        return WEIR_ERROR_DEVICE_LOST;
    WEIR_TRY(weir_table_make_room(imports));
    *import = calloc(1, sizeof **import);
    if (!*import)
        return WEIR_FAIL_HOST_MEMORY();
    (*import)->device = device;
    (*import)->imports = imports;
    weir_table_put(imports, (uintptr_t)*import, *import);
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

weir_status weir_import_end(weir_import *import)
{
    struct device *device = import->device;
    bool capturing;
    WEIR_TRY(weir_streams_capturing(&device->streams, &capturing));
    if (capturing)
        return WEIR_FAIL(WEIR_ERROR_CAPTURING,
                         "an import cannot be closed during a capture, which waiting would invalidate");
    device_unlock(device);
    weir_status status = device->driver->synchronize(device->driver, device->ordinal);
    device_lock(device);
    return status == WEIR_OK ? undo(import) : status;
}

weir_status weir_imports_open_to_peers(struct device *device, const struct table *imports)
{
    for (size_t i = 0; i < imports->capacity; i++) {
        const weir_import *import = imports->slots[i].value;
        if (import && import->usable && !import->legacy)
            WEIR_TRY(weir_peers_grant(device, import->address, import->size));
    }
    return WEIR_OK;
}

weir_status weir_imports_destroy(struct device *device, struct table *imports)
{
    weir_status status =
        imports->count ? device->driver->synchronize(device->driver, device->ordinal) : WEIR_OK;
    for (size_t i = 0; i < imports->capacity; i++) {
        weir_import *import = imports->slots[i].value;
        if (!import)
            continue;
        weir_keep_failure(&status, unmap_all(import));
        free_import(import);
    }
    weir_table_destroy(imports);
    return status;
}
