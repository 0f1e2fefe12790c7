/* The alias cache: views (alloc/views.h), which map idle pages at a second address and keep both mappings, in
 * place of moves that recur. policy.h says when. */
#ifndef WEIR_POOLS_COMPUTE_ALIAS_CACHE_H
#define WEIR_POOLS_COMPUTE_ALIAS_CACHE_H

#include "alloc/holes.h"
#include "pools/compute/pool.h"

/* Takes size bytes in a view, if it can, in place of the moves in the pool's plan, which it uses up. */
weir_status weir_alias_take(struct compute_pool *pool, uint64_t size, bool may_make, struct taken *taken);

/* Sends home the pages of the views whose blocks have been freed. This too uses up the pool's plan. */
weir_status weir_aliases_return(struct compute_pool *pool);

#endif
