/* The debug_poison option: patterns in the compute pool's new and freed blocks. No stream is made to wait.
 *
 * A new block is filled on its stream. So is a freed one, if the free names that stream and no other has
 * declared a use. Any other may still be read elsewhere, so it is held until all streams have passed its
 * free. It is then filled on a stream of Weir's own, and held again until that has ended. During a capture no
 * fence over all streams can be marked, so such a block is freed unfilled, or its own stream could never
 * reuse it.
 *
 * A fill that fails is logged, and does not fail the call. The pool's table is wrapped, and the option closes
 * its fast path. */
#ifndef WEIR_DEBUG_POISON_H
#define WEIR_DEBUG_POISON_H

#include "pools/device.h"

/* Zeroed, it wraps nothing. */
struct poison {
    struct pool_ops ops;
    const struct pool_ops *inner;
    weir_stream stream; /* NULL until it is needed */
};

/* Both are called without the lock: before the device's first use, and before it is destroyed. */
void weir_poison_wrap(struct poison *poison, struct pool *pool);
weir_status weir_poison_end(struct poison *poison, struct device *device);

#endif
