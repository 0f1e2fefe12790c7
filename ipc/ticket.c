#include "ipc/ticket.h"

#include <string.h>
#include <unistd.h>

enum {
    REPLY_SECONDS = 30
};

_Static_assert(sizeof(struct claim) == WEIR_TICKET_BYTES, "a claim fills a ticket");
_Static_assert(sizeof(struct weir_legacy_handle) == WEIR_TICKET_BYTES, "a legacy handle fills a ticket");

static uint64_t checksum_of(const struct claim *claim)
{
    uint64_t words[offsetof(struct claim, checksum) / sizeof(uint64_t)], sum = 0;
    memcpy(words, claim, sizeof words);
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

weir_status weir_ticket_begin(struct device *device, struct block *block, weir_ticket *ticket,
                              struct claim *claim)
{
    struct weir_mapping page;
    WEIR_TRY(device_usable(device));
    WEIR_TRY(weir_block_page(block, block->address, &page));
    return page.legacy ? export_legacy(device, block, page.address, ticket) : weir_claim_block(block, claim);
}

void weir_ticket_seal(struct claim *claim, weir_ticket *ticket)
{
    claim->format = SHARING_FORMAT;
    claim->checksum = checksum_of(claim);
    *ticket = (weir_ticket){.kind = WEIR_TICKET_MAPPED};
    memcpy(ticket->bytes, claim, sizeof *claim);
}

static weir_status check_claim(const weir_ticket *ticket, const struct claim *claim)
{
    bool sound_form =
        ticket->kind == WEIR_TICKET_LEGACY || (ticket->kind == WEIR_TICKET_MAPPED && !ticket->offset);
    if (!sound_form || claim->format != SHARING_FORMAT || claim->checksum != checksum_of(claim))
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
static weir_status map_reply(weir_import *import, const struct request *request, const struct reply *reply,
                             const struct descriptors *pages)
{
    const struct claim *claim = &request->claim;
    if (reply->status != WEIR_OK)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "%.*s", (int)sizeof reply->error, reply->error);
    if (reply->next <= request->from || reply->address < claim->start || reply->address >= claim->end)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the exporting process sent no pages");
    if (!import->address)
        WEIR_TRY(weir_import_reserve(import, claim));
    import->pointer = import->address + (reply->address - claim->start);
    import->neighbourhood = reply->neighbourhood;
    for (size_t i = 0; i < pages->count; i++)
        WEIR_TRY(weir_import_map(import, pages->items[i], reply->pages[i].address, reply->pages[i].size));
    return WEIR_OK;
}

static weir_status fetch(weir_import *import, const weir_ticket *ticket, const struct claim *claim)
{
    struct request request = {*claim, claim->start};
    WEIR_TRY(check_claim(ticket, claim));
    do {
        struct reply reply;
        struct descriptors pages;
        WEIR_TRY(ask(&request, &reply, &pages));
        weir_status status = map_reply(import, &request, &reply, &pages);
        weir_descriptors_close(&pages);
        WEIR_TRY(status);
        request.from = reply.next;
    } while (request.from < claim->end);
    return WEIR_OK;
}

/* A legacy ticket holds a claim if its bytes came from cuIpcGetMemHandle for Weir's memory. */
weir_status weir_ticket_redeem(weir_import *import, const weir_ticket *ticket)
{
    struct claim claim;
    memcpy(&claim, ticket->bytes, sizeof claim);
    bool for_driver = ticket->kind == WEIR_TICKET_LEGACY && claim.format != SHARING_FORMAT;
    WEIR_TRY(for_driver ? weir_import_legacy(import, ticket) : fetch(import, ticket, &claim));
    import->pointer += ticket->offset;
    return WEIR_OK;
}
