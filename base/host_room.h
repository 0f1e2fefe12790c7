/* How much memory the host has left for this process. The driver does not refuse to lock more than that: the
 * kernel kills a process instead. */
#ifndef WEIR_BASE_HOST_ROOM_H
#define WEIR_BASE_HOST_ROOM_H

#include <stdint.h>

/* The least of what the kernel has available or can swap out, and of what each of the process's control
 * groups still allows. A figure that cannot be read sets no bound. root is "" but in tests. */
uint64_t weir_host_room(const char *root);

#endif
