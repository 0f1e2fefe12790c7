/* Starting Weir's own threads, and telling whether the program has any left. They block every signal, so that
 * the program's handlers never run on one.
 *
 * Those that last count themselves, and that count is compared with the kernel's. There is no lock, and a
 * forked child counts from none. */
#ifndef WEIR_BASE_THREAD_H
#define WEIR_BASE_THREAD_H

#include <pthread.h>
#include <stdbool.h>

#include <weir/status.h>

weir_status weir_thread_start(pthread_t *thread, void *(*run)(void *), void *context);

/* Names the calling thread, in at most 15 bytes. Naming another would take a descriptor. */
void weir_thread_name(const char *name);

/* Sleeps for less than a second, on any thread. It is not a cancellation point. */
void weir_nap(long nanoseconds);

/* For the calling thread. */
void weir_thread_count_in(void);
void weir_thread_count_out(void);

/* All but one call a second give false at once. */
bool weir_only_counted_threads_are_left(void);

#endif
