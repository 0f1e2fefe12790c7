/* Host memory for the driver to register, which is much quicker than having it allocate.
 *
 * The mapping is shared, as cuMemHostAlloc's is: a forked child can read it, and no page is copied at the
 * fork or after it. Its pages are huge where the kernel allows, and several threads bring them in. */
#ifndef WEIR_DEVICE_HOST_PAGES_H
#define WEIR_DEVICE_HOST_PAGES_H

#include <stddef.h>

#include "base/bytes.h"

#define HOST_HUGE_PAGE (2 * MIB)

/* Every page is present, and munmap gives them back. NULL if the kernel refuses. */
void *weir_host_pages_map(size_t size);

#endif
