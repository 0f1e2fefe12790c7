/* What the other parts of the adapter need to know about PyTorch's memory pools. */
#ifndef WEIR_TORCH_POOLS_H
#define WEIR_TORCH_POOLS_H

#include "allocator.h"

namespace weir_torch
{

/* Makes a MemPool, which must exist on device and be unused so far, stand for a communication pool. What is
 * allocated in its scopes then comes from weir_comm_alloc. Its snapshot lists the pool's segments, oldest
 * first, and trace trackers hear of each new one before its first block is handed out, and of each before it
 * is released; they run on the thread that caused the change, and what one throws is thrown from the
 * allocation. The binding lasts until the MemPool's last reference goes, and a communication pool has one at
 * a time. Emptying the cache never trims the pool, since only all ranks together may. Throws c10::Error. */
void bind_comm_pool(DeviceIndex device, MempoolId_t id, weir_comm_pool *pool);

} // namespace weir_torch

#endif
