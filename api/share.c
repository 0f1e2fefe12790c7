/* Tickets, imports and peers. */
#include <weir/share.h>

#include <string.h>
#include <unistd.h>

#include "ipc/exporter.h"
#include "ipc/import.h"
#include "pools/peers.h"

enum {
    REPLY_SECONDS = 30
};

_Static_assert(sizeof(struct claim) <= WEIR_TICKET_BYTES, "a claim fits in a ticket");
_Static_assert(sizeof(struct weir_legacy_handle) == WEIR_TICKET_BYTES, "a legacy handle fills a ticket");

static uint64_t checksum_of(const struct claim *claim)
{
    const uint64_t words[] = {claim->exporter.words[0], claim->exporter.words[1], claim->device,
                              claim->address, claim->key};
    uint64_t sum = claim->format;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        sum = mix_bits(sum ^ words[i]);
    return sum;
}

static weir_status export_legacy(struct device *device, const struct block *block, weir_address base,
                                 weir_ticket *ticket)
{
    struct weir_legacy_handle handle;
    WEIR_TRY(device->driver->legacy_export(device->driver, device->ordinal, base, &handle));
    *ticket = (weir_ticket){.kind = WEIR_TICKET_LEGACY, .offset = block->address - base};
    memcpy(ticket->bytes, &handle, sizeof handle);
    return WEIR_OK;
}

/* Fills the ticket if it is a legacy one, and otherwise the claim's part that names the block. */
static weir_status export_block(struct device *device, struct block *block, weir_ticket *ticket,
                                struct claim *claim)
{
    struct weir_mapping page;
    WEIR_TRY(device_usable(device));
    WEIR_TRY(weir_block_page(device, block, block->address, &page));
    if (page.legacy)
        return export_legacy(device, block, page.address, ticket);
    while (!block->share_key)
        WEIR_TRY(weir_random_bytes(&block->share_key, sizeof block->share_key));
    claim->device = (uint64_t)device->ordinal;
    claim->address = block->address;
    claim->key = block->share_key;
    return WEIR_OK;
}

weir_status weir_export(weir_allocator *allocator, const void *pointer, weir_ticket *ticket)
{
    struct device *device;
    struct block *block;
    struct claim claim = {.format = SHARING_FORMAT};
    REQUIRE_ARGUMENT(ticket);
    *ticket = (weir_ticket){0};
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(pointer);
    WEIR_TRY(weir_allocator_enter_block(allocator, pointer, &device, &block));
    WEIR_TRY(device_leave(device, export_block(device, block, ticket, &claim)));
    if (ticket->kind == WEIR_TICKET_LEGACY)
        return WEIR_OK;
    WEIR_TRY(weir_exporter_start(allocator, &claim.exporter));
    claim.checksum = checksum_of(&claim);
    ticket->kind = WEIR_TICKET_MAPPED;
    memcpy(ticket->bytes, &claim, sizeof claim);
    return WEIR_OK;
}

static weir_status read_claim(const weir_ticket *ticket, struct claim *claim)
{
    memcpy(claim, ticket->bytes, sizeof *claim);
    if (ticket->kind != WEIR_TICKET_MAPPED || ticket->offset || claim->format != SHARING_FORMAT ||
        claim->checksum != checksum_of(claim))
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT,
                         "the ticket is corrupt, or was not made by this version of Weir");
    return WEIR_OK;
}

static weir_status ask(const struct request *request, struct reply *reply, struct descriptors *pages)
{
    int channel;
    WEIR_TRY(weir_channel_connect(&request->claim.exporter, &channel));
    weir_status status = weir_channel_send(channel, request, sizeof *request, &(struct descriptors){0});
    if (status == WEIR_OK)
        status = weir_channel_receive(channel, reply, sizeof *reply, REPLY_SECONDS, pages);
    close(channel);
    return status;
}

/* The exporter's failure is not passed on as it is, or its lost device would count as this process's. */
static weir_status map_reply(weir_import *import, const struct reply *reply, const struct descriptors *pages)
{
    if (reply->status != WEIR_OK)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "%.*s", (int)sizeof reply->error, reply->error);
    if (!pages->count || reply->offset >= reply->size)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the exporting process sent no pages");
    if (!import->address)
        WEIR_TRY(weir_import_reserve(import, reply->size, reply->offset));
    for (size_t i = 0; i < pages->count; i++)
        WEIR_TRY(weir_import_map(import, pages->items[i], reply->page_sizes[i]));
    return WEIR_OK;
}

static weir_status fetch(weir_import *import, const weir_ticket *ticket)
{
    struct request request = {0};
    if (ticket->kind == WEIR_TICKET_LEGACY)
        return weir_import_legacy(import, ticket);
    WEIR_TRY(read_claim(ticket, &request.claim));
    for (; !import->address || import->mapped < import->size; request.from = import->mapped) {
        struct reply reply;
        struct descriptors pages;
        WEIR_TRY(ask(&request, &reply, &pages));
        weir_status status = map_reply(import, &reply, &pages);
        weir_descriptors_close(&pages);
        WEIR_TRY(status);
    }
    return WEIR_OK;
}

weir_status weir_import_open(weir_allocator *allocator, int device, const weir_ticket *ticket,
                             weir_import **import, void **pointer)
{
    struct device *entered;
    weir_import *made;
    REQUIRE_ARGUMENT(import);
    REQUIRE_ARGUMENT(pointer);
    *import = NULL;
    *pointer = NULL;
    REQUIRE_ARGUMENT(allocator);
    REQUIRE_ARGUMENT(ticket);
    WEIR_TRY(weir_allocator_enter(allocator, device, &entered));
    WEIR_TRY(device_leave(entered, weir_import_create(entered, &made)));
    made->allocator = allocator;
    weir_status status = fetch(made, ticket);
    device_lock(entered);
    if (status == WEIR_OK)
        status = weir_import_finish(made);
    if (status != WEIR_OK) {
        weir_set_error("cannot import a shared block: %s", weir_last_error());
        weir_import_abandon(made);
        return device_leave(entered, status);
    }
    *import = made;
    *pointer = (void *)(uintptr_t)(made->address + made->offset); /* NOLINT(performance-no-int-to-ptr) */
    return device_leave(entered, WEIR_OK);
}

weir_status weir_import_close(weir_import *import)
{
    if (!import || weir_allocator_forked(import->allocator))
        return WEIR_OK;
    struct device *device = import->device;
    WEIR_TRY(device_enter(device));
    return device_leave(device, weir_import_end(import));
}

static weir_status start_peer(weir_allocator *allocator, int peer)
{
    struct device *entered;
    WEIR_TRY(weir_allocator_enter(allocator, peer, &entered));
    return device_leave(entered, WEIR_OK);
}

weir_status weir_enable_peer_access(weir_allocator *allocator, int device, int peer)
{
    struct device *entered;
    REQUIRE_ARGUMENT(allocator);
    WEIR_TRY(start_peer(allocator, peer));
    WEIR_TRY(weir_allocator_enter(allocator, device, &entered));
    return device_leave(entered, peer == device ? WEIR_OK : weir_peer_admit(entered, peer));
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
