/* Which pool serves an allocation: that of the innermost scope whose filter accepts the stream. router.h has
 * the state and its lock. */
#ifndef WEIR_TORCH_ROUTING_H
#define WEIR_TORCH_ROUTING_H

#include "pool.h"

namespace weir_torch
{

/* NULL means the compute pool. */
std::shared_ptr<Pool> route(DeviceIndex device, cudaStream_t stream);

/* Stands in for the compute pool on a stream whose capture PyTorch did not begin. Its segments go back
 * once their graphs have gone or, where Weir cannot see that, only as a last resort. */
std::shared_ptr<Pool> pool_for_foreign_captures(DeviceIndex device);

/* A block from the idle memory of a use_on_oom pool, or NULL. */
void *borrow(DeviceIndex device, size_t size, cudaStream_t stream);

/* These give the serial of one of PyTorch's running captures, or 0: the latest, and the one that stream is
 * in, if that pool's scope is open. */
uint64_t latest_capture(DeviceIndex device);
uint64_t capture_of(DeviceIndex device, cudaStream_t stream, MempoolId_t pool);

/* Lets go of what failed captures still hold. */
void release_failed_captures(DeviceIndex device);

/* Gives back the idle segments of pools that have no user left, and no ordinary memory from cudaMalloc. */
weir_status trim_released_pools(DeviceIndex device);

/* For a checkpoint, so the pool keeps its segments from now on. Throws if nothing holds a reference to it. */
std::shared_ptr<Pool> find_pool(DeviceIndex device, MempoolId_t id);

} // namespace weir_torch

/* Closes the scopes of the calling thread's captures that have failed on its current device. */
extern "C" __attribute__((visibility("default"))) void weir_torch_close_failed_captures() noexcept;

/* Opens or closes the calling thread's legacy IPC scope on a device. Gives NULL, or why it could not. */
extern "C" __attribute__((visibility("default"))) const char *weir_torch_legacy_ipc(int device, bool open);

#endif
