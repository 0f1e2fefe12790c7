/* Pages that another process may have mapped, and knows by their addresses here. No plan takes a pinned page,
 * so it neither moves nor is released, but blocks come and go on it as usual. */
#ifndef WEIR_ALLOC_PINS_H
#define WEIR_ALLOC_PINS_H

#include "alloc/heap.h"

/* Pins the pages that a mapped range touches, and gives the end of the last. */
weir_address weir_pins_add(struct heap *heap, const struct arena *arena, weir_address start,
                           weir_address end);

/* Unpins those that no block touches, and says whether there was one. */
bool weir_pins_drop(struct heap *heap);

#endif
