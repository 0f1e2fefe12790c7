/* What the tickets of weir/share.h and legacy IPC have in common. */
#ifndef WEIR_API_SHARE_H
#define WEIR_API_SHARE_H

#include "api/allocator.h"
#include "ipc/ticket.h"

/* With no lock held: starts the thread that answers claims on a device's memory, and its board. */
weir_status weir_share_prepare(weir_allocator *allocator, struct device *device);

/* After that: makes the ticket of a claim. */
void weir_share_publish(const weir_allocator *allocator, struct claim *claim, weir_ticket *ticket);

/* Maps a ticket's memory, with apart at addresses that no other import has. The device's lock is held, and
 * let go meanwhile. */
weir_status weir_share_import(weir_allocator *allocator, struct device *device, const weir_ticket *ticket,
                              bool apart, weir_import **import);

#endif
