/* What weir doctor says of the pinned host pool's jemalloc. */
#ifndef WEIR_TOOLS_DOCTOR_JEMALLOC_H
#define WEIR_TOOLS_DOCTOR_JEMALLOC_H

#include "pools/host/jemalloc.h"

struct jemalloc_verdict {
    const char *key, *summary, *remedy; /* the remedy is empty if none is needed */
};

struct jemalloc_verdict weir_jemalloc_verdict(const struct jemalloc *jemalloc);

#endif
