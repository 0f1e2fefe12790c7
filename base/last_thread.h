/* A process whose main thread has called pthread_exit ends with its last thread, and Weir's must not count.
 *
 * So each of Weir's lasting threads counts itself in, and looks every so often at how many threads the kernel
 * knows. There is no lock. A forked child starts again from none. */
#ifndef WEIR_BASE_LAST_THREAD_H
#define WEIR_BASE_LAST_THREAD_H

/* Called before such a thread is made, so that a fork by its maker cannot fall in the middle of it. */
void weir_own_threads_prepare(void);

/* The first and the last call of such a thread. */
void weir_own_thread_begins(void);
void weir_own_thread_ends(void);

/* If only those threads are left, has a new one call exit(0), as the last of the program's would have. All
 * but one call a second return at once. */
void weir_exit_if_only_own_threads(void);

#endif
