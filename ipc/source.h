/* An exporter, as one device of an importer follows it: its board, and a thread that has a seat there.
 *
 * The thread sweeps whenever a page has been withdrawn, and once more when the exporter has gone, so the
 * program need make no call. It has no descriptor. The owner guards the fields that the thread does not use.
 */
#ifndef WEIR_IPC_SOURCE_H
#define WEIR_IPC_SOURCE_H

#include <semaphore.h>

#include "base/board.h"
#include "base/own_thread.h"
#include "ipc/channel.h"

struct source {
    struct list link;
    struct channel_name name;
    struct board *board;
    size_t windows;

    struct lasting_thread thread;
    bool (*sweep)(void *context); /* gives false if it is to be repeated */
    void *context;
    struct seat *seat;
    uint32_t swept; /* the count of withdrawals then */
    sem_t tried_seat;
    atomic_bool stopping, ended;
};

/* Gives NULL if the board cannot be followed. The descriptor stays the caller's. */
struct source *weir_source_start(const struct channel_name *name, int descriptor, bool (*sweep)(void *),
                                 void *context);

/* Waits for a sweep that is running, and frees the source. */
void weir_source_stop(struct source *source);

#endif
