/* Sharing blocks with other processes, and with other devices. */
#ifndef WEIR_SHARE_H
#define WEIR_SHARE_H

#include <weir/status.h>
#include <weir/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEIR_TICKET_BYTES 64

enum {
    /* Mapped memory. The importer fetches it from the exporting process, which must still be running. */
    WEIR_TICKET_MAPPED = 1,
    /* cudaMalloc's memory. The bytes are a cudaIpcMemHandle_t. */
    WEIR_TICKET_LEGACY = 2
};

/* Names a block to another process of the same user. It is plain data, to be sent by any means. */
typedef struct weir_ticket {
    uint64_t kind;
    uint64_t offset; /* of the block, in the memory that the bytes name */
    unsigned char bytes[WEIR_TICKET_BYTES];
} weir_ticket;

typedef struct weir_import weir_import;

/* Gives a live block's ticket, which is the same for as long as it lives. The caller orders the processes'
 * work, and frees the block only after they have closed it. An importer can reach all of the pages that this
 * or another exported block touches. The first mapped ticket starts a thread that serves importers. */
weir_status weir_export(weir_allocator *allocator, const void *pointer, weir_ticket *ticket);

/* Maps a ticket's block on device. It is not one of this allocator's blocks, and is in none of its gauges. A
 * freed block or an exporter that has gone is WEIR_ERROR_INVALID_STATE, and one that does not answer within
 * 30 seconds WEIR_ERROR_TIMEOUT. */
weir_status weir_import_open(weir_allocator *allocator, int device, const weir_ticket *ticket,
                             weir_import **import, void **pointer);

/* Waits for all of the device's work, then ends the import. Its pages may stay mapped for later ones, until
 * the exporter releases them. After a failure it may be called again. NULL is accepted. */
weir_status weir_import_close(weir_import *import);

/* weir_import_close for a caller that has ordered its own work on the block. It does not wait while a small
 * block that lies near it in the exporter is open: its pages are then held until a later wait. The import is
 * gone even after a failure. */
weir_status weir_import_drop(weir_import *import);

/* Lets peer's kernels read and write device's memory, now and later. It starts both devices. After a failure
 * some of the memory may be accessible, and it may be called again. */
weir_status weir_enable_peer_access(weir_allocator *allocator, int device, int peer);

/* weir_record_stream for a stream of peer, which need not be the block's device. No fence of the block's
 * device covers another's work, so this or a join is needed. stream must outlive the free, which fails while
 * it is capturing. */
weir_status weir_record_peer_stream(weir_allocator *allocator, void *pointer, int peer, weir_stream stream);

#ifdef __cplusplus
}
#endif
#endif
