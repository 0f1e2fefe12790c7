#include "ipc/ticket.h"

#include <string.h>
#include <unistd.h>

#define ADDRESSES ((weir_address)1 << 57)

enum {
    REPLY_SECONDS = 30
};

_Static_assert(sizeof(struct claim) == WEIR_TICKET_BYTES, "a claim fills a ticket");
_Static_assert(sizeof(struct weir_legacy_handle) == WEIR_TICKET_BYTES, "a legacy handle fills a ticket");

static uint32_t checksum_of(const struct claim *claim)
{
    uint64_t words[offsetof(struct claim, slot) / sizeof(uint64_t)], sum = mix_bits(claim->slot);
    memcpy(words, claim, sizeof words);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        sum = mix_bits(sum ^ words[i]);
    return (uint32_t)sum;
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

weir_status weir_ticket_if_legacy(struct device *device, const struct block *block, weir_ticket *ticket)
{
    struct weir_mapping page;
    WEIR_TRY(device_usable(device));
    WEIR_TRY(weir_block_page(block, block->address, &page));
    return page.legacy ? export_legacy(device, block, page.address, ticket) : WEIR_OK;
}

void weir_ticket_seal(struct claim *claim, weir_ticket *ticket)
{
    claim->format = SHARING_FORMAT;
    claim->checksum = checksum_of(claim);
    *ticket = (weir_ticket){.kind = WEIR_TICKET_MAPPED};
    memcpy(ticket->bytes, claim, sizeof *claim);
}

static weir_status check_claim(const weir_ticket *ticket, const struct claim *claim, uint64_t granule)
{
    bool sound_form =
        ticket->kind == WEIR_TICKET_LEGACY || (ticket->kind == WEIR_TICKET_MAPPED && !ticket->offset);
    if (!sound_form || claim->format != SHARING_FORMAT || claim->checksum != checksum_of(claim))
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT,
                         "the ticket is corrupt, or was not made by this version of Weir");
    if (claim->start >= claim->end || (claim->start | claim->end) % granule || claim->end > ADDRESSES)
        return WEIR_FAIL(WEIR_ERROR_INVALID_ARGUMENT, "the ticket's pages do not suit this device");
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
                             struct descriptors pages, bool *clash)
{
    const struct claim *claim = &request->claim;
    if (reply->status != WEIR_OK)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "%.*s", (int)sizeof reply->error, reply->error);
    int board = reply->has_board && pages.count ? pages.items[--pages.count] : -1;
    if ((request->from < request->to && reply->next <= request->from) || pages.count > PAGES_A_REPLY ||
        reply->address < claim->start || reply->address >= claim->end)
        return WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the exporting process sent no pages");
    WEIR_TRY(weir_mirror_add(&import->imports->mirror, claim, &import->lease, reply, &pages, board, clash));
    import->pointer = lease_address(&import->lease, reply->address);
    return WEIR_OK;
}

static weir_status fetch_some(weir_import *import, struct request *request, bool *clash)
{
    struct reply reply;
    struct descriptors pages;
    WEIR_TRY(ask(request, &reply, &pages));
    weir_status status = map_reply(import, request, &reply, pages, clash);
    weir_descriptors_close(&pages);
    request->from = min_u64(reply.next, request->claim.end);
    return status;
}

/* What the board does not vouch for, the exporter judges. */
static weir_status fetch(weir_import *import, bool *clash)
{
    struct mirror *mirror = &import->imports->mirror;
    struct request request = {.claim = import->claim, .from = import->claim.start};
    bool vouched = weir_mirror_lease(mirror, &import->claim, &import->lease);
    if (vouched)
        import->pointer = lease_address(&import->lease, import->claim.address);
    for (; !*clash; vouched = true) {
        weir_mirror_prepare(mirror, &import->lease, &request);
        if (vouched && request.from == request.to)
            break;
        WEIR_TRY(fetch_some(import, &request, clash));
    }
    return WEIR_OK;
}

static weir_status redeem_claim(weir_import *import, const weir_ticket *ticket, const struct claim *claim)
{
    bool clash = false;
    WEIR_TRY(check_claim(ticket, claim, import->device->granule));
    import->claim = *claim;
    WEIR_TRY(fetch(import, &clash));
    if (!clash)
        return WEIR_OK;
    weir_mirror_end_lease(&import->imports->mirror, &import->lease, 0);
    import->lease.apart = true;
    clash = false;
    WEIR_TRY(fetch(import, &clash));
    return clash ? WEIR_FAIL(WEIR_ERROR_INVALID_STATE, "the exporting process sent pages that overlap")
                 : WEIR_OK;
}

/* A legacy ticket holds a claim if its bytes came from cuIpcGetMemHandle for Weir's memory. */
weir_status weir_ticket_redeem(weir_import *import, const weir_ticket *ticket)
{
    struct claim claim;
    memcpy(&claim, ticket->bytes, sizeof claim);
    bool for_driver = ticket->kind == WEIR_TICKET_LEGACY && claim.format != SHARING_FORMAT;
    WEIR_TRY(for_driver ? weir_import_legacy(import, ticket) : redeem_claim(import, ticket, &claim));
    import->pointer += ticket->offset;
    return WEIR_OK;
}
