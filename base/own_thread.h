/* Those of Weir's threads that last, and share the program's descriptor table.
 *
 * A process whose main thread has called pthread_exit ends with its last thread, and Weir's must not keep it
 * alive. When no other is left they all return, or after five seconds are cancelled, and the first to notice
 * stops the keepers. The C library ends the process on the last of them. The first exit handler starts them
 * again, so the program's handlers find Weir as they would after main had returned.
 *
 * One lock guards the lists of threads. A forked child starts again from none. */
#ifndef WEIR_BASE_OWN_THREAD_H
#define WEIR_BASE_OWN_THREAD_H

#include "base/list.h"
#include "base/thread.h"

struct lasting_thread {
    const char *name;
    bool (*step)(void *context);   /* gives whether to go on; when idle, it returns within about a second */
    void (*resume)(void *context); /* before it is started again; may be NULL */
    void *context;

    pthread_t id;
    bool joinable, first_to_return;
    struct list link; /* among those that run, or that have returned early */
};

/* The first four fields are set. */
weir_status weir_lasting_thread_start(struct lasting_thread *thread);

/* The caller has seen to it that the next step gives false. */
void weir_lasting_thread_join(struct lasting_thread *thread);

#endif
