/* Lets the programs that weir run starts load a jemalloc such as Debian's. */
#ifndef WEIR_TOOLS_JEMALLOC_TUNABLE_H
#define WEIR_TOOLS_JEMALLOC_TUNABLE_H

#include <stdbool.h>

/* Adds to GLIBC_TUNABLES, unless the user has set that tunable. On false, errno says why. */
bool weir_set_jemalloc_tunable(void);

#endif
