/* What the tickets of weir/share.h and legacy IPC have in common. */
#ifndef WEIR_API_SHARE_H
#define WEIR_API_SHARE_H

#include "api/allocator.h"
#include "ipc/ticket.h"

/* With no lock held: makes the ticket of a claim, and starts the thread that answers it. */
weir_status weir_share_publish(weir_allocator *allocator, struct claim *claim, weir_ticket *ticket);

/* Maps a ticket's memory. The device's lock is held, and let go meanwhile. */
weir_status weir_share_import(weir_allocator *allocator, struct device *device, const weir_ticket *ticket,
                              weir_import **import);

#endif
