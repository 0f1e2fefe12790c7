/* Tickets: what one process gives another so that it can map a block. A legacy ticket is the driver's own
 * handle. Any other is a claim, which the importer takes to the exporter's thread for whatever its mirror
 * lacks. */
#ifndef WEIR_IPC_TICKET_H
#define WEIR_IPC_TICKET_H

#include "ipc/exporter.h"
#include "ipc/import.h"

/* With the device's lock held. Fills the ticket if the block's is a legacy one, and otherwise leaves it. */
weir_status weir_ticket_if_legacy(struct device *device, const struct block *block, weir_ticket *ticket);

/* Makes the ticket of a claim that also names its exporter. */
void weir_ticket_seal(struct claim *claim, weir_ticket *ticket);

/* With no lock held: maps the ticket's block into a new import. */
weir_status weir_ticket_redeem(weir_import *import, const weir_ticket *ticket);

#endif
