/* A thread with a descriptor table of its own, which does whatever needs one of Weir's files or sockets.
 *
 * A program may close any descriptor at any moment and reuse its number, so none of Weir's can stay in the
 * program's table. A keeper's starts empty, so it holds nothing of the program's open, and no child inherits
 * it. Its jobs cannot reach the program's descriptors either: they do not log or call the driver.
 *
 * A job may still find its descriptors gone, and checks with weir_descriptor_names: keepers end once the
 * program has, so that exit handlers never run on one, and a sandbox may refuse them a table.
 *
 * The owner runs one job at a time. One lock guards the list of keepers, which a forked child forgets. */
#ifndef WEIR_BASE_KEEPER_H
#define WEIR_BASE_KEEPER_H

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>

#include "base/error.h"
#include "base/list.h"

/* Zeroed, it has no thread. */
struct keeper {
    bool running;
    pthread_t thread;
    struct list link;
    sem_t asked, answered;
    weir_status (*job)(void *context); /* NULL ends the thread */
    void *context;
    weir_status status;
    char error[WEIR_ERROR_TEXT_SIZE];
};

/* Waits for the job, and gives its status and error text. The thread is started if need be, and is cancelled
 * with the caller. */
weir_status weir_keeper_run(struct keeper *keeper, weir_status (*job)(void *context), void *context);

void weir_keeper_stop(struct keeper *keeper);

/* For the last thread that could give one a job. */
void weir_keepers_stop(void);

#endif
