/* The debug_poison option: patterns in the compute pool's new and freed blocks. No stream is made to wait.
 *
 * A new block is filled on its stream. So is a freed one, if the free names that stream and no other has
 * declared a use. Any other may still be read elsewhere, so it is held until all streams have passed its
 * free. It is then filled on a stream of Weir's own, and held again until that has ended. During a capture no
 * fence over all streams can be marked, so such a block is freed unfilled, or its own stream could never
 * reuse it.
 *
 * A fill that fails is logged, and does not fail the call. */
#ifndef WEIR_DEBUG_POISON_H
#define WEIR_DEBUG_POISON_H

#include "pools/block.h"

/* Follows the allocation of a block on handle. */
void weir_poison_new(struct device *device, struct block *block, weir_stream handle);

/* In place of weir_block_free. */
weir_status weir_poison_and_free(struct device *device, struct block *block, const weir_stream *handle);

/* For a released block that wants poison. Gives whether it is held again. */
bool weir_poison_released(struct device *device, struct block *block);

#endif
