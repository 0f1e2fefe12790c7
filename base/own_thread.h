/* Weir's own threads. They block every signal, so that the program's handlers never run on one.
 *
 * A process whose main thread has called pthread_exit ends with its last thread, and Weir's must not keep it
 * alive. So those that last count themselves, and compare that with the kernel's count about once a second.
 * When no other is left they all return, or after five seconds are cancelled, and the C library ends the
 * process on the last of them. The first exit handler starts them again, so the program's handlers find Weir
 * as they would after main had returned.
 *
 * One lock guards the lists of threads. A forked child starts again from none. */
#ifndef WEIR_BASE_OWN_THREAD_H
#define WEIR_BASE_OWN_THREAD_H

#include <pthread.h>
#include <stdbool.h>

#include <weir/status.h>

#include "base/list.h"

/* For a thread that ends by itself. name has at most 15 bytes. */
weir_status weir_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context);

/* Sleeps for less than a second, on any thread. It is not a cancellation point. */
void weir_nap(long nanoseconds);

struct lasting_thread {
    const char *name;
    bool (*step)(void *context); /* gives whether to go on; when idle, it returns within about a second */
    void *context;

    pthread_t id;
    bool joinable, first_to_return;
    struct list link; /* among those that run, or that have returned early */
};

/* The first three fields are set. */
weir_status weir_lasting_thread_start(struct lasting_thread *thread);

/* The caller has seen to it that the next step gives false. */
void weir_lasting_thread_join(struct lasting_thread *thread);

#endif
