/* Exports, imports and peers. */
#include <weir/share.h>

#include "api/device_setup.h"
#include "api/share.h"
#include "pools/budget.h"
#include "pools/peers.h"

static weir_status settle(struct device *device, bool *any)
{
    struct sharing *sharing = weir_device_sharing(device);
    struct board *board = sharing->board;
    uint64_t unmaps;
    WEIR_TRY(weir_mirror_sweep(&sharing->imports.mirror, &unmaps));
    uint32_t withdrawals = board ? weir_board_withdrawals(board) : 0;
    if (unmaps == sharing->settled_unmaps && withdrawals == sharing->settled_withdrawals)
        return WEIR_OK;
    if (board) {
        device_unlock(device);
        weir_board_await_importers(board, withdrawals);
        device_lock(device);
    }
    sharing->settled_unmaps = unmaps;
    sharing->settled_withdrawals = withdrawals;
    weir_budget_doubt(device);
    *any = true;
    return WEIR_OK;
}

weir_status weir_share_prepare(weir_allocator *allocator, struct device *device)
{
    WEIR_TRY(weir_exporter_start(&allocator->exporter, allocator->devices, allocator->device_count));
    WEIR_TRY(device_enter(device));
    weir_device_sharing(device)->board = weir_exporter_board(allocator->exporter);
    device->settle_sharing = settle;
    return device_leave(device, WEIR_OK);
}

void weir_share_publish(const weir_allocator *allocator, struct claim *claim, weir_ticket *ticket)
{
    claim->exporter = weir_exporter_name(allocator->exporter);
    weir_ticket_seal(claim, ticket);
}

weir_status weir_export(weir_allocator *allocator, const void *pointer, weir_ticket *ticket)
{
    struct device *device;
    struct block *block;
    struct claim claim = {0};
    REQUIRE_ARGUMENT(ticket);
    *ticket = (weir_ticket){0};
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(pointer);
    WEIR_TRY(weir_allocator_enter_block(allocator, pointer, &device, &block));
    WEIR_TRY(device_leave(device, weir_ticket_if_legacy(device, block, ticket)));
    if (ticket->kind == WEIR_TICKET_LEGACY)
        return WEIR_OK;
    WEIR_TRY(weir_share_prepare(allocator, device));
    WEIR_TRY(weir_allocator_enter_block(allocator, pointer, &device, &block));
    WEIR_TRY(device_leave(device, weir_claim_block(block, weir_exporter_board(allocator->exporter), &claim)));
    weir_share_publish(allocator, &claim, ticket);
    return WEIR_OK;
}

weir_status weir_share_import(weir_allocator *allocator, struct device *device, const weir_ticket *ticket,
                              bool apart, weir_import **import)
{
    weir_import *made;
    WEIR_TRY(weir_import_create(device, device_imports(device), &made));
    made->allocator = allocator;
    made->lease.apart = apart;
    device->settle_sharing = settle;
    device_unlock(device);
    weir_status status = weir_ticket_redeem(made, ticket);
    device_lock(device);
    if (status == WEIR_OK)
        status = weir_import_finish(made);
    if (status == WEIR_OK) {
        *import = made;
        return WEIR_OK;
    }
    weir_set_error("cannot import a shared block: %s", weir_last_error());
    weir_import_abandon(made);
    return status;
}

weir_status weir_import_open(weir_allocator *allocator, int device, const weir_ticket *ticket,
                             weir_import **import, void **pointer)
{
    struct device *entered;
    REQUIRE_ARGUMENT(import);
    REQUIRE_ARGUMENT(pointer);
    *import = NULL;
    *pointer = NULL;
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(ticket);
    WEIR_TRY(weir_allocator_enter(allocator, device, &entered));
    weir_status status = weir_share_import(allocator, entered, ticket, false, import);
    if (*import)
        *pointer = pointer_to((*import)->pointer);
    return device_leave(entered, status);
}

static weir_status end_import(weir_import *import, weir_status (*end)(weir_import *))
{
    if (!import || weir_allocator_forked(import->allocator))
        return WEIR_OK;
    struct device *device = import->device;
    WEIR_TRY(device_enter(device));
    return device_leave(device, end(import));
}

weir_status weir_import_close(weir_import *import)
{
    return end_import(import, weir_import_end);
}

weir_status weir_import_drop(weir_import *import)
{
    return end_import(import, weir_import_leave);
}

static weir_status start_peer(weir_allocator *allocator, int peer)
{
    struct device *entered;
    WEIR_TRY(weir_allocator_enter(allocator, peer, &entered));
    return device_leave(entered, WEIR_OK);
}

static weir_status admit(struct device *device, int peer)
{
    WEIR_TRY(weir_peer_admit(device, peer));
    return weir_mirror_open_to_peers(&device_imports(device)->mirror);
}

weir_status weir_enable_peer_access(weir_allocator *allocator, int device, int peer)
{
    struct device *entered;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(start_peer(allocator, peer));
    WEIR_TRY(weir_allocator_enter(allocator, device, &entered));
    return device_leave(entered, peer == device ? WEIR_OK : admit(entered, peer));
}

weir_status weir_record_peer_stream(weir_allocator *allocator, void *pointer, int peer, weir_stream stream)
{
    struct device *device;
    struct block *block;
    REQUIRE_ARGUMENT(allocator);
    if (!pointer)
        return WEIR_OK;
    WEIR_TRY(weir_allocator_peek(allocator, peer, &device));
    if (!device)
        WEIR_TRY(start_peer(allocator, peer));
    WEIR_TRY(weir_allocator_enter_block(allocator, pointer, &device, &block));
    weir_status status = device->ordinal == peer ? WEIR_OK : weir_peer_relay(device, peer, &stream);
    WEIR_TRY(device_leave(device, status));
    return weir_record_stream(allocator, pointer, stream);
}
