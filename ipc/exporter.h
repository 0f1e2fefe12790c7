/* The thread that hands exported blocks to other processes, and what is said to it.
 *
 * An exported block has a random key, which dies with it, so an old ticket never names a new block at the
 * same address. A connection carries one request, for a few of the block's pages, and one reply. The thread
 * thus keeps no state, and neither side holds many descriptors, however large the block.
 *
 * The sockets are a keeper's. But the driver needs its own descriptors, which are in the program's table, and
 * makes the pages' there. So each request gets a short-lived thread, the courier, which calls the driver in a
 * copy of that table and sends the pages to the keeper over a socket of their own, the relay.
 *
 * Only a device's lock is taken. One more guards the process's list of listening sockets: where a keeper has
 * no table, a forked child closes them so that they end with their process. */
#ifndef WEIR_IPC_EXPORTER_H
#define WEIR_IPC_EXPORTER_H

#include "ipc/channel.h"
#include "pools/block.h"

/* "Weir", and the version of the structs below. */
#define SHARING_FORMAT ((uint64_t)0x172696557)

/* The bytes of a mapped ticket. */
struct claim {
    uint64_t format;
    struct channel_name exporter;
    uint64_t device, address, key;
    uint64_t checksum;
};

struct request {
    struct claim claim;
    uint64_t from; /* bytes of the pages that the importer has */
};

struct reply {
    int64_t status;
    uint64_t size, offset; /* of all of the pages, and of the block in them */
    uint64_t page_sizes[CHANNEL_MOST_DESCRIPTORS];
    char error[WEIR_ERROR_TEXT_SIZE];
};

/* The page at an address that a live block's pages hold. */
weir_status weir_block_page(const struct block *block, weir_address address, struct weir_mapping *page);

struct exporter;

/* Starts a thread for an allocator's devices, each NULL until it starts, unless *exporter has one. No lock is
 * held. */
weir_status weir_exporter_start(struct exporter **exporter, struct device *_Atomic *devices, int device_count,
                                struct channel_name *name);

/* NULL is accepted. */
void weir_exporter_stop(struct exporter *exporter);

#endif
