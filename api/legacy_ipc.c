#include "api/legacy_ipc.h"

#include <string.h>

#include "api/device_setup.h"
#include "api/share.h"

/* Gives the device that has the page, locked, or NULL. */
static struct device *enter_page(weir_allocator *allocator, weir_address address, struct pool_unit *page)
{
    for (int i = 0; i < allocator->device_count; i++) {
        struct device *device = weir_allocator_interrupt(allocator, i);
        if (!device)
            continue;
        if (weir_range_find(device, address, page))
            return device;
        device_unlock(device);
    }
    return NULL;
}

bool weir_legacy_range(weir_allocator *allocator, weir_address address, struct weir_mapping *range)
{
    struct pool_unit page;
    struct device *device = enter_page(allocator, address, &page);
    if (!device)
        return false;
    struct block *block = device_block(device, address);
    if (block)
        block->range_asked = true;
    device_unlock(device);
    *range = (struct weir_mapping){.address = page.address, .size = page.size};
    return true;
}

bool weir_legacy_export(weir_allocator *allocator, weir_address address, struct weir_legacy_handle *handle,
                        weir_status *status)
{
    struct pool_unit page;
    struct claim claim;
    weir_ticket ticket;
    struct device *device = enter_page(allocator, address, &page);
    if (!device)
        return false;
    *status = device_leave(device, weir_claim_range(device, &page, address, &claim));
    if (*status == WEIR_OK)
        *status = weir_share_prepare(allocator, device);
    if (*status == WEIR_OK) {
        weir_share_publish(allocator, &claim, &ticket);
        memcpy(handle, ticket.bytes, sizeof *handle);
    }
    return true;
}

/* Another thread may open the same handle meanwhile. And a handle is closed by its pointer, so two that are
 * open cannot share one. */
static weir_status import_once(weir_allocator *allocator, struct device *device, const weir_ticket *ticket,
                               weir_import **import)
{
    for (bool apart = false;; apart = true) {
        WEIR_TRY(weir_share_import(allocator, device, ticket, apart, import));
        weir_import *earlier = weir_imports_of_claim(device_imports(device), &(*import)->claim);
        if (!earlier && (apart || !weir_imports_of_pointer(device_imports(device), (*import)->pointer)))
            return WEIR_OK;
        weir_import_abandon(*import);
        *import = earlier;
        if (earlier)
            return WEIR_OK;
    }
}

static weir_status open_claim(weir_allocator *allocator, struct device *device, const weir_ticket *ticket,
                              weir_address *address)
{
    struct claim claim;
    memcpy(&claim, ticket->bytes, sizeof claim);
    weir_import *import = weir_imports_of_claim(device_imports(device), &claim);
    if (!import)
        WEIR_TRY(import_once(allocator, device, ticket, &import));
    import->opens++;
    *address = import->pointer;
    return WEIR_OK;
}

weir_status weir_legacy_open(weir_allocator *allocator, int ordinal, const struct weir_legacy_handle *handle,
                             weir_address *address)
{
    struct device *device;
    weir_ticket ticket = {.kind = WEIR_TICKET_MAPPED};
    memcpy(ticket.bytes, handle, sizeof *handle);
    WEIR_TRY(weir_allocator_enter(allocator, ordinal, &device));
    return device_leave(device, open_claim(allocator, device, &ticket, address));
}

static weir_status close_once(weir_import *import)
{
    WEIR_TRY(device_usable(import->device));
    if (--import->opens)
        return WEIR_OK;
    weir_status status = weir_import_end(import);
    if (status != WEIR_OK)
        import->opens = 1;
    return status;
}

bool weir_legacy_close(weir_allocator *allocator, weir_address address, weir_status *status)
{
    for (int i = 0; i < allocator->device_count; i++) {
        struct device *device = weir_allocator_interrupt(allocator, i);
        if (!device)
            continue;
        weir_import *import = weir_imports_of_pointer(device_imports(device), address);
        if (import) {
            *status = device_leave(device, close_once(import));
            return true;
        }
        device_unlock(device);
    }
    return false;
}
