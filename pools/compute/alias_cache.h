/* When the compute pool uses views (alloc/views.h) in place of moves.
 *
 * A view maps a whole block where a move may map only its end, and pays only if the same pages are idle when
 * the request comes again. So one is made only for a request that has missed before, and not while much is in
 * flight or other streams are busy, since timing then decides what is idle. The bytes of new views are a
 * debt, which their uses pay off. If that exceeds the pool's peak, they are all dissolved until later moves
 * have slowly paid it. */
#ifndef WEIR_POOLS_COMPUTE_ALIAS_CACHE_H
#define WEIR_POOLS_COMPUTE_ALIAS_CACHE_H

#include "alloc/holes.h"
#include "pools/device.h"

/* Whether weir_loans_take could take anything. */
bool weir_loans_possible(const struct device *device, bool may_make);

/* Takes size bytes in a view, if it can, in place of the moves in the device's plan, which it uses up. */
weir_status weir_loans_take(struct device *device, uint64_t size, bool may_make, struct taken *taken);

/* Sends home the pages of the views whose blocks have been freed. This too uses up the device's plan. */
weir_status weir_loans_return(struct device *device);

/* Notes bytes that were moved without a view. */
void weir_loans_note_moves(struct device *device, uint64_t bytes);

#endif
