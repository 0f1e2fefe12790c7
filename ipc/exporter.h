/* The thread that hands exported memory to other processes.
 *
 * A connection carries one request, for a few of a claim's pages, and one reply. The thread
 * thus keeps no state, and neither side holds many descriptors, however large the block. An importer's first
 * reply also brings it the board, which spares it any request for pages that it already has.
 *
 * The sockets and the board's file are a keeper's. But the driver needs its own descriptors, which are in the
 * program's table, and makes the pages' there. So each request for pages gets a short-lived thread, the
 * courier, which calls the driver in a copy of that table and sends the pages to the keeper over a socket of
 * their own, the relay.
 *
 * Only a device's lock is taken. One more guards the process's list of listening sockets: where a keeper has
 * no table, a forked child closes them so that they end with their process. */
#ifndef WEIR_IPC_EXPORTER_H
#define WEIR_IPC_EXPORTER_H

#include "ipc/claim.h"

struct exporter;

/* Starts a thread for an allocator's devices, each NULL until it starts, unless *exporter has one. No lock is
 * held. */
weir_status weir_exporter_start(struct exporter **exporter, struct device *_Atomic *devices,
                                int device_count);

struct channel_name weir_exporter_name(const struct exporter *exporter);
struct board *weir_exporter_board(const struct exporter *exporter);

/* Whether one of this process's goes by that name. */
bool weir_exporter_is_local(const struct channel_name *name);

/* The first comes before the devices are closed, and the second after: their pages point into the board. NULL
 * is accepted. */
void weir_exporter_stop(struct exporter *exporter);
void weir_exporter_free(struct exporter *exporter);

#endif
