/* Blocks that bypass Weir, one cudaMalloc each, so that memory checkers can see them. They are in no figure.
 * A set, with a lock of its own, remembers them, so caching may be switched while they live. */
#ifndef WEIR_TORCH_UNCACHED_H
#define WEIR_TORCH_UNCACHED_H

#include "allocator.h"

namespace weir_torch
{

/* For the process's life, whatever enable() is told. */
void forbid_caching();

/* Gives NULL while caching is on. */
void *allocate_if_uncached(size_t size);

bool is_uncached(void *pointer);
bool free_if_uncached(void *pointer);

} // namespace weir_torch

#endif
