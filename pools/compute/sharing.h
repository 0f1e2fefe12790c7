/* The compute pool's pages, for another process that names them by address.
 *
 * No map leads from an address to its span, since every split and merge would have to keep it up. The search
 * walks the spans from a live block nearby: one that starts in the same page, where blocks are small, and
 * otherwise the one that the last search found. */
#ifndef WEIR_POOLS_COMPUTE_SHARING_H
#define WEIR_POOLS_COMPUTE_SHARING_H

#include "pools/compute/pool.h"

/* These are its operations unit_at and pin. */
bool weir_compute_unit_at(struct pool *pool, weir_address address, struct pool_unit *unit);
void weir_compute_pin(struct pool *base, weir_address address, weir_address *start, weir_address *end);

#endif
