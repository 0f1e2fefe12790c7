/* Tasks for the process's exit, which a forked child does not inherit. Other threads still run then, and may
 * hold any lock for good, so nothing here waits without bound. One lock guards the list, and is held while
 * the tasks run. */
#ifndef WEIR_BASE_AT_EXIT_H
#define WEIR_BASE_AT_EXIT_H

#include <pthread.h>

#include "base/list.h"

struct exit_task {
    struct list link;
    void (*run)(void *context);
    void *context;
};

void weir_exit_add(struct exit_task *task);
void weir_exit_remove(struct exit_task *task);

/* Gives false if the lock stays held for about five seconds. */
bool weir_lock_soon(pthread_mutex_t *lock);

#endif
